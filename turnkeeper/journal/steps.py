"""Records how a claimed Step ended.

A model chooses the size of what is recorded, so all of it is cleaned, hashed, rendered and encoded
before the conversation is locked. A stop waits only for the writes.
"""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import astuple, dataclass

from turnkeeper.core import notices, recovery
from turnkeeper.core.effects import Answer, Ask, Child, Effects, Result
from turnkeeper.core.events import ProgressEvent, ResetEvent, StepEvent, ToolCallEvent
from turnkeeper.core.failures import StepError
from turnkeeper.core.message import Message
from turnkeeper.core.quota import Setback
from turnkeeper.core.recovery import Retry
from turnkeeper.core.states import TurnStatus
from turnkeeper.core.steps import child_result, refusal
from turnkeeper.core.text import clean, clean_json
from turnkeeper.core.transcript import ToolCall, Usage
from turnkeeper.core.wire import Effect, Report, Stage
from turnkeeper.journal import approvals, endings
from turnkeeper.journal.calls import begin_child
from turnkeeper.journal.claims import HELD, Claim, Fenced, fail_turn, open_effects
from turnkeeper.journal.conversation import Conversation, lock
from turnkeeper.journal.database import Encoded, Journal, encoded, encoded_or_null
from turnkeeper.journal.files import store_files
from turnkeeper.journal.results import NewResult, close_call, new_result


@dataclass(frozen=True)
class Cost:
    usage: Mapping[str, Usage]
    """By model. The name is empty where the plugin gave none."""
    seconds: float
    model: str | None
    """The one that served the Step."""


async def record_answer(
    journal: Journal, claim: Claim, answer: Answer, thought: str, cost: Cost
) -> Report:
    """`thought` is the reasoning that the Step has shown."""
    if call := claim.work.call:
        result = new_result(child_result(answer))
        async with _letting_go(journal, claim, cost) as (conversation, message):
            await endings.close_turn(conversation, call, TurnStatus.COMPLETED)
            await close_call(conversation, message, call, result)
    else:
        said = endings.said_in(answer)
        async with _letting_go(journal, claim, cost) as (conversation, message):
            await endings.answer(conversation, message, said, thought=thought, model=cost.model)
    return Report(ended=TurnStatus.COMPLETED, plain=True)


async def record_effects(
    journal: Journal,
    claim: Claim,
    effects: Effects,
    guarded: Collection[int],
    thought: str,
    cost: Cost,
) -> Report:
    """Record a Step and its calls. Those whose index is in `guarded` need a person's approval."""
    work, said, state = claim.work, endings.said_in(effects), encoded_or_null(effects.state)
    calls = [
        _new_call(wanted, refusal(wanted, index, journal.limits), guarded=index in guarded)
        for index, wanted in enumerate(effects.wanted)
    ]
    async with _letting_go(journal, claim, cost) as (conversation, message):
        if not work.call:
            await endings.settle_stream(conversation, message, said.text, thought)
            conversation.emit(StepEvent(model=cost.model), message)
        files = await store_files(conversation.db, message.key, said.files)
        step = await conversation.db.fetchval(
            """WITH counted AS (
                   UPDATE turns SET steps = steps + 1, crashes = 0, failing_since = NULL,
                                    text_from = $7
                   WHERE id = $6
               ), totalled AS (UPDATE messages SET total_steps = total_steps + 1 WHERE key = $1)
               INSERT INTO steps (message, work, number, snapshot, text, state, model, reasoning,
                                  files)
               SELECT $1, $2, coalesce(max(number), 0) + 1, $3, $4, $5, $8, $9, $10
               FROM steps WHERE message = $1 AND work = $2 RETURNING number""",
            *(message.key, work.id, claim.snapshot, said.text, state),
            *(work.turn_id, conversation.last_event),
            *(cost.model, said.reasoning, files),
        )
        message.total_steps += 1
        for index, call in enumerate(calls):
            await _open_call(conversation, message, claim, step, index, call)
        if any(call.refused or call.question or call.child for call in calls):
            return Report(effects=await open_effects(conversation, work))
        ids = (f"{work.id}_{step}_{index}" for index in range(len(calls)))
        return Report(effects=[Effect(work, id, Stage.TOOL) for id in ids])


