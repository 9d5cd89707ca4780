"""Records how a claimed Step ended."""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import astuple, dataclass

from turnkeeper.core import recovery
from turnkeeper.core.effects import Answer, Ask, Child, Effects
from turnkeeper.core.events import ProgressEvent, ResetEvent, StepEvent, ToolCallEvent
from turnkeeper.core.failures import StepError
from turnkeeper.core.message import Message
from turnkeeper.core.quota import Setback
from turnkeeper.core.recovery import Retry
from turnkeeper.core.states import TurnStatus
from turnkeeper.core.steps import child_result, refusal
from turnkeeper.core.text import clean, clean_json
from turnkeeper.core.transcript import ToolCall, Usage
from turnkeeper.core.wire import Report, Stage
from turnkeeper.journal import approvals, endings
from turnkeeper.journal.calls import begin_child
from turnkeeper.journal.claims import HELD, Claim, Fenced, fail_turn, open_effects
from turnkeeper.journal.conversation import Conversation, lock
from turnkeeper.journal.database import Journal
from turnkeeper.journal.files import store_files
from turnkeeper.journal.results import close_call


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
    async with _letting_go(journal, claim, cost) as (conversation, message):
        if call := claim.work.call:
            await endings.close_turn(conversation, call, TurnStatus.COMPLETED)
            await close_call(conversation, message, call, child_result(answer))
        else:
            await endings.answer(conversation, message, answer, thought=thought, model=cost.model)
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
    work, text = claim.work, clean(effects.text)
    async with _letting_go(journal, claim, cost) as (conversation, message):
        if not work.call:
            await endings.settle_stream(conversation, message, text, thought)
            conversation.emit(StepEvent(model=cost.model), message)
        files = await store_files(conversation.db, message.key, effects.attachments)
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
            *(message.key, work.id, claim.snapshot, text, effects.state),
            *(work.turn_id, conversation.last_event),
            *(cost.model, effects.reasoning and vars(effects.reasoning), files),
        )
        message.total_steps += 1
        for index, wanted in enumerate(effects.wanted):
            await _open_call(conversation, message, claim, step, index, wanted, index in guarded)
        return Report(effects=await open_effects(conversation, work))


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
        conversation.emit(ToolCallEvent(call=id, tool=name, arguments=arguments), message)

    if refused := refusal(wanted, index, conversation.limits):
        await close_call(conversation, message, id, refused)
    elif stage is Stage.ASK:
        await approvals.request(conversation, message, id, name, arguments)
    elif isinstance(wanted, Child):
        await begin_child(conversation, message, claim.work, id, wanted, claim.snapshot)
