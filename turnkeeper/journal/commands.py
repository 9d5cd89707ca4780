"""Runs commands. Each is one transaction, so it holds with no worker alive."""

from collections.abc import Awaitable, Callable

from turnkeeper.core import notices
from turnkeeper.core.errors import Conflict
from turnkeeper.core.inputs import Command, Source, Verb
from turnkeeper.core.states import OPEN, Reason, State
from turnkeeper.core.views import CommandView
from turnkeeper.journal import allowance, approvals, endings
from turnkeeper.journal.conversation import MESSAGE_COLUMNS, Conversation, Message, lock
from turnkeeper.journal.database import Journal

Outcome = tuple[str, list[Message]]
"""What a command did, in words, and to which messages."""


async def store_command(journal: Journal, source: Source, command: Command) -> CommandView:
    async with lock(journal, source) as conversation:
        return await run_command(conversation, command, upto=conversation.last_input)


async def run_command(conversation: Conversation, command: Command, *, upto: int) -> CommandView:
    """Run a command against the messages numbered up to `upto`, unless it has run before."""
    db = conversation.db
    if first := await db.fetchrow(
        """SELECT id, verb AS command, number, text, messages FROM commands
           WHERE conversation = $1 AND id = $2""",
        conversation.id,
        command.id,
    ):
        if first["command"] != command.verb:
            raise Conflict(f'The id "{command.id}" belongs to another command. Use a new id.')
        return CommandView(**first)

    text, messages = await _VERBS[command.verb](conversation, command, upto)
    ids = [message.id for message in messages]
    number = conversation.next_number()
    await db.execute(
        "INSERT INTO commands VALUES ($1, $2, $3, $4, $5, $6)",
        *(conversation.id, number, command.id, command.verb, text, ids),
    )
    conversation.emit("command", None, text, command=command.verb, session=conversation.session)
    return CommandView(id=command.id, command=command.verb, number=number, text=text, messages=ids)


def _in_reach(messages: list[Message], command: Command, upto: int) -> list[Message]:
    return [m for m in messages if m.number <= upto and command.only_sender in (None, m.sender)]


async def _stop(conversation: Conversation, command: Command, upto: int) -> Outcome:
    open_now = conversation.in_state(*OPEN)
    stopped = _in_reach(open_now, command, upto)
    if open_now and not stopped and command.only_sender:
        return "Only its sender or an admin can stop this work.", []
    text = notices.stopped([message.state for message in stopped])
    for message in stopped:
        await endings.stop(conversation, message)
    return text, stopped


async def _new(conversation: Conversation, command: Command, upto: int) -> Outcome:
    if any(command.only_sender not in (None, m.sender) for m in conversation.in_state(*OPEN)):
        return "Others have work open here, so only an admin can start a new Session now.", []
    text, stopped = await _stop(conversation, command, upto)
    conversation.session += 1
    later = conversation.in_state(State.QUEUED)
    for message in later:
        await conversation.update(message, session=conversation.session)
    conversation.agent = later[0].agent if later else None
    opened = f"Session {conversation.session} starts empty."
    return f"{text} {opened}" if stopped else opened, stopped


async def _retry(conversation: Conversation, command: Command, upto: int) -> Outcome:
    waiting = [
        m for m in conversation.in_state(State.WAITING) if command.only_sender in (None, m.sender)
    ]
    candidates = waiting or await _just_failed(conversation, command.only_sender)
    retried = _in_reach(candidates, command, upto)
    if retried and command.only_sender:  # it calls the provider, as a message does
        await allowance.spend(conversation, command.only_sender)
    for message in retried:
        # While reads are left, the native agent may still be at work: look, and do not ask again.
        given_up = message.reason is Reason.ADOPTION and message.due_at is None
        reason = Reason.RETRY if given_up else message.reason or Reason.RETRY
        afresh = {"attempts": 0, "early_attempts": 0, "refused_by": []}
        await conversation.move(
            message, State.WAITING, reason=reason, due_at=conversation.now, **afresh
        )
        conversation.messages[message.key] = message
    if not retried:
        return "There is nothing to retry.", []
    return f"Retrying {notices.messages(len(retried), 'earlier')}.", retried


async def _just_failed(conversation: Conversation, sender: str | None) -> list[Message]:
    """The Session's latest failed message, unless a stop has come since."""
    rows = await conversation.db.fetch(
        f"""SELECT {MESSAGE_COLUMNS} FROM messages
            WHERE conversation = $1 AND session = $2 AND state = 'failed' AND number > coalesce(
                (SELECT max(number) FROM commands WHERE conversation = $1 AND verb = 'stop'), 0)
              AND ($3::text IS NULL OR sender = $3)
            ORDER BY number DESC LIMIT 1""",
        conversation.id,
        conversation.session,
        sender,
    )
    return [Message.of(row) for row in rows]


async def _adopt(conversation: Conversation, command: Command, upto: int) -> Outcome:
    waiting = [m for m in conversation.in_state(State.WAITING) if m.reason is Reason.ADOPTION]
    if not (sought := _in_reach(waiting, command, upto)):
        return "No message waits for adoption.", []
    for message in sought:
        await conversation.update(message, due_at=conversation.now)
    when = "once the conversation is idle" if conversation.gate.busy else "now"
    return f"Looking for the answer to {notices.messages(len(sought), 'waiting')} {when}.", sought


async def _approve(conversation: Conversation, command: Command, upto: int) -> Outcome:
    return await approvals.decide(conversation, command)


_VERBS: dict[Verb, Callable[[Conversation, Command, int], Awaitable[Outcome]]] = {
    Verb.STOP: _stop,
    Verb.NEW: _new,
    Verb.RETRY: _retry,
    Verb.ADOPT: _adopt,
    Verb.APPROVE: _approve,
}
