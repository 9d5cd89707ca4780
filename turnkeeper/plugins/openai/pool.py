"""Connections to a model's server, by way of the environment's proxy and certificates."""

import ipaddress
import os
import ssl
from contextlib import suppress
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi
from yarl import URL

from turnkeeper.plugin import StepError


def open_pool(url: URL) -> aiohttp.ClientSession:
    """aiohttp, since a busy worker spends most of its time on tokens, and it reads them in C."""
    return aiohttp.ClientSession(
        proxy=proxy_to(url),
        # Loading the trusted certificates stalls the event loop, and plain HTTP needs none.
        connector=aiohttp.TCPConnector(limit=0, ssl=_trust() if url.scheme == "https" else True),
        cookie_jar=aiohttp.DummyCookieJar(),
        # No read timeout: Turnkeeper itself ends a Step that stays silent. That covers a chunk
        # with broken framing too, after which aiohttp never wakes its reader.
        timeout=aiohttp.ClientTimeout(total=None, connect=10),
    )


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
