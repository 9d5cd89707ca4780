"""Records how a claimed Step ended."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass

from turnkeeper.core import recovery
from turnkeeper.core.effects import Answer, Ask, Child, Effects, Result
from turnkeeper.core.failures import StepError
from turnkeeper.core.recovery import Retry
from turnkeeper.core.states import TurnStatus
from turnkeeper.core.text import clean, clean_json
from turnkeeper.core.transcript import ToolCall, Usage
from turnkeeper.core.wire import Report, Stage
from turnkeeper.journal import approvals, endings
from turnkeeper.journal.calls import begin_child
from turnkeeper.journal.claims import HELD, Claim, Fenced, fail_turn, open_effects
from turnkeeper.journal.conversation import Conversation, Message, lock
from turnkeeper.journal.database import Journal
from turnkeeper.journal.results import close_call


@dataclass(frozen=True)
class Cost:
    usage: Usage
    seconds: float


async def record_answer(journal: Journal, claim: Claim, answer: Answer, cost: Cost) -> Report:
    async with _letting_go(journal, claim, cost) as (conversation, message):
        if call := claim.work.call:
            await endings.close_turn(conversation, call, TurnStatus.COMPLETED)
            await close_call(conversation, message, call, Result(answer.text))
        else:
            await endings.answer(conversation, message, answer.text)
    return Report(ended=TurnStatus.COMPLETED, plain=True)


async def record_effects(
    journal: Journal, claim: Claim, effects: Effects, guarded: Collection[int], cost: Cost
) -> Report:
    """Record a Step and its calls. Those whose index is in `guarded` need a person's approval."""
    work, text = claim.work, clean(effects.text)
    async with _letting_go(journal, claim, cost) as (conversation, message):
        if not work.call:
            await endings.settle_stream(conversation, message, text)
            conversation.emit("step", message)
        step = await conversation.db.fetchval(
            """WITH counted AS (
                   UPDATE turns SET steps = steps + 1, crashes = 0, failing_since = NULL,
                                    text_from = $7
                   WHERE id = $6
               )
               INSERT INTO steps
               SELECT $1, $2, coalesce(max(number), 0) + 1, $3, $4, $5
               FROM steps WHERE message = $1 AND work = $2 RETURNING number""",
            *(message.key, work.id, claim.snapshot, text, effects.state),
            *(work.turn_id, conversation.last_event),
        )
        for index, wanted in enumerate(effects.wanted):
            await _open_call(conversation, message, claim, step, index, wanted, index in guarded)
        return Report(effects=await open_effects(conversation, work))


async def record_failure(
    journal: Journal, claim: Claim, error: StepError, cost: Cost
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
            return await fail_turn(conversation, claim.work, error)
        if not claim.work.call:
            conversation.emit("reset", message)
            conversation.emit("progress", message, f"Trying again: {error.message}")
        return retry


async def hand_back(journal: Journal, claim: Claim, cost: Cost) -> None:
    """Give a Step up for another worker to take, without its counting as a crash."""
    async with _letting_go(journal, claim, cost) as (conversation, message):
        if not claim.work.call:
            conversation.emit("reset", message)


@asynccontextmanager
async def _letting_go(
    journal: Journal, claim: Claim, cost: Cost
) -> AsyncIterator[tuple[Conversation, Message]]:
    """Like `fenced`, for the last write of a claim."""
    async with lock(journal, claim.work.source) as conversation:
        if not await conversation.db.fetchval(
            f"""UPDATE turns SET held = false, seconds = seconds + $3,
                    input_tokens = input_tokens + $4, output_tokens = output_tokens + $5
                WHERE {HELD} RETURNING true""",
            *(claim.work.turn_id, claim.fence),
            *(cost.seconds, cost.usage.input_tokens, cost.usage.output_tokens),
        ):
            raise Fenced
        yield conversation, conversation.messages[claim.message.key]


async def _open_call(
    conversation: Conversation,
    message: Message,
    claim: Claim,
    step: int,
    index: int,
    wanted: ToolCall | Ask | Child,
    guarded: bool,
) -> None:
    id = f"{claim.work.id}_{step}_{index}"
    match wanted:
        case ToolCall(name, arguments, model_id):
            kind, stage = Stage.TOOL, Stage.ASK if guarded else Stage.TOOL
        case Ask(name, arguments):
            kind, stage, model_id = Stage.ASK, Stage.ASK, ""
        case Child():
            kind, stage, name, arguments, model_id = Stage.CHILD, Stage.CHILD, "", {}, ""
    name, arguments = clean(name), clean_json(arguments)
    await conversation.db.execute(
        """INSERT INTO calls (id, message, work, step, ordinal, kind, stage, name, arguments,
                              model_id)
           VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)""",
        *(id, message.key, claim.work.id, step, index, kind, stage, name, arguments),
        clean(model_id) or id,
    )
    if kind is Stage.TOOL:
        conversation.emit("tool_call", message, call=id, tool=name, arguments=arguments)

    if index >= (limit := conversation.limits.max_calls_per_step):
        refusal = Result(f"Not run: at most {limit} calls are allowed at once.", ok=False)
        await close_call(conversation, message, id, refusal)
    elif stage is Stage.ASK:
        await approvals.request(conversation, message, id, name, arguments)
    elif isinstance(wanted, Child):
        await begin_child(conversation, message, claim.work, id, wanted, claim.snapshot)
