"""Starting and ending: after kills, beside other programs, and as different users."""

import asyncio
import json
import os
import pwd
import shutil
import signal
import socket
import sys

import asyncpg
import psutil
import pytest
from temporalio.client import Client

from tests.support.processes import all_end, descendants, python_running, until
from turnkeeper.core.errors import TurnkeeperError
from turnkeeper.embedded import embedded_servers
from turnkeeper.embedded.endpoints import read_endpoints, write_endpoints
from turnkeeper.embedded.identity import identify, is_running
from turnkeeper.embedded.temporal import Temporal
from turnkeeper.programs import Subprocess, cache_dir, clean_environment

pytestmark = pytest.mark.slow

OWNER = """
import asyncio, pathlib, sys
from turnkeeper.embedded import embedded_servers
from turnkeeper.embedded.endpoints import write_endpoints

async def main(home):
    async with embedded_servers(home, free_ports=True) as servers:
        write_endpoints(home, servers.endpoints)
        await asyncio.Event().wait()

asyncio.run(main(pathlib.Path(sys.argv[1])))
"""

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


async def ask(endpoints, query):
    connection = await asyncpg.connect(endpoints.database)
    try:
        return await connection.fetchval(query)
    finally:
        await connection.close()


def postgres_alone(home):
    return embedded_servers(home, free_ports=True, temporal=False)


def break_programs(folder, monkeypatch, *names):
    folder.mkdir()
    for name in names:
        (folder / name).symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


async def test_servers_end_with_a_killed_owner(tmp_path):
    async with python_running(OWNER, tmp_path) as owner:
        await until(lambda: read_endpoints(tmp_path))
        family = descendants(owner.pid)
    assert read_endpoints(tmp_path) is None
    await all_end(family)


async def test_the_next_owner_reclaims_servers_that_were_left_and_leaves_none(tmp_path):
    async with python_running(OWNER, tmp_path) as owner:
        before = await until(lambda: read_endpoints(tmp_path))
        await ask(before, "CREATE TABLE kept AS SELECT 42 AS answer")
        for watchdog in psutil.Process(owner.pid).children():
            if watchdog.name() == "sh":
                watchdog.kill()
        left = descendants(owner.pid)
    assert any(map(is_running, left))

    async with embedded_servers(tmp_path, free_ports=True) as servers:
        assert not any(map(is_running, left))
        assert servers.endpoints == before
        assert await ask(before, "SELECT answer FROM kept") == 42
        write_endpoints(tmp_path, servers.endpoints)
        ours = [identify(servers.temporal.pid), identify(servers.postgres.pid)]
        ours += descendants(servers.postgres.pid)
    assert not any(map(is_running, ours))
    assert not (tmp_path / "endpoints.json").exists()


async def test_an_owner_killed_while_making_the_databases_spoils_nothing(tmp_path):
    async with python_running(OWNER, tmp_path):
        await until(lambda: list(tmp_path.glob("postgres/draft-*/base")))
    async with embedded_servers(tmp_path, free_ports=True) as servers:
        assert await ask(servers.endpoints, "SELECT 1") == 1


async def test_an_owner_killed_before_temporal_had_its_tables_spoils_nothing(tmp_path):
    first = Temporal(tmp_path)
    first.folder.mkdir()
    await first.prepare()
    (first.folder / "temporal.db").touch()
    async with embedded_servers(tmp_path, free_ports=True, postgres=False) as servers:
        client = await Client.connect(servers.endpoints.temporal)
        await client.start_workflow("Any", id="kept", task_queue="any")
    async with embedded_servers(tmp_path, free_ports=True, postgres=False) as servers:
        client = await Client.connect(servers.endpoints.temporal)
        assert (await client.get_workflow_handle("kept").describe()).workflow_type == "Any"


async def test_a_stranger_with_a_recorded_pid_is_spared_and_no_obstacle(tmp_path):
    async with postgres_alone(tmp_path) as servers:
        assert servers.endpoints.temporal is None
    stranger = Subprocess(["sleep", "600"], log=tmp_path / "log")
    record = json.loads((tmp_path / "postgres/process.json").read_text())
    record["process"]["pid"] = stranger.pid
    (tmp_path / "postgres/process.json").write_text(json.dumps(record))
    (tmp_path / "postgres/data/postmaster.pid").write_text(f"{stranger.pid}\n")
    async with postgres_alone(tmp_path):
        assert stranger.returncode is None
    await stranger.stop()


