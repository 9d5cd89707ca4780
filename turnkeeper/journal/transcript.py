"""Reads what a Step is shown: its message, its last Step, the transcript and the memory."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from turnkeeper.core.effects import Result
from turnkeeper.core.message import Message
from turnkeeper.core.sizes import check_value, readable
from turnkeeper.core.text import clean, shorten
from turnkeeper.core.trajectory import Anchor
from turnkeeper.core.transcript import (
    Attachment,
    Entry,
    Reasoning,
    ToolCall,
    exchange,
    files_to_load,
    with_data,
)
from turnkeeper.core.wire import Work
from turnkeeper.journal.claims import Claim, fenced
from turnkeeper.journal.database import Journal, Row, encoded_or_null
from turnkeeper.journal.files import ATTACHED, listed_files, load_files

# An entry's position is its message's place times this, plus the number of its Step.
_SPAN = 1 << 20

# What work $2 of message $1 was asked. A child Turn has a text of its own.
_ASKED = "coalesce((SELECT child_text FROM calls WHERE id = $2), text)"

# The Step's row is repeated for each of its calls, and is there once if it has none.
_STEPS = """
    SELECT s.message, s.number, s.text, s.files, c.kind, c.name, c.arguments, c.model_id,
           CASE WHEN coalesce(c.ordinal, 0) = 0 THEN s.reasoning END AS reasoning,
           c.ok, left(c.result, $3) AS result, c.result_length, c.files AS result_files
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
    failing_models: set[str]


async def brief(journal: Journal, claim: Claim) -> Briefing:
    work, key = claim.work, claim.message.key
    async with journal.connection() as db:
        row = await db.fetchrow(
            f"""SELECT {_ASKED} AS text,
                   CASE WHEN $1 = $2 THEN {ATTACHED} END AS attached,
                   ARRAY(SELECT key FROM failing_models) AS failing_models,
                   (SELECT json_agg(json_build_array(turn, thread, id) ORDER BY created_at)
                    FROM anchors WHERE message = $1 AND $1 = $2) AS anchors,
                   ARRAY(SELECT unnest(reveals) FROM calls WHERE message = $1 AND work = $2)
                       AS revealed,
                   last.number, last.snapshot, last.state
               FROM messages LEFT JOIN (
                   SELECT number, snapshot, state FROM steps WHERE message = $1 AND work = $2
                   ORDER BY number DESC LIMIT 1) AS last ON true
               WHERE key = $1""",
            key,
            work.id,
        )
        assert row is not None
        files = await load_files(db, listed_files(row["attached"]))
        state: Any = None
        calls: list[Row] = []
        # After `/retry` of a failed message the snapshot may be newer, and the old state means
        # nothing.
        if row["snapshot"] == claim.snapshot:
            state, limit = row["state"], journal.limits.max_tool_result
            query = _STEPS.format("WHERE s.number = $4")
            calls = await db.fetch(query, [key], [work.id], limit, row["number"])
    anchors = {turn: Anchor(thread, id) for turn, thread, id in row["anchors"] or ()}
    return Briefing(
        text=row["text"],
        attachments=files,
        state=state,
        results=[_result(call) for call in calls if call["kind"]],
        revealed=frozenset(row["revealed"]),
        anchor=anchors.pop(work.turn_id, None),
        earlier_anchors=list(anchors.values()),
        failing_models=set(row["failing_models"]),
    )


async def read_transcript(
    journal: Journal, claim: Claim, own: Entry, after: int, load: Callable[[Attachment], bool]
) -> list[Entry]:
    """The entries above position `after`. `own` is what this Turn was asked."""
    entries = await _entries(journal, claim.conversation, claim.message, claim.work, own, after)
    return await _with_data(journal, entries, load)


async def transcript_before(
    journal: Journal,
    conversation: int,
    message: Message,
    work: Work,
    step: int,
    load: Callable[[Attachment], bool],
) -> list[Entry]:
    """The entries that Step number `step` of `work` saw."""
    assert message.place is not None
    query = f"SELECT {_ASKED}, CASE WHEN $1 = $2 THEN {ATTACHED} END FROM messages WHERE key = $1"
    ((text, attached),) = await journal.fetch(query, message.key, work.id)
    own = Entry("user", text, sender=message.sender, attachments=listed_files(attached))
    entries = await _entries(journal, conversation, message, work, own, 0)
    seen = [entry for entry in entries if entry.position < message.place * _SPAN + step]
    return await _with_data(journal, seen, load)


