"""Closes what google-genai leaves open.

Stopped between two chunks, it closes its stream only when the garbage collector gets to it. Until
then the model goes on writing, and is paid for.
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar

import httpx2

_closing: ContextVar[AsyncExitStack] = ContextVar("closing")


def watched_client() -> httpx2.AsyncClient:
    # The SDK needs some limit. Turnkeeper itself ends a Step that stays silent.
    timeout = httpx2.Timeout(3600, connect=10)
    limits = httpx2.Limits(max_connections=None)
    return httpx2.AsyncClient(timeout=timeout, limits=limits, event_hooks={"response": [_watch]})


@asynccontextmanager
async def hanging_up() -> AsyncIterator[None]:
    """At its end, closes the responses that a watched client got for this task."""
    async with AsyncExitStack() as stack:
        stack.callback(_closing.reset, _closing.set(stack))
        yield


async def _watch(response: httpx2.Response) -> None:
    _closing.get().push_async_callback(response.aclose)
