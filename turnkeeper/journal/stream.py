"""Writes streamed text to the event log: all of a worker's Steps in one statement per beat."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field

from turnkeeper.core.text import clean
from turnkeeper.journal.claims import Claim
from turnkeeper.journal.database import Journal
from turnkeeper.journal.hints import EVENTS

log = logging.getLogger(__name__)

BEAT, LONGEST_BEAT = 0.05, 0.125
_BEAT_PER_STREAM = 0.001
"""Each event costs the journal and a gateway the same however short it is, so a worker that has
many streams gathers longer."""

# The turn's row is locked along with the conversation's, so that its fence is checked after the
# lock is had. A conversation that someone else holds is skipped, and tried again a beat later.
_APPEND = """
    WITH offered AS (
        SELECT *
        FROM unnest($1::text[], $2::int[], $3::bigint[], $4::text[], $5::text[], $6::text[])
            WITH ORDINALITY AS o (turn, fence, conversation, message, type, text, n)
    ), allowed AS (
        SELECT c.id, c.last_event, t.id AS turn, t.fence FROM conversations c, turns t
        WHERE (c.id, t.id, t.fence) IN (SELECT conversation, turn, fence FROM offered)
          AND t.id = ANY($1) AND c.id = ANY($3) AND t.held
        FOR NO KEY UPDATE SKIP LOCKED
    ), logged AS (
        INSERT INTO events (conversation, id, type, message, text)
        SELECT a.id, a.last_event + row_number() OVER (PARTITION BY a.id ORDER BY o.n),
               o.type, o.message, o.text
        FROM offered o JOIN allowed a USING (turn, fence) RETURNING conversation, id
    ), counted AS (
        UPDATE conversations c SET last_event = l.id
        FROM (SELECT conversation, max(id) AS id FROM logged GROUP BY conversation) l
        WHERE c.id = l.conversation RETURNING pg_notify($7, binding || '/' || name)
    )
    SELECT turn, fence FROM allowed"""


@dataclass(eq=False)
class Stream:
    """One attempt's events on their way to the log."""

    claim: Claim
    _writer: "StreamWriter"
    _unsent: list[tuple[str, list[str]]] = field(default_factory=list)
    _said: list[str] = field(default_factory=list)
    _thought: list[str] = field(default_factory=list)
    _half_pair: str = ""

    @property
    def thought(self) -> str:
        return "".join(self._thought)

    def text(self, text: str) -> None:
        text, self._half_pair = self._half_pair + text, ""
        if "\ud800" <= text[-1:] <= "\udbff":  # an emoji whose other half is still to come
            text, self._half_pair = text[:-1], text[-1]
        if text:
            if not self._said:
                self._writer.hurry(self)
            self._said.append(text)
            self._add("delta", text)

    def think(self, text: str) -> None:
        if text := clean(text):
            self._thought.append(text)
            self._add("reasoning", text)

    def reset(self) -> None:
        self._said, self._thought, self._half_pair = [], [], ""
        self._add("reset", "")

    def start_over(self) -> None:
        self._unsent = []
        if self._said or self._thought:
            self._add("reset", "")
        for type, pieces in ("reasoning", self._thought), ("delta", self._said):
            if pieces:
                self._add(type, "".join(pieces))

    def progress(self, label: str) -> None:
        self._add("progress", label)

    def _add(self, type: str, text: str) -> None:
        if self._unsent and type == self._unsent[-1][0] == "delta":  # most chunks
            self._unsent[-1][1].append(text)
            return
        # Text and reasoning add up apart, so a model that alternates them makes no more events.
        last = self._unsent[-2:]
        if {kind for kind, _ in last} != {"delta", "reasoning"}:
            last = last[-1:]
        if (pieces := dict(last).get(type)) is None:
            self._unsent.append((type, [text]))
        elif type == "progress":
            pieces[:] = [text]
        else:
            pieces.append(text)
        self._writer.waiting.set()


class StreamWriter:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._streams: set[Stream] = set()
        self.waiting = asyncio.Event()
        self._hurried: set[Stream] = set()
        self._hurrying = asyncio.Event()

    def hurry(self, stream: Stream) -> None:
        """A Step's first text does not wait for the beat."""
        self._hurried.add(stream)
        self._hurrying.set()

    @contextmanager
    def stream(self, claim: Claim) -> Iterator[Stream]:
        """Text that is unsent at the end is dropped; the Step's own record makes up for it."""
        stream = Stream(claim, self)
        self._streams.add(stream)
        try:
            yield stream
        finally:
            self._streams.remove(stream)

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await self.waiting.wait()
            beat = min(max(len(self._streams) * _BEAT_PER_STREAM, BEAT), LONGEST_BEAT)
            due = loop.time() + beat
            with suppress(TimeoutError):
                while loop.time() < due:
                    async with asyncio.timeout_at(due):
                        await self._hurrying.wait()
                    self._hurrying.clear()
                    hurried, self._hurried = self._hurried, set()
                    await self._flush(hurried & self._streams)
            self.waiting.clear()
            await self._flush(self._streams)

    async def _flush(self, streams: set[Stream]) -> None:
        batch = {stream: stream._unsent for stream in streams if stream._unsent}
        for stream in batch:
            stream._unsent = []
        if batch:
            await self._write(batch)

    async def _write(self, batch: dict[Stream, list[tuple[str, list[str]]]]) -> None:
        rows = [
            (c.work.turn_id, c.fence, c.conversation, c.message.id, type, clean(text) or None)
            for stream, events in batch.items()
            for c in [stream.claim]
            for type, pieces in events
            for text in ["".join(pieces)]
        ]
        try:
            written = await self._journal.fetch(_APPEND, *zip(*rows, strict=True), EVENTS)
        except Exception as error:
            # The batch may or may not be in the log, so each stream starts over.
            log.warning("Streamed text was not written: %s", error)
            for stream in batch:
                stream.start_over()
            await asyncio.sleep(1)
            return
        done = {(row["turn"], row["fence"]) for row in written}
        for stream, events in batch.items():
            if (stream.claim.work.turn_id, stream.claim.fence) not in done:
                stream._unsent[:0] = events
                self.waiting.set()


@asynccontextmanager
async def stream_writer(journal: Journal) -> AsyncIterator[StreamWriter]:
    writer = StreamWriter(journal)
    writing = asyncio.create_task(writer._run())
    try:
        yield writer
    finally:
        writing.cancel()
        await asyncio.wait([writing])
