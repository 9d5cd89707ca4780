"""Reaches native agents outside any Turn: historical reads, and interrupts that are owed."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from turnkeeper.activities.runtime import Runtime, implements
from turnkeeper.core.activities import INTERRUPT, READ_BACK
from turnkeeper.core.errors import ServerUnavailable
from turnkeeper.core.recovery import anchored_turn
from turnkeeper.core.wire import Interruption, Stored, Work
from turnkeeper.journal import anchors
from turnkeeper.journal.anchors import Lead
from turnkeeper.plugin import TRAJECTORY, StepError, TrajectoryReader

log = logging.getLogger(__name__)

# An input that was sent just before a stop may take this long to show in its thread.
_IN_FLIGHT = 10.0


class NativeActivities:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._journal = runtime.journal

    @implements(READ_BACK)
    async def read_back(self, work: Work) -> None:
        """On the `readback` queue: look once for a waiting message's result."""
        if not (lead := await anchors.claim_read(self._journal, work)):
            return
        trajectory = None
        try:
            async with self._reader(lead) as reader:
                if reader:
                    trajectory = await reader.read(lead.anchor.thread)
        except ServerUnavailable:
            raise
        except Exception as error:
            expected = isinstance(error, StepError | TimeoutError)
            log.info("Could not read for %s: %r", lead.anchor.id, error, exc_info=not expected)
        if number := await anchors.record_read(self._journal, work, trajectory):
            # The workflow may have dropped this read for a new message, and be deaf to its end.
            await self._runtime.dispatch.announce(work.source, "wake", Stored(number))

    @implements(INTERRUPT)
    async def interrupt(self, owed: Interruption) -> None:
        """On the `provider` queue: fail, and so be retried, until a read shows the turn over."""
        if not (lead := await anchors.claim_interrupt(self._journal, owed.anchor)):
            return
        try:
            async with self._reader(lead) as reader:
                over = reader is None or await _interrupted(reader, lead)
        except (StepError, TimeoutError):
            over = False
        if not over:
            raise ApplicationError("unconfirmed", category=ApplicationErrorCategory.BENIGN)
        await anchors.confirm_interrupt(self._journal, owed.anchor)

    @asynccontextmanager
    async def _reader(self, lead: Lead) -> AsyncIterator[TrajectoryReader | None]:
        async with (
            asyncio.timeout(self._journal.limits.read_timeout),
            self._runtime.library.use(lead.snapshot) as agent,
        ):
            yield agent.registry.get(TRAJECTORY)


async def _interrupted(reader: TrajectoryReader, lead: Lead) -> bool:
    """Whether our native turn is over. No other is touched: the thread may have moved on."""
    trajectory = await reader.read(lead.anchor.thread)
    turn = anchored_turn(trajectory, lead.anchor.id)
    if turn is None:
        # A turn that has not recorded its input yet may prove to be ours.
        starting = any(each.status == "running" and not each.inputs for each in trajectory.turns)
        return lead.age > _IN_FLIGHT and not starting
    if turn.status == "running":
        await reader.interrupt(lead.anchor.thread, turn.id)
    return turn.status != "running"
