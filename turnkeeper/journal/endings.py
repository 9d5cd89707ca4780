"""The ways in which a message ends or comes to wait, each with the words that tell of it."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from turnkeeper.core import notices, quota, recovery
from turnkeeper.core.effects import Answer
from turnkeeper.core.failures import QuotaExceeded, StepError
from turnkeeper.core.quota import Setback
from turnkeeper.core.states import Reason, State, TurnStatus
from turnkeeper.core.text import clean, one_line
from turnkeeper.journal.agents import seal_candidate
from turnkeeper.journal.conversation import Conversation, Message
from turnkeeper.journal.files import store_files
from turnkeeper.journal.hints import STOPS


async def close_turn(
    conversation: Conversation, work: str, status: TurnStatus, error: StepError | None = None
) -> None:
    """End the running Turn of `work`, and with it all its open calls, approvals and children."""
    code = one_line(error.code, 64) if error else None
    if message := conversation.messages.get(work):
        conversation.ended_turns.append((message.agent, status, code or ""))
    within = "message = split_part($1, '_', 1) AND (work = $1 OR starts_with(work, $1 || '_'))"
    await conversation.db.execute(
        f"""WITH closed AS (
                UPDATE calls SET stage = 'done', ok = false, snapshot = NULL, result = CASE
                    WHEN fence > 0 OR stage = 'child'
                    THEN 'The call was stopped while it ran. Its outcome is unknown.'
                    ELSE 'The call was stopped before it ran.' END
                WHERE {within} AND stage <> 'done'
            )
            UPDATE turns SET ended_at = now(), held = false,
                status = CASE WHEN work = $1 THEN $2 ELSE 'interrupted' END,
                error_code = CASE WHEN work = $1 THEN $3 END,
                error = CASE WHEN work = $1 THEN $4 END
            WHERE {within} AND status = 'running'""",
        work,
        status,
        code,
        error and one_line(error.message, 600),
    )


async def streamed(conversation: Conversation, message: Message) -> tuple[str, str]:
    """What subscribers hold of the running Step: its text, and its reasoning."""
    rows = await conversation.db.fetch(
        """SELECT type, text FROM events
           WHERE conversation = $1 AND message = $2 AND type IN ('delta', 'reasoning', 'reset')
             AND id > (SELECT text_from FROM turns WHERE id = $3) ORDER BY id""",
        conversation.id,
        message.id,
        message.ticket.turn_id,
    )
    start = max((n + 1 for n, row in enumerate(rows) if row["type"] == "reset"), default=0)
    text, thought = (
        "".join(row["text"] for row in rows[start:] if row["type"] == type)
        for type in ("delta", "reasoning")
    )
    return text, thought


async def settle_stream(
    conversation: Conversation, message: Message, text: str, thought: str = ""
) -> None:
    """Make the running Step's events add up to `text` and `thought`, whatever reached the log."""
    said, reasoned = await streamed(conversation, message)
    if not (text.startswith(said) and thought.startswith(reasoned)):
        conversation.emit("reset", message)
        said = reasoned = ""
    if rest := thought[len(reasoned) :]:
        conversation.emit("reasoning", message, rest)
    if rest := text[len(said) :]:
        conversation.emit("delta", message, rest)


async def tell(
    conversation: Conversation, message: Message, code: str, notice: str, **data: Any
) -> None:
    """Tell the sender why a message is in the state that it has just reached."""
    code = one_line(code, 64)
    await conversation.update(message, notice_code=code, notice=notice)
    conversation.emit(message.state, message, notice, code=code, **data)


async def answer(
    conversation: Conversation,
    message: Message,
    answer: Answer,
    *,
    thought: str = "",
    model: str | None = None,
) -> None:
    """Answer a running message, or adopt an answer for a waiting one."""
    text = clean(answer.text)
    adopted = message.state is State.WAITING
    if not adopted:
        await settle_stream(conversation, message, text, thought)
        await close_turn(conversation, message.key, TurnStatus.COMPLETED)
    await seal_candidate(conversation, message)
    event = conversation.emit("answered", message, text, adopted=adopted, model=model)
    await conversation.move(
        message,
        State.ANSWERED,
        answer=text,
        adopted=adopted,
        place=event if adopted else message.place,
        model=model,
        reasoning=answer.reasoning and vars(answer.reasoning),
        files=await store_files(conversation.db, message.key, answer.attachments),
    )
    await _release_anchors(conversation, message, interrupt=False)


async def stop(conversation: Conversation, message: Message) -> None:
    """Stop an open message, keeping whatever text it had streamed."""
    partial = None
    if message.state is State.RUNNING:
        partial = (await streamed(conversation, message))[0] or None
        await close_turn(conversation, message.key, TurnStatus.INTERRUPTED)
        await conversation.db.execute("SELECT pg_notify($1, $2)", STOPS, message.ticket.turn_id)
    await conversation.move(message, State.STOPPED, partial=partial)
    await _release_anchors(conversation, message, interrupt=True)
    conversation.emit("stopped", message, partial)


