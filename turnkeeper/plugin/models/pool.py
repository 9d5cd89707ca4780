"""Connections to a model's server, by way of the environment's proxy and certificates."""

import asyncio
import ipaddress
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi
from aiohttp.http import HttpProcessingError
from yarl import URL

from turnkeeper.plugin import StepError


def open_pool(url: URL) -> aiohttp.ClientSession:
    """aiohttp, since a busy worker spends most of its time on tokens, and it reads them in C."""
    return aiohttp.ClientSession(
        proxy=proxy_to(url),
        connector=aiohttp.TCPConnector(
            limit=0,
            # Loading the trusted certificates stalls the event loop, and plain HTTP needs none.
            ssl=_trust() if url.scheme == "https" else True,
            keepalive_timeout=4,  # many servers hang up after 5 idle seconds
        ),
        max_field_size=2**16,
        cookie_jar=aiohttp.DummyCookieJar(),
        # No read timeout: Turnkeeper itself ends a Step that stays silent.
        timeout=aiohttp.ClientTimeout(total=None, connect=10),
    )


@contextmanager
def noticing_closure(response: aiohttp.ClientResponse) -> Iterator[None]:
    """At a chunk with broken framing, aiohttp closes the connection and never tells its reader."""
    loop, body = asyncio.get_running_loop(), response.content
    transport = response.connection and response.connection.transport
    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        if transport and not transport.is_closing():
            timer = loop.call_later(1, look)
        elif not body.is_eof():
            body.set_exception(HttpProcessingError())

    timer = loop.call_later(1, look)
    try:
        yield
    finally:
        timer.cancel()


def proxy_to(url: URL) -> URL | None:
    """aiohttp's own `trust_env` would look for every request, and send what `.netrc` holds."""
    host = url.host or ""
    if _is_local(host) or proxy_bypass(f"{host}:{url.port}"):
        return None
    proxies = getproxies()
    name = url.scheme if url.scheme in proxies else "all"
    if not (address := proxies.get(name)):
        return None
    with suppress(ValueError):
        proxy = URL(address if "://" in address else f"http://{address}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    raise StepError(f"{name.upper()}_PROXY must be a URL that starts with http:// or https://.")


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host == "localhost" or host.endswith(".localhost")


def _trust() -> ssl.SSLContext:
    if file := os.environ.get("SSL_CERT_FILE"):
        try:
            return ssl.create_default_context(cafile=file)
        except OSError as error:
            raise StepError(f"SSL_CERT_FILE cannot be used: {error.strerror}.") from None
    if folder := os.environ.get("SSL_CERT_DIR"):
        return ssl.create_default_context(capath=folder)
    return ssl.create_default_context(cafile=certifi.where())
