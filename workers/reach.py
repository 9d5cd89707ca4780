"""Whether this worker can reach Postgres, both on its lease's connection and through its pool."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from turnkeeper.core import liveness
from turnkeeper.core.errors import ServerUnavailable
from turnkeeper.journal.database import Journal

log = logging.getLogger(__name__)


class Route:
    """One way to Postgres. One failure proves nothing: its timeout may have run out in a pause."""

    def __init__(self) -> None:
        self.is_lost = False
        self._failing_since: float | None = None

    @property
    def is_failing(self) -> bool:
        return self._failing_since is not None

    def failed(self, began: float) -> None:
        if self._failing_since is None:
            self._failing_since = began
        elif time.monotonic() - self._failing_since > liveness.CUT_OFF:
            self.is_lost = True

    def worked(self) -> None:
        self.is_lost, self._failing_since = False, None


class Reach:
    """An old connection may live on while no new one is let in, so either route can fail alone."""

    def __init__(self, journal: Journal, on_change: Callable[[bool], None]) -> None:
        self.lease, self.pool = Route(), Route()
        self._journal, self._on_change = journal, on_change
        self._reachable = True

    def review(self, cause: object = None) -> None:
        """Call this on the worker's loop, after either route has been tried."""
        reachable = not (self.lease.is_lost or self.pool.is_lost)
        if reachable != self._reachable:
            self._reachable = reachable
            if reachable:
                log.warning("Postgres is back, and this worker takes tasks again.")
            else:
                log.warning("This worker takes no tasks until Postgres is back. %s", cause)
            self._on_change(reachable)

    async def watch_the_pool(self) -> NoReturn:
        while True:
            await self._journal.trouble.wait()
            began, answered = time.monotonic(), False
            with suppress(ServerUnavailable, TimeoutError):
                async with asyncio.timeout(liveness.PROBE_TIMEOUT):
                    answered = await self._journal.value("SELECT true")
            if answered:
                self._journal.trouble.clear()
                self.pool.worked()
            else:
                self.pool.failed(began)
            self.review("Its pool gets no connection.")
            await asyncio.sleep(liveness.LOOK_AGAIN)
