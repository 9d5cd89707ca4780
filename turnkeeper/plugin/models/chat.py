"""The Chat Completions protocol."""

import base64
import json
from collections.abc import Callable, Mapping
from typing import Any

from turnkeeper.plugin import Attachment, Completion, Entry, Request, Tool, Turn, Usage

from .prompt import portable, user_parts
from .reply import Json, PartialCall, Reply
from .transport import Endpoint

OPENAI_URL = "https://api.openai.com/v1"


class ChatCompletions:
    """A `Model`. The arguments are the plugin's settings; `api_key` is asked for each request."""

    def __init__(
        self,
        *,
        model: str,
        base_url: str,
        api_key: Callable[[], str | None] = lambda: None,
        context_window: int | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        images: bool = True,
        alternate_roles: bool = False,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        self.context_window = context_window
        self._endpoint = Endpoint(base_url, "/chat/completions")
        self._api_key = api_key
        self._max_tokens = max_tokens
        # OpenAI's newer models refuse the old name, and some other servers know only that one.
        self._limit_field = "max_completion_tokens" if base_url == OPENAI_URL else "max_tokens"
        self._images = images
        self._alternate_roles = alternate_roles
        self._fields = {
            "model": model,
            "temperature": temperature,
            "stream_options": {"include_usage": True},
            **(extra_body or {}),
        }

    async def complete(self, turn: Turn, request: Request) -> Completion:
        key = self._api_key()
        body = {
            self._limit_field: request.max_tokens or self._max_tokens,
            **self._fields,
            "stream": True,
            "messages": self._messages(request),
            "tools": [_tool(tool) for tool in request.tools] or None,
        }
        return await self._endpoint.complete(
            turn,
            {name: value for name, value in body.items() if value is not None},
            _Reply(turn.stream if request.stream else None),
            headers={"authorization": f"Bearer {key}"} if key else {},
            key=key,
        )

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    def _messages(self, request: Request) -> list[Json]:
        messages: list[Json] = []
        if request.system:
            messages.append({"role": "system", "content": request.system})
        parts: list[str | Attachment] = []
        for entry in portable(request.entries):
            if entry.role != "user":
                messages.append(_result(entry) if entry.role == "tool" else _assistant(entry))
                parts = []
                continue
            if self._alternate_roles and parts:
                messages.pop()
            else:
                parts = []
            parts += user_parts(entry, images=self._images)
            messages.append(_user(parts))
        return messages


def _user(parts: list[str | Attachment]) -> Json:
    plain = len(parts) == 1 and isinstance(parts[0], str)
    return {"role": "user", "content": parts[0] if plain else [_part(part) for part in parts]}


def _part(part: str | Attachment) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    url = f"data:{part.media_type};base64,{base64.b64encode(part.data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _assistant(entry: Entry) -> Json:
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {
                "name": call.name,
                "arguments": json.dumps(call.arguments, ensure_ascii=False),
            },
        }
        for call in entry.calls
    ]
    message: Json = {"role": "assistant", "content": entry.text}
    return message | {"tool_calls": calls} if calls else message


def _result(entry: Entry) -> Json:
    # The protocol has no flag for a failed call.
    text = entry.text if entry.ok else f"Error: {entry.text}"
    return {"role": "tool", "tool_call_id": entry.call_id, "content": text}


def _tool(tool: Tool) -> Json:
    parameters = {"type": "object", "properties": {}, **tool.schema}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


class _Reply(Reply):
    def __init__(self, show: Callable[[str], None] | None) -> None:
        super().__init__(show)
        self._by_index: dict[int | None, PartialCall] = {}

    def take(self, event: Json) -> None:
        if usage := event.get("usage"):
            self.usage = Usage(
                int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
            )
        for choice in event.get("choices") or ():
            if choice.get("index"):  # Only one answer is wanted.
                continue
            delta = choice.get("delta") or {}
            self.write(delta.get("content") or delta.get("refusal") or "")
            for piece in delta.get("tool_calls") or ():
                self._take_call(piece)
            self.stop = choice.get("finish_reason") or self.stop

    def _take_call(self, piece: Json) -> None:
        index, call_id = piece.get("index"), str(piece.get("id") or "")
        function = piece.get("function") or {}
        call = self._by_index.get(index)
        # Some servers give all their calls the same index, or none, so a new id counts too.
        if call is None or (function.get("name") and call_id not in ("", call.id)):
            call = self._by_index[index] = PartialCall(call_id)
            self.calls.append(call)
        call.name = call.name or str(function.get("name") or "")
        arguments = function.get("arguments") or ""
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
