"""Runs commands. Each is one transaction, so it holds with no worker alive."""

from dataclasses import replace

from turnkeeper.core.commands import Facts, Ruling, rule
from turnkeeper.core.errors import Conflict
from turnkeeper.core.events import CommandEvent
from turnkeeper.core.inputs import Command, Source, Verb
from turnkeeper.core.states import OPEN, State
from turnkeeper.core.views import CommandView
from turnkeeper.journal import allowance, approvals, endings
from turnkeeper.journal.conversation import MESSAGE_COLUMNS, Conversation, lock, message_of
from turnkeeper.journal.database import Journal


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

    ruling = rule(command, await _facts(conversation, command, upto))
    await _carry_out(conversation, command, ruling)
    text, ids = ruling.text, [message.id for message in ruling.acted_on]
    number = conversation.next_number()
    await db.execute(
        """INSERT INTO commands (conversation, number, id, verb, text, messages)
           VALUES ($1, $2, $3, $4, $5, $6)""",
        *(conversation.id, number, command.id, command.verb, text, ids),
    )
    conversation.emit(CommandEvent(text=text, command=command.verb, session=conversation.session))
    return CommandView(id=command.id, command=command.verb, number=number, text=text, messages=ids)


async def _facts(conversation: Conversation, command: Command, upto: int) -> Facts:
    db, open_now = conversation.db, conversation.in_state(*OPEN)
    facts = Facts(open=open_now, upto=upto, session=conversation.session, now=conversation.now)
    if command.verb is Verb.APPROVE:
        running = conversation.in_state(State.RUNNING)
        return replace(facts, approvals=await approvals.open_approvals(db, running))
    if command.verb is not Verb.RETRY:
        return facts
    row = await db.fetchrow(
        f"""SELECT {MESSAGE_COLUMNS} FROM messages
            WHERE conversation = $1 AND session = $2 AND state = 'failed'
              AND ($3::text IS NULL OR sender = $3) ORDER BY number DESC LIMIT 1""",
        *(conversation.id, conversation.session, command.only_sender),
    )
    if row is None:
        return facts
    conversation.messages[row["key"]] = failed = message_of(row)
    query = "SELECT max(number) FROM commands WHERE conversation = $1 AND verb = 'stop'"
    last_stop = await db.fetchval(query, conversation.id)
    return replace(facts, last_failed=failed, last_stop=last_stop or 0)


async def _carry_out(conversation: Conversation, command: Command, ruling: Ruling) -> None:
    if ruling.costs_allowance:
        await allowance.spend(conversation, command.only_sender)
    for after in *ruling.acted_on, *ruling.carried_over:
        if after.state is State.STOPPED:
            await endings.stop(conversation, conversation.messages[after.key])
        else:
            await conversation.write(after)
    if ruling.opens_session:
        conversation.session += 1
        conversation.agent = next((message.agent for message in ruling.carried_over), None)
    if ruling.decides:
        [message] = ruling.acted_on
        await approvals.record(conversation, message, ruling.decides, allow=command.allow)