async def expire_queue(conversation: Conversation) -> None:
    """Expire what has been queued for too long. Like any change from outside, it takes a number."""
    oldest = conversation.now - timedelta(seconds=conversation.limits.queue_expiry)
    for message in conversation.in_state(State.QUEUED):
        if message.created_at < oldest:
            conversation.next_number()
            await conversation.move(message, State.EXPIRED)
            await tell(conversation, message, "expired", notices.EXPIRED)


async def give_way(conversation: Conversation, message: Message) -> None:
    """Put a continuation back to wait behind a new message, without spending an attempt."""
    await settle_stream(conversation, message, "")
    yielded = StepError("It gave way to a newer message.", code="yielded")
    await close_turn(conversation, message.key, TurnStatus.INTERRUPTED, yielded)
    code = await conversation.db.fetchval(
        """SELECT error_code FROM turns WHERE message = $1 AND work = $1 AND status = 'failed'
           ORDER BY ordinal DESC LIMIT 1""",
        message.key,
    )
    reasons = {"usage_limit_exceeded": Reason.QUOTA, "provider_unavailable": Reason.UNAVAILABLE}
    reason = reasons.get(code, Reason.RETRY)
    await conversation.move(message, State.WAITING, reason=reason, due_at=conversation.now)
    notice = "This message gave way to a newer one, and goes on after it."
    await conversation.update(message, notice_code=yielded.code, notice=notice)
    due = conversation.now.isoformat()
    conversation.emit("waiting", message, notice, code=yielded.code, reason=reason, retry_at=due)


async def fail(
    conversation: Conversation,
    message: Message,
    error: StepError,
    *,
    anchored: bool = False,
    setbacks: Mapping[str, Setback] = {},
) -> None:
    """Fail a running Turn, or a wait for adoption. The message then waits if the error allows.

    `setbacks` has the models that the Step tried, by key. The return of any of them will do.
    """
    limits, now = conversation.limits, conversation.now
    if message.state is State.RUNNING:
        await settle_stream(conversation, message, "")
        await close_turn(conversation, message.key, TurnStatus.FAILED, error)

    reason, cause = recovery.wait_reason(error, anchored=anchored), error.message
    others = [other for other in conversation.in_state(State.WAITING) if other is not message]
    if reason and len(others) >= limits.max_waiting:
        reason, cause = None, f"{len(others)} messages wait already, so this one cannot: {cause}"

    if reason is None:
        await seal_candidate(conversation, message)
        await conversation.move(message, State.FAILED)
        await _release_anchors(
            conversation, message, interrupt=not isinstance(error, QuotaExceeded)
        )
        await tell(conversation, message, error.code, notices.failed(cause))
        return
    if reason is Reason.ADOPTION:
        deadline = now + timedelta(seconds=limits.adoption_deadline)
        due_at = recovery.next_read(0, now, deadline, limits)
        counters: dict[str, Any] = {"reads": 0, "read_until": deadline}
    else:
        due_at = await _next_attempt(conversation, message, error, setbacks)
        refused_by = {key for key, setback in setbacks.items() if setback.refused}
        counters = {
            "attempts": message.attempts + 1,
            "waits_for": list(setbacks) or None,
            "refused_by": sorted(refused_by.union(message.refused_by)),
        }
        await _release_anchors(conversation, message, interrupt=False)
    await conversation.move(message, State.WAITING, reason=reason, due_at=due_at, **counters)
    notice = notices.waiting(reason, cause, due_at)
    retry_at = due_at and due_at.isoformat()
    await tell(conversation, message, error.code, notice, reason=reason, retry_at=retry_at)


async def _next_attempt(
    conversation: Conversation, message: Message, error: StepError, setbacks: Mapping[str, Setback]
) -> datetime | None:
    errors = [error, *(setback.error for setback in setbacks.values())]
    due_at = recovery.soonest_attempt(
        errors, message.attempts, conversation.now, conversation.limits
    )
    if not (due_at and setbacks):
        return due_at
    # A conversation's own messages run one at a time anyway.
    ahead = await conversation.db.fetchval(
        """SELECT count(*) FROM messages WHERE waits_for IS NOT NULL AND waits_for && $1
             AND created_at < $2 AND conversation <> $3""",
        *(list(setbacks), message.created_at, conversation.id),
    )
    return quota.spread(due_at, ahead)


async def _release_anchors(
    conversation: Conversation, message: Message, *, interrupt: bool
) -> None:
    """Close a message's anchors, or owe each an interrupt if its native turn may still run."""
    change = "state = 'interrupt_owed'" if interrupt else "state = 'closed', snapshot = NULL"
    await conversation.db.execute(
        f"UPDATE anchors SET {change} WHERE message = $1 AND state = 'open'", message.key
    )
