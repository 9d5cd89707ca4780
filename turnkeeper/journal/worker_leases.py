"""The leases by which workers vouch for their claims."""

import secrets
from collections.abc import Collection
from datetime import timedelta

from turnkeeper.core.liveness import LEASE, Hold
from turnkeeper.journal.database import Journal, LoneConnection


class WorkerLease:
    """It has a connection of its own, so that neither a busy pool nor a busy loop delays it."""

    def __init__(self, journal: Journal) -> None:
        self._db = LoneConnection(journal)
        self._worker = secrets.token_hex(8)
        self._listed = False

    async def renew(self, holds: Collection[Hold]) -> None:
        """With nothing to vouch for, this writes nothing, and only shows that Postgres answers."""
        if not (holds or self._listed):
            await self._db.execute("SELECT")
            return
        self._listed = True
        # A lease that a crash of Postgres loses has lapsed anyway, so this waits for no disk.
        await self._db.execute(
            """INSERT INTO worker_leases (worker, until, holds) VALUES ($1, now() + $2, $3)
               ON CONFLICT (worker) DO UPDATE SET until = excluded.until, holds = excluded.holds
               RETURNING set_config('synchronous_commit', 'off', true)""",
            *(self._worker, timedelta(seconds=LEASE), list(map(str, holds))),
        )
        self._listed = bool(holds)

    def close(self) -> None:
        self._db.close()


async def is_vouched_for(journal: Journal, hold: Hold) -> bool:
    query = "SELECT EXISTS (SELECT FROM worker_leases WHERE until > now() AND $1 = ANY(holds))"
    return bool(await journal.value(query, str(hold)))


async def forget_lapsed(journal: Journal) -> None:
    await journal.fetch("DELETE FROM worker_leases WHERE until < now() - interval '1 minute'")
