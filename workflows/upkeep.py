"""Two small workflows that outlive any one Turn."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from turnkeeper.core.activities import INTERRUPT, SWEEP
from turnkeeper.core.wire import Interruption
from turnkeeper.workflows.calls import HEARTBEAT_TIMEOUT, start


@workflow.defn(name="Interrupt")
class InterruptWorkflow:
    """Ends a native turn whose message was stopped, however long its agent is out of reach."""

    @workflow.run
    async def run(self, owed: Interruption) -> None:
        await start(INTERRUPT, owed, host=owed.host, summary="Interrupt and confirm")


@workflow.defn(name="Sweep")
class SweepWorkflow:
    """Started by a Schedule. It wakes whatever a crash left asleep."""

    @workflow.run
    async def run(self) -> None:
        await workflow.execute_activity(
            SWEEP.name,
            start_to_close_timeout=timedelta(minutes=10),
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=RetryPolicy(maximum_attempts=1),  # the next sweep is the retry
        )
