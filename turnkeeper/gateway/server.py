"""Runs the API under uvicorn, as a guest in the caller's event loop."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from turnkeeper.core.errors import ConfigError
from turnkeeper.core.text import one_line
from turnkeeper.engine import Engine
from turnkeeper.gateway.app import create_app
from turnkeeper.gateway.cutoff import Cutoff
from turnkeeper.gateway.inbound import Inbound

_GRACE = 2.0
# Longer than clients and load balancers keep an idle connection, so that they close it first.
_KEEP_ALIVE = 75
_BIND_FAULTS: dict[int | None, str] = {
    errno.EADDRINUSE: "the port is in use. End the program that holds it, or choose another port",
    errno.EADDRNOTAVAIL: "this machine has no such address. Choose another host",
    errno.EACCES: "permission is denied. Choose a port above 1023",
}


def bind(host: str, port: int) -> socket.socket:
    """A listening socket. Take it first, so that a busy port shows before anything else starts."""
    refusal = f"Turnkeeper cannot listen on {one_line(host, 80)}:{port}"
    if not 0 <= port <= 65_535:
        raise ConfigError(f"{refusal}: a port is a number from 0 to 65535.")
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
    except (OSError, ValueError):
        raise ConfigError(f"{refusal}: the host is neither an address nor a known name.") from None
    # IPv4 first, which is where most clients look for "localhost".
    family, kind, protocol, _, address = min(found, key=lambda each: each[0])
    sock = None
    try:
        # asyncio turns Nagle's delay off only on sockets that name their protocol.
        sock = socket.socket(family, kind, protocol)
        # Otherwise the connections of a killed gateway would hold the port for a minute.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(address)
        sock.listen(socket.SOMAXCONN)
    except OSError as error:
        if sock:
            sock.close()
        raise ConfigError(f"{refusal}: {_BIND_FAULTS.get(error.errno, error.strerror)}.") from None
    return sock


@asynccontextmanager
async def serve_gateway(
    engine: Engine,
    *,
    token: str,
    sock: socket.socket | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    inbound: Mapping[str, Inbound] | None = None,
    cors_origins: Sequence[str] = (),
    temporal_ui: str | None = None,
    disks: Mapping[str, Path] | None = None,
) -> AsyncIterator[str]:
    """Serve on `sock`, or else on `host` and `port`, and yield the URL. Leaving closes it."""
    with sock or bind(host, port) as listener:
        closing = Cutoff()
        app = create_app(engine, token, closing, inbound or {}, cors_origins, temporal_ui, disks)
        async with serve_app(app, listener, closing) as url:
            yield url


@asynccontextmanager
async def serve_app(app: ASGIApp, listener: socket.socket, closing: Cutoff) -> AsyncIterator[str]:
    server = _Server(app, closing)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.wait([serving, server.ready], return_when=asyncio.FIRST_COMPLETED)
        if serving.done():
            serving.result()
        yield _url(listener)
    finally:
        server.should_exit = True
        await serving


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    """At shutdown, streams and long polls end at once, and other requests after a short grace."""

    def __init__(self, app: ASGIApp, closing: Cutoff) -> None:
        self.ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._closing, self._overdue = closing, Cutoff()
        self._app = app
        config = uvicorn.Config(
            self._respond,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE,
        )
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to the program that we run in."""
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self.ready.set_result(None)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._closing.reach()
        deadline = asyncio.get_running_loop().call_later(_GRACE, self._hang_up)
        try:
            await super().shutdown(sockets)
        finally:
            deadline.cancel()

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._overdue.guard():
            await self._app(scope, receive, send)

    def _hang_up(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        self._overdue.reach()
