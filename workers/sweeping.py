"""Keeps the sweep's Schedule in Temporal."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio.client import (
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleAlreadyRunningError,
    ScheduleIntervalSpec,
    SchedulePolicy,
    ScheduleSpec,
    ScheduleUpdate,
)
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError

from turnkeeper.core.errors import ServerUnavailable
from turnkeeper.engine.dispatch import Dispatch
from turnkeeper.workflows.upkeep import SweepWorkflow

log = logging.getLogger(__name__)


@asynccontextmanager
async def sweeping(dispatch: Dispatch, interval: float) -> AsyncIterator[None]:
    """Make the Schedule or bring it up to date, and sweep now for what the last worker left."""
    id, client, queue = dispatch.sweep_id, dispatch.client, dispatch.control_queue
    schedule = Schedule(
        ScheduleActionStartWorkflow(SweepWorkflow.run, id=id, task_queue=queue),
        ScheduleSpec(intervals=[ScheduleIntervalSpec(timedelta(seconds=round(interval)))]),
        # Sweeps that were missed while the server was down are not worth making up.
        SchedulePolicy(catchup_window=timedelta(seconds=10)),
    )
    updating = None
    try:
        try:
            await client.create_schedule(id, schedule, trigger_immediately=True)
        except ScheduleAlreadyRunningError:
            # A server that has just restarted takes seconds to reach a Schedule, and a short `chat`
            # would spend most of its life waiting for that.
            await client.start_workflow(
                SweepWorkflow.run,
                id=f"{id}-at-start",
                task_queue=queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            )
            updating = asyncio.create_task(_update(dispatch, schedule))
    except RPCError as error:
        raise ServerUnavailable(f"The sweep could not be scheduled: {error.message}") from error
    try:
        yield
    finally:
        if updating:
            updating.cancel()


async def _update(dispatch: Dispatch, schedule: Schedule) -> None:
    try:
        handle = dispatch.client.get_schedule_handle(dispatch.sweep_id)
        await handle.update(lambda _: ScheduleUpdate(schedule))
    except RPCError as error:
        log.warning("The sweep keeps its earlier interval: %s", error.message)
