"""Stores messages."""

import secrets
from dataclasses import dataclass

from turnkeeper import telemetry
from turnkeeper.core import notices
from turnkeeper.core.errors import BadInput, Conflict, Deleted
from turnkeeper.core.events import ReceivedEvent
from turnkeeper.core.inputs import DEFAULT_AGENT, NewMessage, Source
from turnkeeper.core.message import Message
from turnkeeper.core.settings import suggest
from turnkeeper.core.states import State
from turnkeeper.core.views import AttachmentView, MessageView
from turnkeeper.core.wire import Stored
from turnkeeper.journal import allowance, endings
from turnkeeper.journal.conversation import MESSAGE_COLUMNS, Conversation, lock, message_of
from turnkeeper.journal.database import Journal


@dataclass(frozen=True)
class Admitted:
    signal: Stored
    repeat: bool = False
    queued: MessageView | None = None
    """The message, if it has just joined the queue. That spares the sender's reply a read."""


async def store_message(journal: Journal, source: Source, new: NewMessage) -> Admitted:
    """Give a message its number and its fate: queued, rejected, or next after an interrupt."""
    digest = new.digest()
    async with lock(journal, source) as conversation:
        if first := await conversation.db.fetchrow(
            """SELECT digest FROM messages WHERE conversation = $1 AND id = $2
               UNION ALL
               SELECT NULL FROM tombstones
               WHERE conversation = $1 AND id_digest = sha256(convert_to($2, 'UTF8'))""",
            conversation.id,
            new.id,
        ):
            if first["digest"] is None:
                raise Deleted(f'The message "{new.id}" was deleted. Use a new id.')
            if first["digest"] != digest:
                raise Conflict(f'The id "{new.id}" belongs to another message. Use a new id.')
            # Its signal may start a run, which must know of all that came since.
            return Admitted(Stored(conversation.last_input), repeat=True)

        await allowance.spend(conversation, new.sender)
        limit = journal.limits.max_queued
        verdict = conversation.gate.admit(new.if_busy, limit)
        state = State.REJECTED if verdict.rejection else State.QUEUED
        message = await _insert(conversation, new, digest, state, urgent=bool(verdict.interrupts))
        if verdict.rejection:
            notice = notices.rejected(verdict.rejection, limit)
            await endings.tell(conversation, message, verdict.rejection, notice)
        elif verdict.interrupts:
            await endings.stop(conversation, conversation.messages[verdict.interrupts.key])
        else:
            return Admitted(Stored(message.number, message.ticket), queued=_view(message, new))
        return Admitted(Stored(message.number))


def _view(message: Message, new: NewMessage) -> MessageView:
    return MessageView(
        id=message.id,
        number=message.number,
        session=message.session,
        agent=message.agent,
        sender=message.sender,
        text=new.text,
        attachments=[
            AttachmentView(name=file.name, media_type=file.media_type, size=len(file.data))
            for file in new.attachments
        ],
        state=message.state,
        answer=None,
        partial=None,
        adopted=False,
        notice=None,
        turns=[],
        created_at=message.created_at,
    )


async def _insert(
    conversation: Conversation, new: NewMessage, digest: bytes, state: State, *, urgent: bool
) -> Message:
    db = conversation.db
    agent = conversation.agent = conversation.agent or new.agent or DEFAULT_AGENT
    row = await db.fetchrow(
        f"""INSERT INTO messages (key, conversation, number, id, digest, session, sender, text,
                                  urgent, state, trace, agent, host)
            SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, name, host
            FROM agents WHERE name = $12
            RETURNING {MESSAGE_COLUMNS}""",
        secrets.token_hex(10),
        conversation.id,
        conversation.next_number(),
        new.id,
        digest,
        conversation.session,
        new.sender,
        new.text,
        urgent,
        state,
        telemetry.traceparent(),
        agent,
    )
    if row is None:
        raise BadInput(await _no_such_agent(conversation, agent, chosen=agent == new.agent))
    message = message_of(row)
    if new.attachments:
        await db.executemany(
            """INSERT INTO attachments (message, ordinal, name, media_type, data)
               VALUES ($1, $2, $3, $4, $5)""",
            [(message.key, n, f.name, f.media_type, f.data) for n, f in enumerate(new.attachments)],
        )
    queued = conversation.gate.busy and not urgent
    conversation.emit_clean(ReceivedEvent(text=new.text, sender=new.sender, queued=queued), message)
    conversation.messages[message.key] = message
    return message


async def _no_such_agent(conversation: Conversation, agent: str, *, chosen: bool) -> str:
    known = [row["name"] for row in await conversation.db.fetch("SELECT name FROM agents")]
    if not known:
        return 'No agent is published yet. Run "turnkeeper publish".'
    if chosen or agent == DEFAULT_AGENT:
        return f'There is no agent "{agent}". {suggest(agent, sorted(known))}'
    return f'This Session\'s agent, "{agent}", is no longer published. Send /new to go on.'
