"""Where the gateway is, and the token for it: as given, or those of a local `turnkeeper up`."""

import ipaddress
import re
from contextlib import suppress
from dataclasses import dataclass, field

import httpx

from turnkeeper.client.errors import Unreachable
from turnkeeper.config.environment import Settings, load_settings
from turnkeeper.core.errors import ConfigError
from turnkeeper.embedded.endpoints import read_endpoints


@dataclass(frozen=True)
class Address:
    url: str
    token: str = field(repr=False)

    @property
    def is_local(self) -> bool:
        host = httpx.URL(self.url).host
        with suppress(ValueError):
            ip = ipaddress.ip_address(host)
            return ip.is_loopback or ip.is_unspecified
        return host == "localhost"


def locate(url: str | None, token: str | None) -> Address:
    """Fill in what was not given. The home's own token goes only to the home's own gateway."""
    if url is not None and token is not None:
        return Address(_checked_url(url), _checked_token(token))
    settings = load_settings()
    endpoints = read_endpoints(settings.home)
    local = endpoints.gateway if endpoints else None
    if (url := local if url is None else _checked_url(url)) is None:
        raise Unreachable(
            f"No gateway runs for {settings.home}. Start `turnkeeper up`, or give the client a URL."
        )
    if token is None and settings.token:
        token = settings.token.get_secret_value()
    if token is None and url == local:
        token = _kept_token(settings)
    if token is None:
        raise ConfigError(f"There is no token for {url}. Pass `token`, or set TURNKEEPER_TOKEN.")
    return Address(url, _checked_token(token))


def _kept_token(settings: Settings) -> str | None:
    with suppress(OSError, ValueError):
        return (settings.home / "token").read_text()
    return None


def _checked_url(text: str) -> str:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text)
        is_plain = not (url.userinfo or "?" in text or "#" in text)
        if url.scheme in ("http", "https") and url.host and is_plain and (url.port or 0) < 2**16:
            return text.rstrip("/")
    raise ConfigError(
        "The gateway's URL must look like http://HOST:PORT, with no password and no query."
    )


def _checked_token(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", token := text.strip()):
        raise ConfigError("The token must be printable ASCII with no spaces, and not empty.")
    return token
