"""The `Delivery` workflow. It is apart from `Turn`, so that an outage never holds the gate."""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow

from turnkeeper.core.activities import DELIVER
from turnkeeper.core.inputs import Source
from turnkeeper.workflows.calls import start

_LINGER = timedelta(seconds=10)


@workflow.defn(name="Delivery")
class DeliveryWorkflow:
    """One activity at a time, so a conversation's edits and replies share one serial path."""

    def __init__(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, source: Source) -> None:
        while await self._is_woken():
            # Cleared before the outbox is read, so that no reply falls between the two.
            self._woken = False
            await self._deliver(source)

    async def _deliver(self, source: Source) -> None:
        sending = start(DELIVER, source, summary="Send all that is owed")
        await workflow.wait_condition(lambda: sending.done() or _has_grown())
        if _has_grown():  # a long outage gathers signals without end
            workflow.continue_as_new(source)
        await sending

    async def _is_woken(self) -> bool:
        if not self._woken:
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: self._woken, timeout=_LINGER)
        return self._woken

    @workflow.signal(description="Look at the outbox again. Needs no input.")
    def wake(self) -> None:
        self._woken = True


def _has_grown() -> bool:
    return workflow.info().is_continue_as_new_suggested()
