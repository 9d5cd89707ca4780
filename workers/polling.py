"""Polls Temporal for tasks, for as long as this worker can reach Postgres.

One that cannot would fail each task, and Temporal, which sees it poll, would give it more. A
Temporal worker cannot be paused, so they are shut down, and new ones are made afterwards.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from temporalio.worker import Worker

from turnkeeper.activities.interceptors import AroundActivities
from turnkeeper.core.errors import ServerUnavailable
from turnkeeper.core.text import one_line

log = logging.getLogger(__name__)


class Polling:
    def __init__(self, make_workers: Callable[[AroundActivities], list[Worker]]) -> None:
        self._make_workers = make_workers
        self._around = AroundActivities()
        first = make_workers(self._around)  # here, so that a fault in making them is the caller's
        self._reachable, self._stopping = True, False
        self._changed = asyncio.Event()
        self._polling = asyncio.create_task(self._poll(first))

    def set_reach(self, reachable: bool) -> None:
        self._reachable = reachable
        self._changed.set()
        if not reachable:
            self._around.give_up()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """End the block if a worker dies, so that no process lives on without doing its job."""
        scope = asyncio.timeout(None)

        def abort(_: object) -> None:
            scope.reschedule(0)

        try:
            async with scope:
                self._polling.add_done_callback(abort)
                try:
                    yield
                finally:
                    self._polling.remove_done_callback(abort)
        except TimeoutError:
            if not scope.expired():
                raise
            cause = self._polling.exception()
            raise ServerUnavailable(f"A worker lost Temporal for good: {cause}") from cause

    async def stop(self) -> None:
        """Take no more tasks, and wait while those in hand drain."""
        self._stopping = True
        self._changed.set()
        await asyncio.wait([self._polling])

    async def _poll(self, first: list[Worker]) -> None:
        await self._run_until_a_change(first)
        while not self._stopping:
            self._changed.clear()
            if self._reachable:
                self._around = AroundActivities()
                try:
                    await self._run_until_a_change(self._make_workers(self._around))
                except Exception as error:
                    # Temporal often shares that Postgres, and comes back later than it does.
                    log.warning("This worker cannot poll Temporal yet: %s", one_line(str(error)))
                    await asyncio.sleep(1)
            else:
                await self._changed.wait()

    async def _run_until_a_change(self, workers: list[Worker]) -> None:
        running = [asyncio.create_task(worker.run()) for worker in workers]
        change = asyncio.create_task(self._changed.wait())
        try:
            await asyncio.wait([change, *running], return_when=asyncio.FIRST_COMPLETED)
            for task in filter(asyncio.Task.done, running):
                task.result()
        finally:
            change.cancel()
            await asyncio.gather(*(worker.shutdown() for worker in workers))
            await asyncio.gather(*running, return_exceptions=True)
