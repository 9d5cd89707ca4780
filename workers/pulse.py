"""A thread that renews the worker's lease and watches its event loop, which may be blocked."""

import asyncio
import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from turnkeeper.core import liveness
from turnkeeper.core.liveness import Hold
from turnkeeper.journal.worker_leases import WorkerLease
from turnkeeper.snapshots.package import plugin_running_in
from turnkeeper.workers.reach import Reach

log = logging.getLogger(__name__)

_RESTING_BEATS = 3
"""A worker with nothing to vouch for looks at Postgres only once in so many renewals."""


class Pulse:
    def __init__(
        self, lease: WorkerLease, holds: Callable[[], Collection[Hold]], reach: Reach
    ) -> None:
        self._lease, self._holds, self._reach = lease, holds, reach
        self._watched, self._watched_thread = asyncio.get_running_loop(), threading.get_ident()
        self._blocked_for = 0
        """Seconds, counted in this thread's own sleeps, which leaves out a pause of the process."""

    @contextmanager
    def beating(self) -> Iterator[None]:
        loop = asyncio.new_event_loop()
        beats = loop.create_task(self._beat())

        def run() -> None:
            with suppress(asyncio.CancelledError), asyncio.Runner(loop_factory=lambda: loop):
                loop.run_until_complete(beats)

        threading.Thread(target=run, name="turnkeeper-pulse", daemon=True).start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(beats.cancel)

    async def _beat(self) -> None:
        try:
            await asyncio.gather(self._keep_watching(), self._keep_renewing())
        finally:
            self._lease.close()

    async def _keep_watching(self) -> NoReturn:
        while True:
            if self._blocked_for == liveness.BLOCKED_IS_LOGGED:
                self._log_stack("Code that blocks belongs in a thread, or in a plain def tool.")
            elif self._blocked_for == liveness.BLOCKED_IS_DEAD:
                self._log_stack("Its lease now lapses, and other workers take over its work.")
            self._blocked_for += 1
            self._tell_the_loop(self._answer)
            await asyncio.sleep(1)

    async def _keep_renewing(self) -> NoReturn:
        route, rested = self._reach.lease, 0
        while True:
            is_useless = self._blocked_for > liveness.BLOCKED_IS_DEAD or self._reach.pool.is_lost
            holds = () if is_useless else self._holds()
            rested = 0 if holds else rested + 1
            if holds or route.is_failing or rested % _RESTING_BEATS == 1:
                await self._renew(holds)
            # A failure is retried soon, so as to renew within the grace once Postgres is back.
            await asyncio.sleep(liveness.LOOK_AGAIN if route.is_failing else liveness.RENEWAL)

    async def _renew(self, holds: Collection[Hold]) -> None:
        route, began = self._reach.lease, time.monotonic()
        was_lost, cause = route.is_lost, None
        try:
            await self._lease.renew(holds)
            route.worked()
        except Exception as error:  # of any kind, or the worker would go on with no lease
            route.failed(began)
            cause = error
        if route.is_lost != was_lost:
            self._tell_the_loop(lambda: self._reach.review(cause))

    def _answer(self) -> None:
        self._blocked_for = 0

    def _tell_the_loop(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # it has closed
            self._watched.call_soon_threadsafe(callback)

    def _log_stack(self, advice: str) -> None:
        frame = sys._current_frames()[self._watched_thread]
        plugin = plugin_running_in(frame)
        log.warning(
            "The worker's event loop has been blocked for %g s, by %s. %s\n%s",
            self._blocked_for,
            f'the plugin "{plugin}"' if plugin else "code outside any plugin",
            advice,
            "".join(traceback.format_stack(frame, limit=12)).rstrip(),
        )
