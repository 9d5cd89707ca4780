"""The run's partitions behave as dropped packets do."""

import asyncio
import os

import pytest

from tests.support.processes import until
from tests.support.proxy import Proxy


@pytest.fixture
async def link():
    """A proxy to a server that keeps all that each connection brought, once it has closed."""
    arrived = []

    async def keep(reader, writer):
        arrived.append(await reader.read())
        writer.close()

    server = await asyncio.start_server(keep, "127.0.0.1", 0)
    async with Proxy(f"127.0.0.1:{server.sockets[0].getsockname()[1]}") as proxy:
        yield proxy, arrived
    server.close()


async def connect(proxy, data):
    _, writer = await asyncio.open_connection(*proxy.address.split(":"))
    writer.write(data)
    return writer


async def test_a_partition_delays_what_tcp_would_resend_and_drops_the_rest(link):
    proxy, arrived = link
    old = await connect(proxy, b"before, ")
    (await connect(proxy, b"first")).close()
    await until(lambda: arrived)

    with proxy.partition(os.getpid()) as partition:
        old.write(b"during")
        old.close()
        (await connect(proxy, b"given up")).close()
        patient = await connect(proxy, b"patient")
        await until(lambda: partition.held == 7)  # two connects, three writes and two hang-ups
        assert arrived == [b"first"]
    patient.close()

    await until(lambda: b"patient" in arrived)
    assert arrived == [b"first", b"before, during", b"patient"]


async def test_a_partition_spares_other_processes(link):
    proxy, arrived = link

    with proxy.partition(os.getppid()) as partition:
        (await connect(proxy, b"hello")).close()
        assert await until(lambda: arrived) == [b"hello"]
    assert not partition.held
