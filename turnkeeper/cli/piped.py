"""Chat for scripts: answers go to standard output, and all else to standard error."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import aclosing, suppress
from typing import BinaryIO

from turnkeeper.cli.conversation import ENDINGS, CliConversation
from turnkeeper.cli.output import show, tell
from turnkeeper.core.chat import parse_command
from turnkeeper.core.errors import BadInput
from turnkeeper.core.events import (
    ApprovalEvent,
    LoggedEvent,
    ProgressEvent,
    PromotionEvent,
    WaitingEvent,
)
from turnkeeper.core.inputs import MAX_TEXT_BYTES, Verb
from turnkeeper.core.states import State

STOPPED = "This message was stopped."
_LONGEST_LINE = MAX_TEXT_BYTES + 8  # with a byte order mark and a line ending


class Commentary:
    """Tells why an answer is slow to come. The same remark twice in a row is printed once."""

    def __init__(self) -> None:
        self._last: str | None = None

    def tell_of(self, event: LoggedEvent) -> None:
        worth_telling = isinstance(event, ProgressEvent | ApprovalEvent | PromotionEvent)
        if worth_telling and event.text and event.text != self._last:
            self._last = event.text
            tell(event.text)


async def chat_in_pipe(conversation: CliConversation) -> int:
    """Take each line as a message or a command. Returns 1 if a message is left unanswered."""
    after = (await conversation.recent(1)).last_event_id
    async with aclosing(conversation.events(after)) as events:
        script = _Script(conversation, events)
        try:
            async for line in _lines():
                if line.strip():
                    await script.play(line)
        except asyncio.CancelledError as cancelled:
            if script.open and cancelled.args == (signal.SIGINT,):
                tell((await conversation.stop_once()).text)
            raise
    if script.open:
        tell("The input ended while an approval was open.")
    return 1 if script.open or script.unanswered else 0


class _Script:
    def __init__(self, conversation: CliConversation, events: AsyncIterator[LoggedEvent]) -> None:
        self._conversation, self._events = conversation, events
        self.open: set[str] = set()
        self.unanswered: set[str] = set()

    async def play(self, line: str) -> None:
        try:
            await self._send(line)
        except BadInput as error:
            tell(str(error))
            self.unanswered.add("")
        # Only a later line can decide an approval, so an open one ends the wait.
        blocked = bool(self.open and (await self._conversation.status()).approvals)
        commentary = Commentary()
        while self.open and not blocked:
            event = await anext(self._events)
            if event.message in self.open or isinstance(event, ApprovalEvent):
                commentary.tell_of(event)
            if isinstance(event, ApprovalEvent):
                blocked = bool((await self._conversation.status()).approvals)
            elif event.message in self.open and _is_ending(event):
                self._end(event.message, event)

    async def _send(self, line: str) -> None:
        if not (typed := parse_command(line)):
            self.open.add(await self._conversation.say(line))
        elif isinstance(result := await self._conversation.obey(typed), str):
            tell(result)
        else:
            tell(result.text)
            if result.command == Verb.RETRY:
                self.open.update(result.messages)

    def _end(self, id: str, event: LoggedEvent) -> None:
        self.open.remove(id)
        if event.type == State.ANSWERED:
            self.unanswered.discard(id)
            show(event.text or "")
        else:
            self.unanswered.add(id)
            tell(STOPPED if event.type == State.STOPPED else event.text or event.type)


def _is_ending(event: LoggedEvent) -> bool:
    """Whether the script can stop waiting for this event's message.

    A `waiting` event with the code `model_back` only shortens an earlier wait. We may read it after
    a `/retry` has set the message going again, so it must not count as the end of that attempt.
    """
    is_wake = isinstance(event, WaitingEvent) and event.code == "model_back"
    return event.type in ENDINGS and not is_wake


async def _lines() -> AsyncIterator[str]:
    with suppress(OSError):  # standard input is closed
        # Not sys.stdin: Python cannot exit while a thread holds that one's lock.
        file = open(0, "rb", closefd=False)  # noqa: SIM115
        while line := await _in_daemon_thread(file):
            yield line.decode("utf-8-sig", "replace").rstrip("\r\n")


async def _in_daemon_thread(file: BinaryIO) -> bytes:
    """Read a line. An executor's thread would keep the process alive until one comes."""
    line: Future[bytes] = Future()
    line.set_running_or_notify_cancel()

    def read() -> None:
        try:
            start = rest = file.readline(_LONGEST_LINE)
            while rest and not rest.endswith(b"\n"):  # too long: its start is enough to refuse it
                rest = file.readline(_LONGEST_LINE) if len(rest) == _LONGEST_LINE else b""
            line.set_result(start)
        except OSError as error:
            line.set_exception(error)

    threading.Thread(target=read, daemon=True).start()
    return await asyncio.wrap_future(line)
