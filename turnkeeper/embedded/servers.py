"""Both servers of a home, from taking its lock to giving it back."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from turnkeeper.embedded.endpoints import Endpoints, remove_endpoints
from turnkeeper.embedded.home import own
from turnkeeper.embedded.postgres import Postgres
from turnkeeper.embedded.temporal import Temporal


@dataclass(frozen=True)
class Servers:
    """The running servers. One that was not asked for is None."""

    temporal: Temporal | None
    postgres: Postgres | None

    @property
    def endpoints(self) -> Endpoints:
        database = self.postgres.url if self.postgres else None
        if not self.temporal:
            return Endpoints(None, database)
        temporal = self.temporal
        return Endpoints(temporal.address, database, temporal.ui, str(temporal.program))


@asynccontextmanager
async def embedded_servers(
    home: Path, *, free_ports: bool = False, temporal: bool = True, postgres: bool = True
) -> AsyncIterator[Servers]:
    """Run the home's servers, and restart either if it dies. Raises `HomeInUse` if they are up.

    The caller writes the endpoints once it is ready itself; they are removed on the way out.
    """
    home = home.absolute()
    servers = Servers(Temporal(home) if temporal else None, Postgres(home) if postgres else None)
    wanted = [server for server in (servers.temporal, servers.postgres) if server]
    with own(home):
        remove_endpoints(home)
        supervisors: list[asyncio.Task[None]] = []
        try:
            await _together(server.start(free_ports=free_ports) for server in wanted)
            supervisors = [asyncio.create_task(server.supervise()) for server in wanted]
            yield servers
        finally:
            try:
                remove_endpoints(home)
                await _cancel(supervisors)
            finally:
                await _together(server.stop() for server in wanted)


async def _together(jobs: Iterable[Awaitable[None]]) -> None:
    """Like a task group, but the first error comes out as itself."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        await asyncio.gather(*tasks)
    finally:
        await _cancel(tasks)


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
