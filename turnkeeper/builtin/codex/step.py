"""One Step: send the message or find where it went, then follow the native turn.

Only the attempt that records the anchor sends. Cancellation just disconnects, because it may be a
worker shutting down; after a stop, core asks for the interrupt itself.
"""

import asyncio
import time
from contextlib import aclosing, suppress

from turnkeeper.plugin import (
    PROMPT,
    Anchor,
    Answer,
    Effects,
    NativeTurn,
    StepError,
    Turn,
    Unavailable,
)

from .follow import Follower
from .prompt import input_for
from .records import is_unfinished, native_turn
from .rpc import Connection, Json, connect
from .settings import Settings
from .thread import Missing, Thread

_POLL = 0.2
# An input that Codex has taken shows in its thread a moment later.
_GRACE = 2.0

_THREAD, _INSTRUCTIONS, _FORGOT = "codex.thread", "codex.instructions", "codex.forgot"
_NEW_THREAD = (
    "Codex no longer has this Session's thread, so it started without the earlier context."
)
_NEW_INSTRUCTIONS = "These instructions replace the ones that you were first given for this chat:"


async def take_step(settings: Settings, turn: Turn) -> Answer | Effects:
    async with connect(settings) as connection:
        if turn.anchor:
            thread = Thread(connection, settings, turn.anchor.thread)
            record = await _find(turn, thread, turn.anchor)
        else:
            thread = await _idle_thread(turn, connection, settings)
            record = await _send(turn, thread)
        outcome: NativeTurn | Effects = native_turn(record)
        if is_unfinished(record):
            outcome = await Follower(turn, thread, record).follow()
    return outcome if isinstance(outcome, Effects) else await _answer(turn, outcome)


async def _idle_thread(turn: Turn, connection: Connection, settings: Settings) -> Thread:
    """The Session's thread, with nothing running in it and today's instructions."""
    instructions = "\n\n".join(await turn.emit(PROMPT, turn))
    if known := await turn.recall(_THREAD):
        thread = Thread(connection, settings, known["id"])
        try:
            await thread.resume()
            if thread.active:
                await _clear(turn, thread, settings)
            if instructions != await turn.recall(_INSTRUCTIONS):
                await thread.instruct(f"{_NEW_INSTRUCTIONS}\n\n{instructions or '(none)'}")
                await turn.remember(_INSTRUCTIONS, instructions)
            return thread
        except Missing:
            if known["used"]:
                await turn.remember(_FORGOT, True)
    thread = await Thread.start(connection, settings, instructions)
    await turn.remember(_INSTRUCTIONS, instructions)
    await turn.remember(_THREAD, {"id": thread.id, "used": False})
    return thread


async def _clear(turn: Turn, thread: Thread, settings: Settings) -> None:
    """Wait until a native turn that nobody follows has ended, or interrupt it after a while.

    The thread's history is then offered to the engine, so that the message which began that turn
    can adopt its answer.
    """
    turn.progress("Waiting for Codex to finish earlier work")
    patience = time.monotonic() + settings.orphan_wait
    interrupted = None
    while time.monotonic() < patience + settings.timeout:
        mark, running = await thread.mark()
        turn.alive()
        if mark.idle and (trajectory := await thread.read()).stable:
            await turn.offer(trajectory)
            return
        if running and running != interrupted and time.monotonic() >= patience:
            await thread.interrupt(interrupted := running)
        await asyncio.sleep(_POLL)
    raise Unavailable("Codex is still busy with earlier work in this Session's thread.")


async def _send(turn: Turn, thread: Thread) -> Json:
    input = await input_for(turn, thread)
    anchor = await turn.set_anchor(thread.id)
    id = await thread.send(anchor.id, input)
    await turn.remember(_THREAD, {"id": thread.id, "used": True})
    return {"id": id, "status": "inProgress", "items": []}


async def _find(turn: Turn, thread: Thread, anchor: Anchor) -> Json:
    """Subscribe to the thread, and return the record of the native turn that holds `anchor`."""
    deadline = time.monotonic() + _GRACE
    subscribed = False
    while time.monotonic() < deadline:
        if not subscribed:
            with suppress(Missing):
                await thread.resume()
                subscribed = True
        if subscribed:
            async with aclosing(thread.records()) as records:
                async for record in records:
                    found = native_turn(record)
                    if anchor.id in found.inputs:
                        return record
                    # Codex may compact its context first, and record the input only after that.
                    if found.status == "running" and not found.inputs:
                        deadline = time.monotonic() + _GRACE
        turn.alive()
        await asyncio.sleep(_POLL)
    raise _lost("Codex has no record of this message; it was cut off on its way there.")


async def _answer(turn: Turn, ended: NativeTurn) -> Answer:
    if ended.error:
        raise ended.error
    if ended.status != "completed":
        raise _lost("Codex was cut off before it finished.")
    if not (ended.answer and ended.answer.strip()):
        raise StepError("Codex finished without an answer.")
    if await turn.recall(_FORGOT):
        await turn.remember(_FORGOT, False)
        return Answer(f"{_NEW_THREAD}\n\n{ended.answer}")
    return Answer(ended.answer)


def _lost(message: str) -> StepError:
    return StepError(message, code="native_work_lost")
