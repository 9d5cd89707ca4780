"""The model call and the tool call, for the peers that bring none of their own."""

import json
from typing import Any

from benchmarks.peers.common import http

Json = dict[str, Any]

_ECHO = {
    "name": "echo",
    "description": "Give the text back.",
    "parameters": {"type": "object", "properties": {"text": {"type": "string"}}},
}


async def call_model(messages: list[Json]) -> Json:
    """The assistant's message, which has `tool_calls` unless it is the answer."""
    body = {"model": "m", "messages": messages, "tools": [{"type": "function", "function": _ECHO}]}
    async with http().post("chat/completions", json=body) as response:
        return (await response.json())["choices"][0]["message"]


async def call_tool(asking: Json) -> Json:
    (call,) = asking["tool_calls"]
    text = json.loads(call["function"]["arguments"])["text"]
    return {"role": "tool", "tool_call_id": call["id"], "content": text}