async def record_failure(
    journal: Journal, claim: Claim, error: StepError, setbacks: Mapping[str, Setback], cost: Cost
) -> Report | Retry:
    async with _letting_go(journal, claim, cost) as (conversation, message):
        since = await conversation.db.fetchval(
            """UPDATE turns SET failing_since = coalesce(failing_since, $2)
               WHERE id = $1 RETURNING failing_since""",
            claim.work.turn_id,
            conversation.now,
        )
        failing_for = (conversation.now - since).total_seconds()
        if not (retry := recovery.step_retry(error, failing_for, journal.limits)):
            return await fail_turn(conversation, claim.work, error, setbacks)
        if not claim.work.call:
            conversation.emit(ResetEvent(), message)
            conversation.emit(ProgressEvent(text=f"Trying again: {error.message}"), message)
        return retry


async def hand_back(journal: Journal, claim: Claim, cost: Cost) -> None:
    """Give a Step up for another worker to take, without its counting as a crash."""
    async with _letting_go(journal, claim, cost) as (conversation, message):
        if not claim.work.call:
            conversation.emit(ResetEvent(), message)


@asynccontextmanager
async def _letting_go(
    journal: Journal, claim: Claim, cost: Cost
) -> AsyncIterator[tuple[Conversation, Message]]:
    """Like `fenced`, for the last write of a claim. Tokens count even if the claim is lost."""
    used = [astuple(usage) for usage in cost.usage.values()]
    async with lock(journal, claim.work.source) as conversation:
        if await conversation.db.fetchval(
            f"""WITH counted AS (
                    INSERT INTO usage (turn, fence, model, input_tokens, output_tokens,
                                       cached_tokens, reasoning_tokens, estimated)
                    SELECT id, $2, used.* FROM turns, unnest($4::text[], $5::bigint[],
                        $6::bigint[], $7::bigint[], $8::bigint[], $9::boolean[]) AS used
                    WHERE id = $1 ON CONFLICT DO NOTHING
                )
                UPDATE turns SET held = false, seconds = seconds + $3
                WHERE {HELD} RETURNING true""",
            *(claim.work.turn_id, claim.fence, cost.seconds, list(cost.usage)),
            *([row[column] for row in used] for column in range(5)),
        ):
            yield conversation, conversation.messages[claim.message.key]
            return
    raise Fenced


@dataclass(frozen=True)
class _NewCall:
    kind: Stage
    name: str
    arguments: Encoded
    model_id: str
    refused: NewResult | None
    question: str | None
    """What a person is asked about it, if anything."""
    child: Child | None


def _new_call(wanted: ToolCall | Ask | Child, refused: Result | None, *, guarded: bool) -> _NewCall:
    child = None
    match wanted:
        case ToolCall(name, arguments, model_id):
            kind = Stage.TOOL
        case Ask(name, arguments):
            kind, model_id, guarded = Stage.ASK, "", True
        case Child(text):
            kind, name, arguments, model_id, child = Stage.CHILD, "", {}, "", Child(clean(text))
    name, arguments = clean(name), clean_json(arguments)
    question = notices.request(name, arguments) if guarded and not refused else None
    result = new_result(refused) if refused else None
    return _NewCall(kind, name, encoded(arguments), clean(model_id), result, question, child)


async def _open_call(
    conversation: Conversation,
    message: Message,
    claim: Claim,
    step: int,
    index: int,
    call: _NewCall,
) -> None:
    id, stage = f"{claim.work.id}_{step}_{index}", Stage.ASK if call.question else call.kind
    await conversation.db.execute(
        """INSERT INTO calls (id, message, work, step, ordinal, kind, stage, name, arguments,
                              model_id)
           VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)""",
        *(id, message.key, claim.work.id, step, index, call.kind, stage),
        *(call.name, call.arguments, call.model_id or id),
    )
    if call.kind is Stage.TOOL:
        event = ToolCallEvent(call=id, tool=call.name, arguments=call.arguments)
        conversation.emit_clean(event, message)

    if call.refused:
        await close_call(conversation, message, id, call.refused)
    elif call.question:
        await approvals.request(conversation, message, id, call.name, call.arguments, call.question)
    elif call.child:
        await begin_child(conversation, message, claim.work, id, call.child, claim.snapshot)
