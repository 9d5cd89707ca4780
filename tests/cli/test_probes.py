"""`/readyz` and `doctor` name a server that answers and cannot write."""

import errno
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.gateway.support import connect, gateway, post
from tests.support.processes import until
from tests.support.tenancy import administer
from turnkeeper.embedded import embedded_servers
from turnkeeper.embedded.endpoints import read_endpoints


@contextmanager
def small_disk(folder):
    folder.mkdir(parents=True)
    mount = ["mount", "-t", "tmpfs", "-o", "size=150m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user may not mount a file system")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(folder):
    ballast = folder / "ballast"
    with pytest.raises(OSError) as raised, ballast.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(2**20))
    assert raised.value.errno == errno.ENOSPC
    try:
        yield
    finally:
        ballast.unlink()


async def is_ready(api):
    return (await api.get("/readyz")).is_success


async def assert_named(cli, api, server):
    response = await api.get("/readyz")
    assert response.status_code == 503
    assert response.json()["detail"] == f"{server} cannot store: its disk is full."
    doctor = await cli.run("doctor")
    assert doctor.status == 1
    faults = [line for line in doctor.out.splitlines() if line.startswith(f"fault    {server}")]
    assert "is full" in faults[0]


@pytest.mark.slow
@pytest.mark.parametrize("server", ["Postgres", "Temporal"])
async def test_the_full_disk_of_an_embedded_server_is_named_until_there_is_room(cli, model, server):
    folder = cli.home / server.lower()
    with small_disk(folder):
        cli.configure(model)
        await cli.up()
        token = (cli.home / "token").read_text().strip()
        async with connect(read_endpoints(cli.home).gateway, token) as api:
            assert await is_ready(api)
            with filled(folder):
                await assert_named(cli, api, server)
            await until(lambda: is_ready(api))
        assert (await cli.run("send", "hi")).out == "echo: hi\n"


@pytest.mark.slow
async def test_the_full_disk_of_a_postgres_elsewhere_is_named(cli, model, tmp_path):
    disk = tmp_path / "elsewhere"
    with small_disk(disk):
        async with embedded_servers(disk, temporal=False) as servers:
            cli.environment["TURNKEEPER_DATABASE_URL"] = servers.endpoints.database
            cli.configure(model)
            await cli.up()
            async with connect(read_endpoints(cli.home).gateway) as api:
                assert await is_ready(api)
                with filled(disk):
                    await assert_named(cli, api, "Postgres")
                await until(lambda: is_ready(api))


async def test_a_read_only_postgres_is_named(rig, tenant, servers, external):
    await rig.start(workers=False)
    read_only = f"ALTER DATABASE {tenant.namespace} SET default_transaction_read_only = on"
    await administer(servers, read_only)
    await rig.journal.pool.expire_connections()

    async with gateway(rig) as api:
        assert (await post(api, "m1")).status_code == 503
        detail = (await api.get("/readyz")).json()["detail"]

    assert detail == "Postgres cannot store: it is read-only."
    doctor = await external.run("doctor")
    assert "fault    Postgres: It cannot store messages: it is read-only." in doctor.out
