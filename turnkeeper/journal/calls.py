"""Claims and records tool calls, and follows calls that wait for a person or a child Turn."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from turnkeeper.core import steps
from turnkeeper.core.effects import Child, Result
from turnkeeper.core.events import DecisionEvent
from turnkeeper.core.message import Message
from turnkeeper.core.states import TurnStatus
from turnkeeper.core.text import clean
from turnkeeper.core.transcript import Entry, ToolCall
from turnkeeper.core.wire import Effect, Stage, Work
from turnkeeper.journal import endings
from turnkeeper.journal.claims import Fenced
from turnkeeper.journal.conversation import Conversation, lock
from turnkeeper.journal.database import Connection, Journal
from turnkeeper.journal.results import close_call
from turnkeeper.journal.transcript import revealed_tools, transcript_before

_HOLDS = "SELECT true FROM calls WHERE id = $1 AND fence = $2 AND stage = 'tool'"


@dataclass(frozen=True)
class CallClaim:
    """The right to run one tool call. A `fence` above 1 means that it was started before."""

    effect: Effect
    fence: int
    snapshot: str
    request: ToolCall
    approved: bool
    revealed: frozenset[str]
    message: Message
    conversation: int
    step: int
    state: Any


async def claim_call(journal: Journal, effect: Effect) -> CallClaim | None:
    """Claim a call that is ready to run. One that is done, or was stopped, gives None."""
    async with lock(journal, effect.work.source) as conversation:
        db = conversation.db
        row = await db.fetchrow(
            """UPDATE calls SET fence = calls.fence + 1 FROM turns
               WHERE calls.id = $1 AND stage = 'tool' AND turns.id = $2
               RETURNING calls.fence, turns.snapshot, name, arguments, model_id, approved, step,
                   (SELECT state FROM steps
                    WHERE (message, work, number) = (calls.message, calls.work, calls.step))""",
            effect.call,
            effect.work.turn_id,
        )
        if row is None:
            return None
        return CallClaim(
            effect,
            row["fence"],
            row["snapshot"],
            ToolCall(row["name"], row["arguments"], row["model_id"]),
            row["approved"],
            await revealed_tools(db, effect.work, before=row["step"]),
            conversation.messages[effect.work.ticket.key],
            conversation.id,
            row["step"],
            row["state"],
        )


async def holds_call(journal: Journal, claim: CallClaim) -> bool:
    return bool(await journal.value(_HOLDS, claim.effect.call, claim.fence))


async def transcript_of_call(journal: Journal, claim: CallClaim) -> list[Entry]:
    work = claim.effect.work
    return await transcript_before(journal, claim.conversation, claim.message, work, claim.step)


@asynccontextmanager
async def fenced_call(
    journal: Journal, claim: CallClaim
) -> AsyncIterator[tuple[Conversation, Message]]:
    """Lock the conversation for a write by the holder of `claim`, or raise `Fenced`."""
    work = claim.effect.work
    async with lock(journal, work.source) as conversation:
        if not await conversation.db.fetchval(_HOLDS, claim.effect.call, claim.fence):
            raise Fenced
        yield conversation, conversation.messages[work.ticket.key]


async def record_call(
    journal: Journal,
    claim: CallClaim,
    outcome: Result | Child,
    reveals: Collection[str],
    seconds: float,
) -> None:
    call = claim.effect.call
    async with fenced_call(journal, claim) as (conversation, message):
        await conversation.db.execute(
            "UPDATE calls SET reveals = $2, seconds = $3 WHERE id = $1",
            *(call, sorted(map(clean, reveals)), seconds),
        )
        if isinstance(outcome, Child):
            work = claim.effect.work
            await begin_child(conversation, message, work, call, outcome, claim.snapshot)
        else:
            await close_call(conversation, message, call, outcome)


async def begin_child(
    conversation: Conversation, message: Message, work: Work, call: str, child: Child, snapshot: str
) -> None:
    """Turn a call into a child Turn, which will run on exactly the candidate, if one is staged."""
    if refusal := steps.child_refusal(work.depth, conversation.limits):
        await close_call(conversation, message, call, refusal)
        return
    await conversation.db.execute(
        "UPDATE calls SET stage = 'child', child_text = $2, snapshot = $3 WHERE id = $1",
        *(call, clean(child.text), message.candidate or snapshot),
    )


async def follow_call(journal: Journal, effect: Effect) -> Effect:
    """What a call needs next."""
    async with journal.connection() as db:
        return await _current(db, effect)


async def give_up_call(journal: Journal, effect: Effect) -> Effect:
    """Close a call whose approval expired or whose child was cancelled, unless it has moved on."""
    async with lock(journal, effect.work.source) as conversation:
        if await _current(conversation.db, effect) == effect:
            message = conversation.messages[effect.work.ticket.key]
            if effect.stage is Stage.CHILD:
                await endings.close_turn(conversation, effect.call, TurnStatus.INTERRUPTED)
                result = steps.CHILD_CANCELLED
            else:
                approval = await conversation.db.fetchval(
                    "SELECT approval FROM calls WHERE id = $1", effect.call
                )
                lapsed = DecisionEvent(approval=approval, allow=False, expired=True)
                conversation.emit(lapsed, message)
                result = steps.NOT_APPROVED_IN_TIME
            await close_call(conversation, message, effect.call, result)
        return await _current(conversation.db, effect)


async def _current(db: Connection, effect: Effect) -> Effect:
    stage = await db.fetchval("SELECT stage FROM calls WHERE id = $1", effect.call)
    return replace(effect, stage=Stage(stage or Stage.DONE))
