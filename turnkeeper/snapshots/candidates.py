"""A candidate is the snapshot that an agent stages for itself during a Turn."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from turnkeeper.journal.calls import CallClaim, fenced_call
from turnkeeper.journal.database import Journal
from turnkeeper.snapshots.publish import prove
from turnkeeper.snapshots.snapshot import Snapshot
from turnkeeper.snapshots.store import fetch_snapshot, store_snapshot


async def stage(
    journal: Journal,
    claim: CallClaim,
    name: str,
    files: Mapping[str, str],
    settings: Mapping[str, Any],
) -> str:
    """Add a plugin to the message's candidate. Raises `UnfitSnapshot`, and then changes nothing."""
    base: str | None = None
    candidate: Snapshot | None = None
    # Proving is too slow to do under the lock, so start again if a parallel call got in between.
    while True:
        async with fenced_call(journal, claim) as (conversation, message):
            current = message.candidate or message.snapshot
            if candidate and current == base:
                await store_snapshot(conversation.db, candidate)
                await conversation.write(replace(message, candidate=candidate.digest))
                return candidate.digest
        assert current is not None
        base = current
        candidate = (await fetch_snapshot(journal, base)).with_plugin(name, files, settings)
        await prove(candidate)


async def revert(journal: Journal, claim: CallClaim) -> bool:
    async with fenced_call(journal, claim) as (conversation, message):
        staged = message.candidate is not None
        await conversation.write(replace(message, candidate=None))
        return staged
