"""Lets `send` have a running `up` signal Temporal, whose SDK takes half a second to import.

The sender still stores its own message, and is acknowledged only once Temporal has the signal. If
`up` does not see to that, the sender imports the SDK after all.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from typing import TYPE_CHECKING

from turnkeeper import telemetry
from turnkeeper.cli.deployment import Deployment
from turnkeeper.cli.logs import forward_temporal_log
from turnkeeper.core.errors import ServerUnavailable
from turnkeeper.core.inputs import NewMessage, Source
from turnkeeper.core.limits import Limits
from turnkeeper.core.wire import Stored
from turnkeeper.journal import sweep
from turnkeeper.journal.admission import store_message
from turnkeeper.journal.database import Journal
from turnkeeper.journal.feed import Feed
from turnkeeper.journal.hints import listen

if TYPE_CHECKING:
    from turnkeeper.engine import Engine

_CHANNEL = "turnkeeper_unsignalled"
_PATIENCE = 1


@dataclass(frozen=True)
class Relay:
    """As much of an `Engine` as `send` needs."""

    deployment: Deployment
    journal: Journal
    feed: Feed

    async def submit(self, source: Source, message: NewMessage) -> None:
        with telemetry.span("submit", binding=source.binding):
            stored = (await store_message(self.journal, source, message)).signal
        await self.journal.value("SELECT pg_notify($1, '')", _CHANNEL)
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                while await sweep.signalled(self.journal, source) < stored.number:
                    await asyncio.sleep(0.005)
                return
        forward_temporal_log()
        async with self.deployment.engine(self.journal.limits) as engine:
            await engine.dispatch.announce(source, "submit", stored)


@asynccontextmanager
async def relay_or_engine(
    deployment: Deployment, limits: Limits
) -> AsyncIterator["Relay | Engine"]:
    """Either way, a server that is down is an error before anything is stored."""
    gateway = deployment.embedded.gateway if deployment.embedded else None
    if gateway is not None and await asyncio.to_thread(_is_ready, gateway):
        async with deployment.journal(limits) as journal, listen(journal.direct_url) as hints:
            if journal.direct_url:  # Behind a pooler, `up` hears nothing.
                yield Relay(deployment, journal, Feed(journal, hints))
                return
    forward_temporal_log()
    async with deployment.engine(limits) as engine:
        yield engine


def _is_ready(gateway: str) -> bool:
    try:
        with closing(HTTPConnection(gateway.removeprefix("http://"), timeout=_PATIENCE)) as http:
            http.request("GET", "/readyz")
            return http.getresponse().status == 200
    except (OSError, HTTPException):
        return False


@asynccontextmanager
async def relaying(engine: "Engine") -> AsyncIterator[None]:
    """The side of `up`: at each hint, signal what is stored and not yet signalled."""

    async def relay() -> None:
        with engine.hints.watch(_CHANNEL, "") as hinted:
            while await hinted.wait():
                hinted.clear()
                with suppress(ServerUnavailable):  # The sender finds that out for itself.
                    for each in await sweep.unsignalled(engine.journal):
                        await engine.dispatch.announce(each.source, "wake", Stored(each.last_input))

    task = asyncio.create_task(relay())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
