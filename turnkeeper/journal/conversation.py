"""A conversation under its row lock: the one way in which the journal is written."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from turnkeeper import telemetry
from turnkeeper.core import states
from turnkeeper.core.gate import Gate, Ticket, Wait
from turnkeeper.core.inputs import Source
from turnkeeper.core.limits import Limits
from turnkeeper.core.replies import Reply, reply_to_event
from turnkeeper.core.states import Reason, State
from turnkeeper.core.text import clean, clean_json
from turnkeeper.journal.database import Connection, Journal, Row
from turnkeeper.journal.hints import EVENTS, OUTCOMES


@dataclass
class Message:
    """A message's row, less what was said."""

    key: str
    number: int
    id: str
    session: int
    agent: str
    host: str | None
    sender: str | None
    state: State
    turns: int
    place: int | None
    snapshot: str | None
    candidate: str | None
    reason: Reason | None
    due_at: datetime | None
    attempts: int
    early_attempts: int
    refused_by: list[str]
    reads: int
    read_until: datetime | None
    created_at: datetime
    trace: str | None

    @classmethod
    def of(cls, row: Row) -> "Message":
        message = cls(**row)
        message.state = State(message.state)
        message.reason = message.reason and Reason(message.reason)
        return message

    @property
    def ticket(self) -> Ticket:
        """Its running Turn, or else its next."""
        turn = self.turns if self.state is State.RUNNING else self.turns + 1
        return Ticket(self.key, self.id, turn, self.agent, self.host)


MESSAGE_COLUMNS = ", ".join(Message.__annotations__)


async def open_messages(db: Connection, conversation: int) -> list[Message]:
    """Those that are queued, running or waiting. The queued ones are in the order of the queue."""
    rows = await db.fetch(
        f"""SELECT {MESSAGE_COLUMNS} FROM messages
            WHERE conversation = $1 AND state IN ('queued', 'running', 'waiting')
            ORDER BY urgent AND state = 'queued' DESC, number""",
        conversation,
    )
    return [Message.of(row) for row in rows]


def gate_of(seen: int, session: int, messages: Iterable[Message]) -> Gate:
    gate = Gate(seen, session)
    for message in messages:
        if message.state is State.RUNNING:
            gate.active = message.ticket
        elif message.state is State.QUEUED:
            gate.queue.append(message.ticket)
        elif message.reason:
            gate.waiting.append(Wait(message.ticket, message.reason, message.due_at))
    return gate


@dataclass
class Conversation:
    """Changes to its own fields, its new events and its new replies are written at the end."""

    db: Connection
    limits: Limits
    source: Source
    id: int
    session: int
    agent: str | None
    last_input: int
    last_event: int
    has_channel: bool
    now: datetime
    messages: dict[str, Message]
    """By key: those that were open when the lock was taken, and any opened since."""
    ended_turns: list[tuple[str, str, str]] = field(default_factory=list)
    """Agent, outcome and code. They are counted once they are committed."""
    _has_outcome: bool = False
    _events: list[tuple[int, str, str | None, str | None, Any]] = field(default_factory=list)
    _replies: list[tuple[str, str | None, str, str, str | None]] = field(default_factory=list)

    @property
    def gate(self) -> Gate:
        return gate_of(self.last_input, self.session, self.messages.values())

    def in_state(self, *wanted: State) -> list[Message]:
        return [message for message in self.messages.values() if message.state in wanted]

    def next_number(self) -> int:
        self.last_input += 1
        return self.last_input

    def emit(self, type: str, message: Message | None, text: str | None = None, **data: Any) -> int:
        """Log an event, and return its id. A channel is owed the reply that it implies."""
        self.last_event += 1
        about = message.id if message else None
        self._events.append(
            (self.last_event, type, about, clean_json(text), clean_json(data) or None)
        )
        if self.has_channel:
            attempts = message.attempts + message.early_attempts if message else 0
            if reply := reply_to_event(type, text or "", data, attempts=attempts):
                self.owe(f"event:{self.last_event}", reply, message.key if message else None)
        return self.last_event

    def owe(self, key: str, reply: Reply, message: str | None) -> None:
        self._replies.append((key, message, reply.kind, clean(reply.text), reply.approval))

    async def move(self, message: Message, to: State, **columns: Any) -> None:
        """Change a message's state, along an edge of the state table."""
        cleared: dict[str, Any] = {"waits_for": None}
        if to is not State.WAITING:
            cleared |= {"reason": None, "due_at": None, "notice": None, "notice_code": None}
        self._has_outcome |= to is not State.RUNNING
        if to not in states.OPEN:
            cleared |= {"snapshot": None, "candidate": None}
        await self.update(message, state=states.move(message.state, to), **cleared | columns)

    async def update(self, message: Message, **columns: Any) -> None:
        assignments = ", ".join(f"{name} = ${n}" for n, name in enumerate(columns, 2))
        await self.db.execute(
            f"UPDATE messages SET {assignments} WHERE key = $1", message.key, *columns.values()
        )
        for name in columns.keys() & Message.__annotations__.keys():
            setattr(message, name, columns[name])

    async def save(self) -> None:
        replies, events, self._replies, self._events = self._replies, self._events, [], []
        if replies:
            await self.db.executemany(
                """INSERT INTO replies (conversation, key, message, kind, text, approval)
                   VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING""",
                [(self.id, *reply) for reply in replies],
            )
        if not events:  # whatever changes the row also has an event to tell of it
            return
        await self.db.execute(
            """WITH logged AS (
                   INSERT INTO events (conversation, id, type, message, text, data)
                   SELECT $1, * FROM unnest(
                       $6::bigint[], $7::text[], $8::text[], $9::text[], $10::json[])
               )
               UPDATE conversations
               SET session = $2, agent = $3, last_input = $4, last_event = $5,
                   resting = resting AND last_input = $4,
                   unpruned_since = coalesce(unpruned_since, now()),
                   last_input_at = CASE WHEN last_input = $4 THEN last_input_at ELSE now() END
               WHERE id = $1
               RETURNING (SELECT count(pg_notify(hint, binding || '/' || name))
                          FROM unnest($11::text[]) AS hint)""",
            self.id,
            self.session,
            self.agent,
            self.last_input,
            self.last_event,
            *zip(*events, strict=True),
            [EVENTS, OUTCOMES] if self._has_outcome else [EVENTS],
        )


_LOCK = """SELECT id, session, agent, last_input, last_event, address IS NOT NULL AS has_channel,
                  clock_timestamp() AS now
           FROM conversations WHERE binding = $1 AND name = $2 FOR NO KEY UPDATE"""


@asynccontextmanager
async def lock(journal: Journal, source: Source) -> AsyncIterator[Conversation]:
    """Begin a transaction that holds a conversation, which is made if it is new."""
    async with journal.transaction() as db:
        while not (row := await db.fetchrow(_LOCK, source.binding, source.name)):
            await db.execute(
                "INSERT INTO conversations (binding, name) VALUES ($1, $2) ON CONFLICT DO NOTHING",
                source.binding,
                source.name,
            )
        messages = {message.key: message for message in await open_messages(db, row["id"])}
        conversation = Conversation(db, journal.limits, source, messages=messages, **row)
        yield conversation
        await conversation.save()
    for labels in conversation.ended_turns:
        telemetry.TURNS.labels(source.binding, *labels).inc()
