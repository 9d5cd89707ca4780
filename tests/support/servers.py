"""Servers that last for one run: the embedded pair, a lone Temporal, or both in containers."""

import asyncio
import json
import secrets
import tempfile
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from tests.support.processes import until
from tests.support.tenancy import AT_ONCE, make_template
from turnkeeper.core.errors import TurnkeeperError
from turnkeeper.embedded import embedded_servers, postgres, temporal
from turnkeeper.embedded.endpoints import Endpoints
from turnkeeper.embedded.ports import LOOPBACK, choose_port
from turnkeeper.engine import connect_temporal
from turnkeeper.programs import Subprocess, clean_environment, install_program

TEMPORAL_IMAGE = "temporalio/temporal:1.7.2"
POSTGRES_IMAGE = f"postgres:{postgres.MAJOR}"
# The development server turns this on by itself, and a production server does not.
STOCK = {"system.forceSearchAttributesCacheRefreshOnRead": False}


@asynccontextmanager
async def temporary_servers(dynamic_config=(), *, wait_for_disk=True):
    """The embedded servers in a home that is removed afterwards, ready for `tenancy`.

    By default they are set up as a user's are. `dynamic_config` adds to Temporal's settings.
    """
    async with AsyncExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="turnkeeper-servers-")))
        # Undone once they serve, so that a test's own servers get a user's settings.
        with ExitStack() as settings:
            settings.enter_context(patch.dict(temporal.DYNAMIC_CONFIG, dynamic_config))
            if not wait_for_disk:
                pragmas = "journal_mode=WAL", "synchronous=OFF"
                settings.enter_context(patch.object(temporal, "PRAGMAS", pragmas))
                settings.enter_context(
                    patch.dict(postgres.SETTINGS, fsync="off", full_page_writes="off")
                )
            servers = await stack.enter_async_context(embedded_servers(home, free_ports=True))
        await make_template(servers.endpoints)
        yield servers


async def temporal_cli():
    return str(await install_program(temporal.PACKAGE, title="the Temporal CLI") / "temporal")


async def postgres_programs():
    return await install_program(f"postgresql {postgres.MAJOR}.*", title="Postgres")


def _start_dev(ip, port, dynamic_config):
    values = [f"--dynamic-config-value={k}={json.dumps(v)}" for k, v in dynamic_config.items()]
    return ["server", "start-dev", "--headless", f"--ip={ip}", f"--port={port}", *values]


async def _serves(address):
    with suppress(TurnkeeperError):
        return await connect_temporal(address)


@asynccontextmanager
async def own_temporal(folder, dynamic_config):
    """The address of a server that keeps its data in memory."""
    port = choose_port()
    address = f"{LOOPBACK}:{port}"
    process = Subprocess(
        [await temporal_cli(), *_start_dev(LOOPBACK, port, dynamic_config), "--log-level=error"],
        log=folder / "temporal.log",
        env=clean_environment(TEMPORAL_VERSION_CHECK_DISABLED="1", USER="test", HOME=str(folder)),
    )
    try:
        await until(lambda: process.returncode is not None or _serves(address))
        assert process.returncode is None, process.complaint()
        yield address
    finally:
        await process.stop()


@asynccontextmanager
async def container_servers():
    """The endpoints of Temporal and Postgres under the local Docker engine, on loopback ports."""
    from testcontainers.community.postgres import PostgresContainer
    from testcontainers.core.container import DockerContainer

    server = DockerContainer(TEMPORAL_IMAGE, env={"TEMPORAL_VERSION_CHECK_DISABLED": "1"})
    server.with_command(_start_dev("0.0.0.0", 7233, temporal.DYNAMIC_CONFIG | AT_ONCE))
    server.with_bind_ports(7233, (LOOPBACK, None))
    database = PostgresContainer(POSTGRES_IMAGE, password=secrets.token_hex(16), driver=None)
    database.with_command(f"postgres -c max_connections={postgres.SETTINGS['max_connections']}")
    database.with_bind_ports(5432, (LOOPBACK, None))
    with ExitStack() as stack:
        for container in server, database:
            await asyncio.to_thread(stack.enter_context, container)
        address = f"{LOOPBACK}:{server.get_exposed_port(7233)}"
        await until(lambda: _serves(address))
        url = database.get_connection_url(host=LOOPBACK)
        endpoints = Endpoints(address, url, temporal_cli=await temporal_cli())
        await make_template(endpoints)
        yield endpoints
