"""Reads what a Step is shown: its message, its last Step, the transcript and the memory."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from turnkeeper.core.effects import Result
from turnkeeper.core.text import clean, shorten
from turnkeeper.core.trajectory import Anchor
from turnkeeper.core.transcript import Attachment, Entry, ToolCall
from turnkeeper.core.wire import Work
from turnkeeper.journal.claims import Claim, fenced
from turnkeeper.journal.conversation import Message
from turnkeeper.journal.database import Connection, Journal, Row

# An entry's position is its message's place times this, plus the number of its Step.
_SPAN = 1 << 20

# What work $2 of message $1 was asked. A child Turn has a text of its own.
_ASKED = "coalesce((SELECT child_text FROM calls WHERE id = $2), text)"

# The Step's row is repeated for each of its calls, and is there once if it has none.
_STEPS = """
    SELECT s.message, s.number, s.text, c.kind, c.name, c.arguments, c.model_id,
           c.ok, left(c.result, $3) AS result, c.result_length
    FROM unnest($1::text[], $2::text[]) AS wanted (message, work)
    JOIN steps s USING (message, work)
    LEFT JOIN calls c ON (c.message, c.work, c.step) = (s.message, s.work, s.number)
    {} ORDER BY s.number, c.ordinal"""


@dataclass(frozen=True)
class Briefing:
    """What a Step starts from."""

    text: str
    attachments: tuple[Attachment, ...]
    state: Any
    results: list[Result]
    revealed: frozenset[str]
    anchor: Anchor | None
    earlier_anchors: list[Anchor]


async def brief(journal: Journal, claim: Claim) -> Briefing:
    work, key = claim.work, claim.message.key
    async with journal.connection() as db:
        row = await db.fetchrow(
            f"""SELECT {_ASKED} AS text,
                   EXISTS (SELECT FROM attachments WHERE message = $1 AND $1 = $2) AS has_files,
                   EXISTS (SELECT FROM steps WHERE message = $1 AND work = $2) AS has_steps,
                   (SELECT json_agg(json_build_array(turn, thread, id) ORDER BY created_at)
                    FROM anchors WHERE message = $1 AND $1 = $2) AS anchors
               FROM messages WHERE key = $1""",
            key,
            work.id,
        )
        assert row is not None
        files = (await _attachments(db, [key]))[key] if row["has_files"] else []
        state: Any = None
        calls: list[Row] = []
        revealed: frozenset[str] = frozenset()
        if row["has_steps"]:
            last = await db.fetchrow(
                """SELECT number, snapshot, state FROM steps WHERE message = $1 AND work = $2
                   ORDER BY number DESC LIMIT 1""",
                *(key, work.id),
            )
            assert last is not None
            revealed = await revealed_tools(db, work, before=last["number"] + 1)
            # After `/retry` of a failed message the snapshot may be newer, and the old state means
            # nothing.
            if last["snapshot"] == claim.snapshot:
                state, limit = last["state"], journal.limits.max_tool_result
                query = _STEPS.format("WHERE s.number = $4")
                calls = await db.fetch(query, [key], [work.id], limit, last["number"])
    anchors = {turn: Anchor(thread, id) for turn, thread, id in row["anchors"] or ()}
    return Briefing(
        text=row["text"],
        attachments=tuple(files),
        state=state,
        results=[_result(call) for call in calls if call["kind"]],
        revealed=revealed,
        anchor=anchors.pop(work.turn_id, None),
        earlier_anchors=list(anchors.values()),
    )


async def revealed_tools(db: Connection, work: Work, *, before: int) -> frozenset[str]:
    rows = await db.fetch(
        "SELECT unnest(reveals) FROM calls WHERE message = $1 AND work = $2 AND step < $3",
        *(work.ticket.key, work.id, before),
    )
    return frozenset(name for (name,) in rows)


async def read_transcript(journal: Journal, claim: Claim, own: Entry, after: int) -> list[Entry]:
    """The entries above position `after`. `own` is what this Turn was asked."""
    return await _entries(journal, claim.conversation, claim.message, claim.work, own, after)


async def transcript_before(
    journal: Journal, conversation: int, message: Message, work: Work, step: int
) -> list[Entry]:
    """The entries that Step number `step` of `work` saw."""
    assert message.place is not None
    key = message.key
    async with journal.connection() as db:
        text = await db.fetchval(f"SELECT {_ASKED} FROM messages WHERE key = $1", key, work.id)
        files = await _attachments(db, [] if work.call else [key])
    own = Entry("user", text, sender=message.sender, attachments=tuple(files[key]))
    entries = await _entries(journal, conversation, message, work, own, 0)
    return [entry for entry in entries if entry.position < message.place * _SPAN + step]


async def _entries(
    journal: Journal, conversation: int, message: Message, work: Work, own: Entry, after: int
) -> list[Entry]:
    """A message is in the transcript once something was said or done for it.

    One that waits is not, and joins the tail when it resumes. A child Turn sees only its own work.
    """
    limit = journal.limits.max_tool_result
    assert message.place is not None
    async with journal.connection() as db:
        found: list[Row] = []
        if not work.call:
            found = await db.fetch(
                """SELECT key, place, sender, text, coalesce(answer, partial) AS said,
                       EXISTS (SELECT FROM attachments WHERE message = key) AS has_files,
                       EXISTS (SELECT FROM steps WHERE message = key) AS has_steps
                   FROM messages WHERE conversation = $1 AND session = $2
                     AND place >= $3 AND place <= $4
                     AND (state IN ('answered', 'stopped', 'failed') OR key = $5)
                   ORDER BY place""",
                *(conversation, message.session, after // _SPAN, message.place, message.key),
            )
        earlier = [row for row in found if row["key"] != message.key]
        files = await _attachments(db, [row["key"] for row in earlier if row["has_files"]])
        keys = [row["key"] for row in earlier if row["has_steps"]]
        rows: list[Row] = []
        if work.call or any(row["has_steps"] for row in found):
            rows = await db.fetch(_STEPS.format(""), [*keys, message.key], [*keys, work.id], limit)
    steps: dict[str, dict[int, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        steps[row["message"]][row["number"]].append(row)

    entries: list[Entry] = []
    for row in earlier:
        if row["said"] is not None or row["has_steps"]:
            start, attached = row["place"] * _SPAN, tuple(files[row["key"]])
            asked = Entry(
                "user", row["text"], sender=row["sender"], attachments=attached, position=start
            )
            entries += _exchange(asked, steps[row["key"]], row["said"])
    entries += _exchange(replace(own, position=message.place * _SPAN), steps[message.key], None)
    return [entry for entry in entries if entry.position > after]


def _exchange(asked: Entry, steps: dict[int, list[Row]], said: str | None) -> Iterator[Entry]:
    start = asked.position
    yield asked
    for number, rows in steps.items():
        tools = [row for row in rows if row["kind"] == "tool"]
        calls = tuple(ToolCall(row["name"], row["arguments"], row["model_id"]) for row in tools)
        position = start + number
        if calls or rows[0]["text"]:
            yield Entry("assistant", rows[0]["text"], calls=calls, position=position)
        for call, result in zip(calls, map(_result, tools), strict=True):
            yield Entry("tool", result.text, call_id=call.id, ok=result.ok, position=position)
    if said:
        yield Entry("assistant", said, position=start + _SPAN - 1)


def _result(call: Row) -> Result:
    return Result(shorten(call["result"] or "", call["result_length"] or 0), bool(call["ok"]))


async def _attachments(db: Connection, keys: list[str]) -> dict[str, list[Attachment]]:
    found: dict[str, list[Attachment]] = defaultdict(list)
    if keys:
        query = "SELECT * FROM attachments WHERE message = ANY($1) ORDER BY ordinal"
        for row in await db.fetch(query, keys):
            found[row["message"]].append(Attachment(row["name"], row["media_type"], row["data"]))
    return found


def _scope(claim: Claim) -> str:
    return claim.work.call or str(claim.message.session)


async def recall(journal: Journal, claim: Claim, key: str) -> Any:
    return await journal.value(
        "SELECT value FROM memory WHERE conversation = $1 AND scope = $2 AND key = $3",
        *(claim.conversation, _scope(claim), clean(key)),
    )


async def remember(journal: Journal, claim: Claim, key: str, value: Any) -> None:
    async with fenced(journal, claim) as (conversation, _):
        await conversation.db.execute(
            """INSERT INTO memory VALUES ($1, $2, $3, $4)
               ON CONFLICT (conversation, scope, key) DO UPDATE SET value = excluded.value""",
            *(claim.conversation, _scope(claim), clean(key), value),
        )
