"""Ends waits from outside, so that a server that shuts down need not sit them out."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Cutoff:
    def __init__(self) -> None:
        self.reached = False
        self._blocks: set[asyncio.Timeout] = set()

    @asynccontextmanager
    async def guard(self, timeout: float | None = None) -> AsyncIterator[None]:
        """A block that is left, without an error, at the cutoff or after `timeout`."""
        block = asyncio.timeout(0 if self.reached else timeout)
        try:
            async with block:
                self._blocks.add(block)
                yield
        except TimeoutError:
            if not block.expired():
                raise
        finally:
            self._blocks.discard(block)

    def reach(self) -> None:
        self.reached = True
        while self._blocks:
            if not (block := self._blocks.pop()).expired():
                block.reschedule(0)