async def _entries(
    journal: Journal, conversation: int, message: Message, work: Work, own: Entry, after: int
) -> list[Entry]:
    """A message that waits joins the tail when it resumes. A child Turn sees only its own work."""
    limit = journal.limits.max_tool_result
    assert message.place is not None
    async with journal.connection() as db:
        found: list[Row] = []
        if not work.call:
            found = await db.fetch(
                f"""SELECT key, place, sender, text, coalesce(answer, partial) AS said, reasoning,
                        files, notice_code, {ATTACHED} AS attached,
                        EXISTS (SELECT FROM steps WHERE message = key) AS has_steps
                    FROM messages WHERE conversation = $1 AND session = $2
                      AND place >= $3 AND place <= $4
                      AND (state IN ('answered', 'stopped', 'failed') OR key = $5)
                    ORDER BY place""",
                *(conversation, message.session, after // _SPAN, message.place, message.key),
            )
        earlier = [row for row in found if row["key"] != message.key]
        keys = [row["key"] for row in earlier if row["has_steps"]]
        rows: list[Row] = []
        if work.call or any(row["has_steps"] for row in found):
            rows = await db.fetch(_STEPS.format(""), [*keys, message.key], [*keys, work.id], limit)
    steps: dict[str, dict[int, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        steps[row["message"]][row["number"]].append(row)

    entries: list[Entry] = []
    for row in earlier:
        entries += _exchange(row, steps[row["key"]])
    start = message.place * _SPAN
    entries += [replace(own, position=start), *_steps(start, steps[message.key])]
    return [entry for entry in entries if entry.position > after]


def _exchange(message: Row, steps: dict[int, list[Row]]) -> list[Entry]:
    start, attached = message["place"] * _SPAN, listed_files(message["attached"])
    asked = Entry(
        "user", message["text"], sender=message["sender"], attachments=attached, position=start
    )
    done = list(_steps(start, steps))
    if message["said"] or message["files"]:
        done.append(_assistant(message, message["said"], (), start + _SPAN - 1))
    had_steps = message["has_steps"] or message["said"] is not None
    return exchange(asked, done, had_steps=had_steps, refused=message["notice_code"] == "refused")


def _steps(start: int, steps: dict[int, list[Row]]) -> Iterator[Entry]:
    for number, rows in steps.items():
        tools = [row for row in rows if row["kind"] == "tool"]
        calls = tuple(
            ToolCall(row["name"], readable(row["arguments"]), row["model_id"]) for row in tools
        )
        step, position = rows[0], start + number
        if calls or step["text"] or step["files"]:
            yield _assistant(step, step["text"], calls, position)
        for call, result in zip(calls, map(_result, tools), strict=True):
            yield Entry(
                "tool",
                result.text,
                attachments=result.attachments,
                call_id=call.id,
                ok=result.ok,
                position=position,
            )


def _assistant(row: Row, text: str, calls: tuple[ToolCall, ...], position: int) -> Entry:
    return Entry(
        "assistant",
        text,
        attachments=listed_files(row["files"]),
        calls=calls,
        position=position,
        reasoning=row["reasoning"] and Reasoning(**row["reasoning"]),
    )


def _result(call: Row) -> Result:
    text = shorten(call["result"] or "", call["result_length"] or 0)
    return Result(text, bool(call["ok"]), attachments=listed_files(call["result_files"]))


async def _with_data(
    journal: Journal, entries: list[Entry], load: Callable[[Attachment], bool]
) -> list[Entry]:
    if not (wanted := files_to_load(entries, load)):
        return entries
    async with journal.connection() as db:
        data = {file.id: file.data for file in await load_files(db, wanted) if file.loaded}
    return with_data(entries, data)


def _scope(claim: Claim) -> str:
    return claim.work.call or str(claim.message.session)


async def recall(journal: Journal, claim: Claim, key: str) -> Any:
    return await journal.value(
        "SELECT value FROM memory WHERE conversation = $1 AND scope = $2 AND key = $3",
        *(claim.conversation, _scope(claim), clean(key)),
    )


async def remember(journal: Journal, claim: Claim, key: str, value: Any) -> None:
    check_value("A remembered value", value)
    key, value = clean(key), encoded_or_null(value)
    async with fenced(journal, claim) as (conversation, _):
        await conversation.db.execute(
            """INSERT INTO memory (conversation, scope, key, value) VALUES ($1, $2, $3, $4)
               ON CONFLICT (conversation, scope, key) DO UPDATE SET value = excluded.value""",
            *(claim.conversation, _scope(claim), key, value),
        )
