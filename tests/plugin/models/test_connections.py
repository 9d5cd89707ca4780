"""The way to a model's server: proxies, certificates, and peers that are something else."""

import asyncio
import base64
import os
import ssl
from contextlib import asynccontextmanager

import pytest
import trustme
from yarl import URL

from tests.support.models import http_error, say
from tests.support.providers import only
from turnkeeper.plugin import StepError, Unavailable
from turnkeeper.plugin.models.pool import proxy_to
from turnkeeper.testing.memory import MemoryTurn

REMOTE = "models.invalid"


@pytest.fixture(autouse=True)
def no_settings_of_this_machine(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    return authority


def tls_of(authority, name):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    return context


@asynccontextmanager
async def listening(serve, **options):
    async def closing(reader, writer):
        try:
            await serve(reader, writer)
        finally:
            writer.close()

    async with await asyncio.start_server(closing, "127.0.0.1", **options) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


def relay_to(provider):
    async def copy(reader, writer):
        while data := await reader.read(2**16):
            writer.write(data)
        writer.close()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", provider.server.port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    return relay


def replying(data):
    async def reply(reader, writer):
        await reader.read(2**16)
        writer.write(data)
        await reader.read()

    return reply


def at(provider, address):
    return provider.url.replace(provider.server.anthropic_url, address)


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "all_proxy"])
async def test_a_remote_server_is_reached_through_the_proxy(
    provider, authority, monkeypatch, tmp_path, variable
):
    heads = []

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await writer.start_tls(tls_of(authority, REMOTE))
        await relay_to(provider)(reader, writer)

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    async with listening(tunnel) as proxy:
        monkeypatch.setenv(variable, f"http://me:secret@{proxy}")
        answer = await provider.answer(say("far"), base_url=at(provider, f"https://{REMOTE}"))
    assert answer.text == "far"
    assert heads[0].startswith(f"CONNECT {REMOTE}:443 ".encode())
    assert b"Basic " + base64.b64encode(b"me:secret") in heads[0]
    assert "proxy-authorization" not in provider.server.requests[0].headers


async def test_a_loopback_server_is_reached_without_the_proxy(provider, monkeypatch):
    async with listening(replying(b"HTTP/1.1 403 No\r\ncontent-length: 0\r\n\r\n")) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy)
        assert (await provider.answer(say("direct"))).text == "direct"


def test_no_proxy_exempts_a_domain(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", "localhost,.inside.invalid")
    assert proxy_to(URL("https://models.inside.invalid/v1")) is None
    assert proxy_to(URL(f"https://{REMOTE}/v1")) == URL("http://proxy.invalid:3128")


async def test_a_proxys_refusal_does_not_repeat_its_password(provider, monkeypatch):
    async with listening(replying(b"HTTP/1.1 407 Who\r\ncontent-length: 0\r\n\r\n")) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:secret@{proxy}")
        with pytest.raises(Unavailable, match=r"The proxy refused .*: HTTP 407") as failure:
            await provider.answer(base_url=f"https://{REMOTE}")
    assert "secret" not in failure.value.message


@pytest.mark.parametrize(
    ("variable", "value"), [("ALL_PROXY", "socks5://me:secret@a"), ("SSL_CERT_FILE", "missing.pem")]
)
async def test_an_unusable_variable_is_named(provider, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(StepError, match=f"^{variable} ") as failure:
        await provider.answer(base_url=f"https://{REMOTE}")
    assert "secret" not in failure.value.message


async def test_a_server_that_nobody_vouches_for_gets_no_request(provider, authority):
    async with listening(relay_to(provider), ssl=tls_of(authority, "127.0.0.1")) as address:
        with pytest.raises(Unavailable, match="certificate verify failed"):
            await provider.answer(base_url=at(provider, f"https://{address}"))
    assert provider.server.requests == []


async def test_a_redirect_is_not_followed(provider):
    with pytest.raises(StepError, match=r"HTTP 307\)\. Check base_url"):
        await provider.answer(http_error(307, "", {"location": provider.url}))
    assert len(provider.server.requests) == 1


STREAMING = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n"


@pytest.mark.parametrize("data", [b"SSH-2.0-OpenSSH\r\n\r\n", STREAMING + b"\r\nno size\r\n"])
async def test_a_reply_that_is_not_http_says_so_without_the_urls_query(provider, data):
    async with listening(replying(data)) as address:
        with pytest.raises(Unavailable, match="its reply is not HTTP") as failure:
            await provider.answer(base_url=f"http://{address}/v1?key=secret")
    assert "secret" not in failure.value.message


async def test_a_stream_that_turns_to_garbage_fails_without_a_long_silence(provider, monkeypatch):
    heard = asyncio.Event()
    monkeypatch.setattr(MemoryTurn, "alive", lambda _: heard.set())

    async def reply(reader, writer):
        writer.write(STREAMING + b"\r\n3\r\n:\n\n\r\n")
        await heard.wait()
        await replying(b"no size\r\n")(reader, writer)

    async with listening(reply) as address:
        with pytest.raises(Unavailable, match="its reply is not HTTP"):
            await provider.answer(base_url=f"http://{address}")


@only("openai")
async def test_a_signed_query_a_long_header_and_any_success_status_get_through(provider):
    lines = []

    async def reply(reader, writer):
        lines.append(await reader.readline())
        head = f"HTTP/1.1 201 OK\r\ncontent-type: text/event-stream\r\npolicy: {'x' * 9_000}"
        event = '{"choices": [{"delta": {"content": "yes"}, "finish_reason": "stop"}]}'
        writer.write(f"{head}\r\n\r\ndata: {event}\n\n".encode())
        writer.write_eof()
        await reader.read()

    async with listening(reply) as address:
        answer = await provider.answer(base_url=f"http://{address}/v1?sig=a%2Fb%3A&x=%7Eé")
    assert answer.text == "yes"
    assert lines == [b"POST /v1/chat/completions?sig=a%2Fb%3A&x=%7E%C3%A9 HTTP/1.1\r\n"]


async def test_an_address_in_a_short_form_is_laid_to_base_url(provider):
    with pytest.raises(StepError) as failure:
        await provider.answer(base_url=f"http://127.1:{provider.server.port}")
    assert failure.value.code == "bad_base_url"
