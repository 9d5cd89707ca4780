"""The Steps and calls that this worker is at work on.

Temporal cancels an activity for a missed heartbeat, a terminated run or a run that hands over, and
none of those is a reason to drop a paid answer or cut a tool in half. So the work runs in a task of
the worker's own, and the activity only waits for it. `core.liveness` has the theory.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

from turnkeeper.core import liveness
from turnkeeper.core.errors import ServerUnavailable
from turnkeeper.core.liveness import Hold
from turnkeeper.journal.claims import Fenced
from turnkeeper.journal.database import Journal
from turnkeeper.journal.worker_leases import is_vouched_for

T = TypeVar("T")


@dataclass(eq=False)
class Attempt:
    """One try to claim a piece of work and do it."""

    abandoned: Hold | None = None
    """An earlier claim that no worker vouches for, and that this attempt may take over."""
    hinted: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the work may have been stopped."""
    unattended: bool = False
    """Whether its activity is gone, so that Temporal can no longer tell it of a stop."""

    async def stop_guard(self, may_go_on: Callable[[], Awaitable[bool]]) -> NoReturn:
        """Raise `Fenced` once the journal confirms a hint."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(1 if self.unattended else None):
                    await self.hinted.wait()
            self.hinted.clear()
            with suppress(ServerUnavailable):
                if not await may_go_on():
                    raise Fenced


class Holdings:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._tasks: set[asyncio.Task[Any]] = set()
        self._holds: dict[Hold, asyncio.Event] = {}

    def holds(self) -> list[Hold]:
        """For the lease. Copying a dict's keys is atomic, so another thread may call this."""
        return list(self._holds)

    @contextmanager
    def holding(self, hold: Hold) -> Iterator[None]:
        self._holds[hold] = released = asyncio.Event()
        try:
            yield
        finally:
            del self._holds[hold]
            released.set()

    async def see_through(self, work: Callable[[Attempt], Coroutine[Any, Any, T | Hold]]) -> T:
        """Attempt `work`, which gives a `Hold` while it finds an earlier claim in its way."""
        attempt, last, looks = Attempt(), None, 0
        while isinstance(outcome := await self._detached(work, attempt), Hold):
            if outcome == last:  # before the look, so that a takeover follows a fresh one
                await asyncio.sleep(liveness.LOOK_AGAIN)
            vouched = await self._wait_while_vouched_for(outcome)
            last, looks = outcome, 0 if vouched or outcome != last else looks + 1
            attempt = Attempt(abandoned=outcome if looks >= liveness.GRACE_LOOKS else None)
        return outcome

    async def close(self, patience: float) -> None:
        """Let the work go on for so many seconds, and then have it handed back."""
        if self._tasks and patience > 0:
            await asyncio.wait(self._tasks, timeout=patience)
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=liveness.LEASE)
        for task in self._tasks:  # Postgres does not answer, and the lease will tell the others
            task.cancel()

    async def _detached(self, work: Callable[[Attempt], Coroutine[Any, Any, T]], by: Attempt) -> T:
        task = asyncio.create_task(work(by))
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            by.unattended = True
            by.hinted.set()
            raise
        return task.result()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.remove(task)
        if not task.cancelled():
            task.exception()  # with nobody waiting, the next attempt reads the journal instead

    async def _wait_while_vouched_for(self, hold: Hold) -> bool:
        """Say whether it was at all."""
        if released := self._holds.get(hold):
            await released.wait()
            return True
        vouched = False
        while await is_vouched_for(self._journal, hold):
            vouched = True
            await asyncio.sleep(liveness.RENEWAL / 2)
        return vouched
