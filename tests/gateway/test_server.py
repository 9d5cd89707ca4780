import asyncio
import signal
import socket

import pytest

from tests.gateway.support import ALICE, TOKEN, connect, post, subscribe, unfinished_post
from tests.support.processes import until
from turnkeeper.core.errors import ConfigError
from turnkeeper.gateway import bind, serve_gateway


def test_a_busy_port_is_one_line():
    with bind("127.0.0.1", 0) as taken, pytest.raises(ConfigError, match="the port is in use"):
        bind(*taken.getsockname())


@pytest.mark.parametrize(
    ("host", "port", "words"),
    [
        ("127.0.0.1", 65_536, "0 to 65535"),
        ("127.0.0.1", -1, "0 to 65535"),
        ("a..b", 0, "neither an address"),
        ("x" * 300, 0, "neither an address"),
    ],
)
def test_a_bad_address_is_one_line(host, port, words):
    with pytest.raises(ConfigError, match=words):
        bind(host, port)


def test_a_port_is_free_again_while_its_old_connections_linger():
    with bind("127.0.0.1", 0) as old, socket.create_connection(address := old.getsockname()):
        old.accept()[0].close()
    with bind(*address) as new:
        assert new.getsockname() == address


async def test_small_writes_are_not_held_back():
    accepted = asyncio.Queue()
    listener = bind("127.0.0.1", 0)
    async with await asyncio.start_server(lambda _, w: accepted.put_nowait(w), sock=listener):
        with socket.create_connection(listener.getsockname()):
            writer = await accepted.get()
            sock = writer.get_extra_info("socket")
            assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
            writer.close()


@pytest.mark.parametrize("token", ["", " padded ", "two\nlines"])
async def test_a_token_that_guards_nothing_or_cannot_be_sent_is_refused(token):
    with pytest.raises(ConfigError, match="TURNKEEPER_TOKEN"):
        async with serve_gateway(None, token=token):
            pass


async def test_signals_stay_with_the_host_program():
    def handlers():
        return [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]

    before = handlers()
    async with serve_gateway(None, token=TOKEN, sock=bind("127.0.0.1", 0)) as url:
        async with connect(url) as api:
            assert (await api.get("/livez")).json() == {"status": "ok"}
        assert handlers() == before


async def test_shutdown_ends_streams_and_long_polls_cleanly_and_drops_a_stalled_upload(rig, caplog):
    await rig.start(workers=False)
    serving = serve_gateway(rig.engine, token=TOKEN)
    stalled = f"Authorization: Bearer {TOKEN}", "Content-Length: 100"
    async with (
        connect(await serving.__aenter__()) as api,
        subscribe(api) as stream,
        unfinished_post(api, *stalled) as (upload, _),
    ):
        await post(api, "m1")
        await anext(stream)
        held = asyncio.create_task(api.get(f"{ALICE}/messages/m1?wait=3600"))
        await until(lambda: sum(map(len, rig.engine.hints._watchers.values())) == 2)

        await serving.__aexit__(None, None, None)
        assert [frame async for frame in stream] == []
        assert (await held).json()["state"] == "queued"
        assert await upload.read() == b""
    assert not rig.engine.hints._watchers
    assert not caplog.records
    bind(api.base_url.host, api.base_url.port).close()
