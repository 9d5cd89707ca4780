"""Finds or starts the servers, by the environment or else the home, and connects to them."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from turnkeeper.config.environment import Settings
from turnkeeper.core.errors import ServerUnavailable
from turnkeeper.core.limits import Limits
from turnkeeper.embedded import HomeInUse, embedded_servers
from turnkeeper.embedded.endpoints import Endpoints, read_endpoints
from turnkeeper.journal.database import Journal, open_journal
from turnkeeper.journal.schema import check_schema, migrate

if TYPE_CHECKING:
    from turnkeeper.engine import Engine


@dataclass(frozen=True)
class Deployment:
    """A set of servers: those that the environment names, and for the rest the `embedded` ones."""

    settings: Settings
    embedded: Endpoints | None = field(default=None, repr=False)
    ours: bool = False
    """Whether the embedded servers end with this process."""

    @classmethod
    def find(cls, settings: Settings) -> "Deployment":
        """The servers as they are now. One that is not up is an error once it is needed."""
        return cls(settings, read_endpoints(settings.home))

    @property
    def database_url(self) -> str:
        if url := self.settings.database_url:
            return url.get_secret_value()
        if self.embedded and self.embedded.database:
            return self.embedded.database
        raise self._not_up("Postgres", "TURNKEEPER_DATABASE_URL")

    @property
    def temporal_address(self) -> str | None:
        """None leaves it to Temporal's own settings."""
        if self.settings.external_temporal:
            return None
        if self.embedded and self.embedded.temporal:
            return self.embedded.temporal
        raise self._not_up("Temporal", "TEMPORAL_ADDRESS")

    @property
    def temporal_ui(self) -> str | None:
        return self.settings.temporal_ui or (self.embedded.temporal_ui if self.embedded else None)

    @property
    def disks(self) -> dict[str, Path]:
        """The folder of each server that the environment leaves to the home."""
        settings = self.settings
        named = {"Postgres": settings.database_url, "Temporal": settings.external_temporal}
        return {server: settings.home / server.lower() for server in named if not named[server]}

    def unchecked_journal(self, limits: Limits) -> AbstractAsyncContextManager[Journal]:
        direct_url = self.settings.database_direct_url
        return open_journal(
            self.database_url,
            limits,
            pool_size=self.settings.database_pool_size,
            schema=self.settings.database_schema,
            direct_url=direct_url.get_secret_value() if direct_url else None,
        )

    @asynccontextmanager
    async def journal(self, limits: Limits, *, upgrade: bool = False) -> AsyncIterator[Journal]:
        """With `upgrade`, an old schema is migrated instead of refused."""
        async with self.unchecked_journal(limits) as journal:
            await (migrate if upgrade else check_schema)(journal)
            yield journal

    @asynccontextmanager
    async def engine(self, limits: Limits, *, upgrade: bool = False) -> AsyncIterator["Engine"]:
        async with self.journal(limits, upgrade=upgrade) as journal:
            # Commands that only read would spend half their time on importing Temporal's SDK.
            from turnkeeper.engine import connect_temporal, open_engine

            client = await connect_temporal(self.temporal_address)
            prefix = self.settings.task_queue_prefix
            async with open_engine(journal, client, task_queue_prefix=prefix) as engine:
                yield engine

    def _not_up(self, server: str, variable: str) -> ServerUnavailable:
        return ServerUnavailable(
            f"{server} is not running for the home {self.settings.home}. "
            f'Start it with "turnkeeper up", or set {variable}.'
        )


@asynccontextmanager
async def start_servers(
    settings: Settings, *, free_ports: bool = False
) -> AsyncIterator[Endpoints]:
    """Take the home, and run there each server that the environment does not name."""
    async with embedded_servers(
        settings.home,
        free_ports=free_ports,
        temporal=not settings.external_temporal,
        postgres=not settings.database_url,
    ) as servers:
        yield servers.endpoints


@asynccontextmanager
async def start_or_join(
    settings: Settings, on_wait: Callable[[], None]
) -> AsyncIterator[Deployment]:
    """The servers that are up, or else our own. A process that is starting them is waited for."""
    async with AsyncExitStack() as stack:
        deployment = Deployment(settings)
        for attempt in itertools.count():
            if settings.external_temporal and settings.database_url:
                break
            if (deployment := Deployment.find(settings)).embedded:
                break
            with suppress(HomeInUse):
                embedded = await stack.enter_async_context(start_servers(settings))
                deployment = Deployment(settings, embedded, ours=True)
                break
            if attempt == 0:
                on_wait()
            await asyncio.sleep(0.2)
        yield deployment
