"""Lets one process of many do something, and another take over when it dies or freezes."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from turnkeeper.core.errors import ServerUnavailable
from turnkeeper.journal.database import Journal

_RENEWAL = 1.0


@asynccontextmanager
async def lease(journal: Journal, name: str) -> AsyncIterator[None]:
    """Wait for the lease and hold it. If it is lost, the block ends with `ServerUnavailable`."""
    holder = secrets.token_hex(8)

    async def take() -> bool:
        return bool(
            await journal.value(
                """INSERT INTO leases (name, holder, until)
                   VALUES ($1, $2, now() + interval '5 seconds')
                   ON CONFLICT (name) DO UPDATE SET holder = $2, until = excluded.until
                   WHERE leases.holder = $2 OR leases.until < now() RETURNING true""",
                name,
                holder,
            )
        )

    async def renew(held: asyncio.Timeout) -> None:
        with suppress(ServerUnavailable):
            while await take():
                await asyncio.sleep(_RENEWAL)
        held.reschedule(0)

    while not await take():
        await asyncio.sleep(_RENEWAL)
    held = asyncio.timeout(None)
    try:
        async with held:
            renewing = asyncio.create_task(renew(held))
            try:
                yield
            finally:
                renewing.cancel()
    except TimeoutError:
        if not held.expired():
            raise
        raise ServerUnavailable("Its lease was lost.") from None
    finally:
        with suppress(ServerUnavailable):
            await journal.fetch("DELETE FROM leases WHERE name = $1 AND holder = $2", name, holder)
