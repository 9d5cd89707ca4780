"""The Temporal server and Postgres that the tests of one process share."""

import asyncio
import threading
from contextlib import AsyncExitStack, asynccontextmanager

from tests.support.servers import temporary_servers
from tests.support.tenancy import AT_ONCE

# Temporal keeps about 6,000 metric series for each namespace that it has ever served, and walks
# them all every second. Past this many, new servers cost less than keeping the old ones.
TESTS_PER_START = 50


@asynccontextmanager
async def local_servers():
    async with temporary_servers(AT_ONCE, wait_for_disk=False) as servers:
        yield servers.endpoints


class SharedServers:
    """They are supervised from a thread, since each test has an event loop of its own."""

    def __init__(self, start):
        self._start, self._stack, self._tests_left = start, AsyncExitStack(), 0
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def endpoints_for_a_test(self):
        if not self._tests_left:
            self._endpoints = self._run(self._renew())
            self._tests_left = TESTS_PER_START
        self._tests_left -= 1
        return self._endpoints

    def close(self):
        self._run(self._stack.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _renew(self):
        await self._stack.aclose()
        return await self._stack.enter_async_context(self._start())

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