async def test_a_usual_port_is_taken_if_free_and_passed_over_if_busy(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        with socket.create_server(("127.0.0.1", 0)) as free:
            usual = {"port": busy.getsockname()[1], "ui_port": free.getsockname()[1]}
        monkeypatch.setattr(Temporal, "usual_ports", usual)
        async with embedded_servers(tmp_path, postgres=False) as servers:
            assert servers.endpoints.temporal != f"127.0.0.1:{usual['port']}"
            assert servers.endpoints.temporal_ui == f"http://127.0.0.1:{usual['ui_port']}"
            assert servers.endpoints.database is None


@pytest.mark.parametrize("name", ["temporal", "postgres"])
async def test_a_restart_waits_for_a_port_that_was_taken_meanwhile(tmp_path, caplog, name):
    wanted = {"temporal": False, "postgres": False, name: True}
    async with embedded_servers(tmp_path, free_ports=True, **wanted) as servers:
        server = getattr(servers, name)
        os.kill(server.pid, signal.SIGKILL)
        # Blocking, so that the supervisor cannot act before the port is ours.
        os.waitid(os.P_PID, server.pid, os.WEXITED | os.WNOWAIT)
        with socket.create_server(("127.0.0.1", server.ports["port"])):
            await until(lambda: "another program has port" in caplog.text)
        await until(server.is_ready)


async def test_a_start_that_is_cancelled_leaves_nothing(tmp_path):
    before = descendants(os.getpid())

    async def run():
        async with embedded_servers(tmp_path, free_ports=True):
            await asyncio.Event().wait()

    starting = asyncio.create_task(run())
    await until((tmp_path / "temporal/process.json").exists)
    started = [each for each in descendants(os.getpid()) if each not in before]
    starting.cancel()
    await asyncio.wait([starting])
    assert started
    await all_end(started)


async def test_a_damaged_database_is_one_line_and_is_not_replaced(tmp_path):
    (tmp_path / "temporal").mkdir()
    (tmp_path / "temporal/temporal.db").write_text("not a database" * 100)
    with pytest.raises(TurnkeeperError, match=r"^Temporal cannot start: .*not a database.*log\.$"):
        async with embedded_servers(tmp_path, free_ports=True, postgres=False):
            pass
    assert (tmp_path / "temporal/temporal.db").read_text().startswith("not a database")


async def test_a_home_that_is_a_file_is_one_line(tmp_path):
    (tmp_path / "home").touch()
    with pytest.raises(TurnkeeperError, match=r"not a folder.*TURNKEEPER_HOME"):
        async with embedded_servers(tmp_path / "home"):
            pass


@as_root
@pytest.mark.parametrize("user", ["nobody", "4321"])
async def test_servers_run_for_a_user_who_is_not_root_even_one_with_no_name(tmp_path, user):
    disguise = ["unshare", "--user", f"--map-user={user}", "--map-group=4321"]
    if await Subprocess([*disguise, "true"], log=tmp_path / "log").wait() != 0:
        pytest.skip("needs user namespaces")
    owner = Subprocess(
        [*disguise, sys.executable, "-c", OWNER, tmp_path],
        log=tmp_path / "log",
        env=clean_environment(TURNKEEPER_CACHE=str(cache_dir()), USER=""),
        stop_signal=signal.SIGINT,
    )
    try:
        await until(lambda: read_endpoints(tmp_path) or owner.returncode is not None)
        assert owner.returncode is None, owner.output()
        assert await ask(read_endpoints(tmp_path), "SELECT 1") == 1
    finally:
        await owner.stop()


@as_root
async def test_root_keeps_its_data_with_and_without_user_namespaces(tmp_path, monkeypatch):
    tmp_path.chmod(0o700)
    with monkeypatch.context() as patch:
        break_programs(tmp_path / "bin", patch, "unshare")
        async with postgres_alone(tmp_path / "home") as servers:
            assert psutil.Process(servers.postgres.pid).uids().real == pwd.getpwnam("nobody").pw_uid
            await ask(servers.endpoints, "CREATE TABLE kept AS SELECT 42 AS answer")
    async with postgres_alone(tmp_path / "home") as servers:
        assert await ask(servers.endpoints, "SELECT answer FROM kept") == 42


@as_root
async def test_root_with_no_way_to_step_down_is_told_what_to_do(tmp_path, monkeypatch):
    break_programs(tmp_path / "bin", monkeypatch, "unshare", "setpriv")
    with pytest.raises(TurnkeeperError, match="Run as an ordinary user"):
        async with postgres_alone(tmp_path / "home"):
            pass


@as_root
async def test_root_does_not_take_over_another_users_data(tmp_path):
    (tmp_path / "postgres/data").mkdir(parents=True)
    os.chown(tmp_path / "postgres/data", 4321, 4321)
    with pytest.raises(TurnkeeperError, match="belongs to user 4321"):
        async with postgres_alone(tmp_path):
            pass
