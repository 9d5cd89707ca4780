"""A model whose server starts when it is first needed, and again whenever it has died."""

import asyncio
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from turnkeeper.plugin import (
    Attachment,
    Completion,
    ProgramError,
    Request,
    StepError,
    Turn,
    Unavailable,
    install_program,
)
from turnkeeper.plugin.models import ChatCompletions, ChatSettings, Key

from .server import PACKAGE, LlamaServer, Options
from .weights import find_weights


class _Client(ChatCompletions):
    def headers(self, key: str | None) -> Mapping[str, str]:
        # llama-server may hang up after a stream, just as the next request reuses the connection.
        return {**super().headers(key), "connection": "close"}


@dataclass(frozen=True)
class Running:
    server: LlamaServer
    client: ChatCompletions


class LocalModel:
    def __init__(self, name: str, options: Options) -> None:
        self._name = name
        self._options = options
        self._running: Running | None = None
        self._starting: asyncio.Task[Running] | None = None
        self._news: list[str] = []
        self._logs: Path | None = None

    @property
    def context_window(self) -> int:
        return (self._running.server if self._running else self._options).context_window

    def reads(self, file: Attachment) -> bool:
        return not file.is_image

    async def prepare(self) -> None:
        await self._serving(lambda line: print(line, file=sys.stderr, flush=True), lambda: None)

    async def complete(self, turn: Turn, request: Request) -> Completion:
        running = await self._serving(turn.progress, turn.alive)
        watcher = asyncio.create_task(_vouch_for(running.server, turn))
        try:
            return await running.client.complete(turn, request)
        except Unavailable as error:
            # The client's words point at a URL that the person never chose.
            if running.server.url not in error.message:
                raise
            raise Unavailable(f"llama.cpp stopped serving {self._name}.") from error
        finally:
            watcher.cancel()

    async def aclose(self) -> None:
        if self._starting:
            self._starting.cancel()
            await asyncio.wait([self._starting])
        await self._discard()
        if self._logs:
            shutil.rmtree(self._logs, ignore_errors=True)

    async def _serving(self, show: Callable[[str], None], alive: Callable[[], None]) -> Running:
        if self._running and self._running.server.process.returncode is None:
            return self._running
        # A task of its own, so that a Step that is stopped leaves the download to go on.
        if not self._starting or self._starting.done():
            self._news = []
            self._starting = asyncio.create_task(self._start())
            # Its failure may find nobody waiting; the next Step then tries again.
            self._starting.add_done_callback(lambda task: task.cancelled() or task.exception())
        starting, news = self._starting, self._news
        shown = max(0, len(news) - 1)
        while not starting.done():
            await asyncio.wait([starting], timeout=0.1)
            alive()
            for line in news[shown:]:
                show(line)
            shown = len(news)
        if starting.cancelled():
            raise Unavailable("The local model was shut down while it started.")
        return starting.result()

    async def _start(self) -> Running:
        await self._discard()
        say = self._news.append
        try:
            if not (self._logs and self._logs.exists()):
                self._logs = Path(tempfile.mkdtemp(prefix="turnkeeper-local-"))
            # The model first: a misspelt name should not cost the download of llama.cpp.
            weights = await find_weights(self._name, self._logs, say)
            programs = await install_program(PACKAGE, title="llama.cpp", progress=say)
            server = LlamaServer(programs, weights, self._options, self._logs / "server.log")
        except ProgramError as error:
            raise Unavailable(str(error)) from error
        except OSError as error:
            raise StepError(f"The local model cannot start: {error}.") from error
        slow = asyncio.get_running_loop().call_later(2, say, f"Loading {self._name}")
        try:
            await server.load()
        except BaseException:
            await server.process.stop(grace=1)
            raise
        finally:
            slow.cancel()
        settings = ChatSettings(
            model=self._name,
            base_url=f"{server.url}/v1",
            images=False,
            alternate_roles=True,  # many models' templates insist on it
        )
        client = _Client(settings, Key(value=server.key))
        client.id = replace(client.id, server="local")  # whatever port it has this time
        self._running = Running(server, client)
        return self._running

    async def _discard(self) -> None:
        running, self._running = self._running, None
        if running:
            try:
                await running.client.aclose()
            finally:
                await running.server.process.stop(grace=1)


async def _vouch_for(server: LlamaServer, turn: Turn) -> None:
    # Reading a long prompt, or waiting behind other conversations, sends no byte for minutes.
    effort = server.effort()
    while True:
        await asyncio.sleep(1)
        before, effort = effort, server.effort()
        if effort - before > 0.05:
            turn.alive()
