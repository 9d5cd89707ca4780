"""What the peers share: the model call, and an HTTP front on the libraries of our gateway."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import cache

import aiohttp
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from sse_starlette import EventSourceResponse

BATCH = float(os.environ["BENCH_BATCH"])
"""Seconds for which a peer gathers tokens before it publishes them."""
SLOTS = 1_000


@dataclass(frozen=True)
class Message:
    conversation: str
    id: str
    text: str
    streamed: bool
    """False if nobody is subscribed, which spares a peer the publishing of tokens."""


Events = AsyncIterator[tuple[str, str]]
"""Pairs of type and text: any number of `delta`, then one `answered`."""
Submit = Callable[[Message], Awaitable[Events]]
"""Returns once the message is durable."""


@cache
def http() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        os.environ["BENCH_MODEL_URL"] + "/",
        connector=aiohttp.TCPConnector(limit=0),
        raise_for_status=True,
    )


async def tokens(text: str) -> AsyncIterator[str]:
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": text}]}
    async with http().post("chat/completions", json=body) as response:
        async for line in response.content:
            if line.startswith(b"data: {") and (
                token := json.loads(line[6:])["choices"][0]["delta"].get("content")
            ):
                yield token


async def ask_model(text: str, publish: Callable[[str], Awaitable[None]] | None = None) -> str:
    """The model's answer. `publish` gets the first token at once, then one batch at a time."""
    said: list[str] = []
    if publish is None:
        return "".join([token async for token in tokens(text)])
    begun = asyncio.Event()

    async def read() -> None:
        try:
            async for token in tokens(text):
                said.append(token)
                begun.set()
        finally:
            begun.set()

    reading, sent = asyncio.create_task(read()), 0
    try:
        await begun.wait()
        while not reading.done() or sent < len(said):
            # The interval runs while a batch is written, so a slow write does not add to it.
            beat = asyncio.create_task(asyncio.wait([reading], timeout=BATCH))
            batch, sent = said[sent:], len(said)
            if batch:
                await publish("".join(batch))
            await beat
        await reading
    finally:
        reading.cancel()
    return "".join(said)


class _Body(BaseModel):
    id: str
    text: str


def _front(submit: Submit) -> FastAPI:
    """The routes of Turnkeeper's API that the load generator uses."""
    app = FastAPI()
    subscribed: dict[str, asyncio.Queue[tuple[str, Events]]] = {}
    unread: dict[tuple[str, str], Events] = {}

    @app.post("/v1/conversations/{name}/messages", status_code=202)
    async def send(name: str, body: _Body) -> dict[str, str]:
        events = await submit(Message(name, body.id, body.text, streamed=name in subscribed))
        if name in subscribed:
            subscribed[name].put_nowait((body.id, events))
        else:
            unread[name, body.id] = events
        return {"id": body.id, "state": "queued"}

    @app.get("/v1/conversations/{name}/messages/{id}")
    async def wait(name: str, id: str) -> dict[str, str]:
        state, answer = [event async for event in unread.pop((name, id))][-1]
        return {"id": id, "state": state, "answer": answer}

    @app.get("/v1/conversations/{name}/events")
    async def follow(name: str) -> EventSourceResponse:
        turns = subscribed[name] = asyncio.Queue()

        async def frames() -> AsyncIterator[bytes]:
            while True:
                id, events = await turns.get()
                async for type, text in events:
                    data = json.dumps({"type": type, "message": id, "text": text})
                    yield f"data: {data}\n\n".encode()

        return EventSourceResponse(frames())

    @app.get("/livez")
    async def live() -> None: ...

    return app


def main(work: Callable[[], Awaitable[None]], connect: Callable[[], Awaitable[Submit]]) -> None:
    """Run as `worker`, or as `gateway PORT`."""

    async def run() -> None:
        if sys.argv[1] == "worker":
            return await work()
        app, port = _front(await connect()), int(sys.argv[2])
        config = uvicorn.Config(app, port=port, log_level="warning", timeout_keep_alive=75)
        return await uvicorn.Server(config).serve()

    asyncio.run(run())
