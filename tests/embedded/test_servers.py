"""The promises of running servers, held on one pair in a home with an awkward name."""

import asyncio
import contextlib
import os
import signal

import asyncpg
import httpx
import psutil
import pytest
import pytest_asyncio
from temporalio.client import Client
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes

from tests.support.processes import all_end, descendants, until
from turnkeeper.core.wire import ATTRIBUTES
from turnkeeper.embedded import HomeInUse, embedded_servers
from turnkeeper.embedded.identity import identify

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    private = tmp_path_factory.mktemp("private")
    private.chmod(0o700)
    return private / ("long" * 40) / "it's 家?#%20 $HOME"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def servers(home):
    async with embedded_servers(home, free_ports=True) as servers:
        yield servers


async def ask(url, query):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchval(query)
    finally:
        connection.terminate()


async def test_servers_listen_on_loopback_only_and_outside_the_terminals_session(servers):
    for pid in (servers.postgres.pid, servers.temporal.pid):
        assert os.getsid(pid) == pid
        sockets = psutil.Process(pid).net_connections("inet")
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    assert await ask(servers.endpoints.database, "SHOW unix_socket_directories") == ""


async def test_postgres_refuses_a_wrong_password(servers, home):
    password = home / "postgres" / "password"
    assert password.stat().st_mode & 0o777 == 0o600
    with pytest.raises(asyncpg.InvalidPasswordError):
        await ask(servers.endpoints.database.replace(password.read_text(), "wrong"), "SELECT 1")


async def test_postgres_speaks_unicode(servers):
    assert await ask(servers.endpoints.database, "SELECT upper('é') || length('家')") == "É1"


async def test_a_failed_statement_leaves_no_text_in_the_log(servers):
    connection = await asyncpg.connect(servers.endpoints.database)
    await connection.execute("CREATE TEMP TABLE said (text text CHECK (text = ''))")
    with pytest.raises(asyncpg.CheckViolationError, match="violates"):
        await connection.execute("INSERT INTO said VALUES ($1)", "a private remark")
    await connection.close()
    assert "private remark" not in servers.postgres.log.read_text()


async def test_the_web_ui_is_served(servers):
    async with httpx.AsyncClient(trust_env=False) as http:
        reply = await http.get(f"{servers.endpoints.temporal_ui}/api/v1/namespaces/default")
    assert reply.json()["namespaceInfo"]["name"] == "default"


async def test_our_search_attributes_are_usable_from_the_start(servers):
    client = await Client.connect(servers.endpoints.temporal)
    pairs = [SearchAttributePair(SearchAttributeKey.for_keyword(name), "x") for name in ATTRIBUTES]
    run = await client.start_workflow(
        "Any", id="any", task_queue="any", search_attributes=TypedSearchAttributes(pairs)
    )
    shown = (await run.describe()).typed_search_attributes
    assert [shown[pair.key] for pair in pairs] == ["x"] * 3


async def test_a_home_has_one_owner(servers, home):
    with pytest.raises(HomeInUse, match="TURNKEEPER_HOME"):
        async with embedded_servers(home):
            pass
    assert await ask(servers.endpoints.database, "SELECT 1") == 1


async def test_postgres_killed_in_a_long_query_returns_on_its_port_with_its_data(servers):
    url = servers.endpoints.database
    await ask(url, "CREATE TABLE kept AS SELECT 42 AS answer")
    endless = asyncio.create_task(ask(url, "DO 'BEGIN LOOP END LOOP; END'"))
    await until(lambda: ask(url, "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'DO%'"))
    backends = descendants(servers.postgres.pid)
    os.kill(servers.postgres.pid, signal.SIGKILL)
    await all_end(backends)

    async def kept():
        with contextlib.suppress(OSError, asyncpg.PostgresError):
            return await ask(url, "SELECT answer FROM kept")

    assert await until(kept) == 42
    with pytest.raises((asyncpg.PostgresError, OSError)):
        await endless


async def test_temporal_killed_returns_on_its_port_with_its_workflows(servers):
    client = await Client.connect(servers.endpoints.temporal)
    run = await client.start_workflow("Any", id="kept", task_queue="any")
    killed = identify(servers.temporal.pid)
    os.kill(killed["pid"], signal.SIGKILL)
    await all_end([killed])
    await until(servers.temporal.is_ready)
    assert (await run.describe()).run_id == run.result_run_id
