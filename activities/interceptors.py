"""What is done around every activity."""

import asyncio
import logging
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from turnkeeper.core.errors import TurnkeeperError
from turnkeeper.journal.claims import Fenced

log = logging.getLogger(__name__)


class AroundActivities(Interceptor):
    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return KeepExceptionsOutOfHistory(HeartbeatOnATimer(next))


class KeepExceptionsOutOfHistory(ActivityInboundInterceptor):
    """An exception's text may quote what was said, so Temporal is given only its type."""

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        try:
            return await super().execute_activity(input)
        except ApplicationError:
            raise  # ours, and so only a code
        except Exception as error:
            if not isinstance(error, Fenced):
                name, expected = activity.info().activity_type, isinstance(error, TurnkeeperError)
                log.warning("%s failed: %s", name, error, exc_info=not expected)
            code = type(error).__name__
        raise ApplicationError(code, type=code)


class HeartbeatOnATimer(ActivityInboundInterceptor):
    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        beating = None if activity.info().is_local else asyncio.create_task(_heartbeat())
        try:
            return await super().execute_activity(input)
        finally:
            if beating:
                beating.cancel()


async def _heartbeat() -> None:
    while True:
        await asyncio.sleep(0.5)
        activity.heartbeat()
