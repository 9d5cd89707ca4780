"""What every activity has to hand."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from temporalio import activity

from turnkeeper.activities.holdings import Holdings
from turnkeeper.core.activities import Activity
from turnkeeper.core.errors import ServerUnavailable
from turnkeeper.engine.dispatch import Dispatch
from turnkeeper.journal.database import Journal
from turnkeeper.journal.hints import Hints
from turnkeeper.journal.stream import StreamWriter
from turnkeeper.plugin import TRAJECTORY, TrajectoryReader
from turnkeeper.snapshots.library import Library

log = logging.getLogger(__name__)

A = TypeVar("A")
S = TypeVar("S")
T = TypeVar("T")


@dataclass(frozen=True)
class Runtime:
    journal: Journal
    hints: Hints
    streams: StreamWriter
    library: Library
    dispatch: Dispatch
    holdings: Holdings

    @asynccontextmanager
    async def trajectory_reader(self, snapshot: str) -> AsyncIterator[TrajectoryReader | None]:
        """A native agent's reader, for as long as one read may take."""
        async with (
            asyncio.timeout(self.journal.limits.read_timeout),
            self.library.use(snapshot) as agent,
        ):
            yield agent.registry.get(TRAJECTORY)


def implements(
    reference: Activity[A, T],
) -> Callable[[Callable[[S, A], Coroutine[Any, Any, T]]], Callable[[S, A], Coroutine[Any, Any, T]]]:
    """Declare the method that workflows reach by `reference`. The type checker holds both to it."""
    return activity.defn(name=reference.name)


async def guarded(body: Coroutine[Any, Any, T], *guards: Coroutine[Any, Any, NoReturn]) -> T:
    """Run `body` until it ends or a guard raises.

    The body is then cancelled and not waited for, so a plugin that ignores cancellation cannot
    hold up a stop. It is fenced, so it can do no harm to the journal either.
    """
    work = asyncio.create_task(body)
    watches = [asyncio.create_task(guard) for guard in guards]
    try:
        done, _ = await asyncio.wait([work, *watches], return_when=asyncio.FIRST_COMPLETED)
        return work.result() if work in done else done.pop().result()
    finally:
        for task in work, *watches:
            task.cancel()
            # Whatever it raises from here on is of no interest, and asyncio would log it.
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())


async def retry_while_postgres_is_down(write: Callable[[], Awaitable[T]]) -> T:
    """Repeat a fenced write through an outage. What it records exists nowhere else."""
    failures = 0
    while True:
        try:
            return await write()
        except ServerUnavailable as error:
            if failures % 120 == 0:
                log.warning("Work waits for the journal. %s", error)
            failures += 1
        await asyncio.sleep(0.5)


async def through_one_cancel(work: Coroutine[Any, Any, T]) -> T:
    """A shutdown cancels twice, with a pause between. That is time to record finished work."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        return await task
