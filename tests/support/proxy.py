"""A loopback TCP proxy, for cutting one process off from one server."""

import asyncio
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil


@dataclass(eq=False)
class Partition:
    pid: int
    held: int = 0
    """How many packets and attempts to connect have met it."""

    def ports(self):
        with suppress(psutil.NoSuchProcess):
            return {each.laddr.port for each in psutil.Process(self.pid).net_connections("tcp4")}
        return set()


class Proxy:
    def __init__(self, target):
        self._host, _, self._port = target.rpartition(":")
        self._swallowing = False
        self._links = set()
        self._partitions = set()

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(
            lambda: _Link(self).near, "127.0.0.1", 0, backlog=1024
        )
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for link in list(self._links):
            link.abort()

    def swallow(self):
        """From now on, take bytes and pass none on."""
        self._swallowing = True

    @contextmanager
    def partition(self, pid):
        """While the block runs, nothing passes between this process and the server.

        Neither end is told. Afterwards all that was sent arrives, hang-ups too, as TCP would send
        it again. A connection that was both begun and given up meanwhile never reaches the server.
        """
        partition = Partition(pid)
        ports = partition.ports()
        for link in self._links:
            if link.port in ports:
                link.partition = partition
        self._partitions.add(partition)
        try:
            yield partition
        finally:
            self._partitions.remove(partition)
            for link in [link for link in self._links if link.partition is partition]:
                link.partition = None
                link.pass_on()


class _End(asyncio.Protocol):
    """A protocol and not a stream, since all of a fleet's traffic may pass through here."""

    def __init__(self, link):
        self._link = link
        self.transport, self.received, self.hung_up = None, [], False

    def connection_made(self, transport):
        self.transport = transport
        self._link.connected(self)

    def data_received(self, data):
        self.received.append(data)
        self._link.pass_on()

    def connection_lost(self, error):
        self.hung_up = True
        self._link.pass_on()


class _Link:
    """One client's connection, and the one to the server that stands for it."""

    def __init__(self, proxy):
        self._proxy = proxy
        self.near, self._far = _End(self), _End(self)
        self.port = self.partition = self._dialling = None

    def connected(self, end):
        if end is self.near:
            _, self.port = end.transport.get_extra_info("peername") or (None, None)
            cuts = (each for each in self._proxy._partitions if self.port in each.ports())
            self.partition = next(cuts, None)
            self._proxy._links.add(self)
        self.pass_on()

    def pass_on(self):
        if self.partition:
            self.partition.held += 1
        elif self._far.transport:
            for source, sink in (self.near, self._far), (self._far, self.near):
                if source.received and not (self._proxy._swallowing or sink.transport.is_closing()):
                    sink.transport.write(b"".join(source.received))
                source.received.clear()
                if source.hung_up:
                    sink.transport.close()
            if self.near.hung_up and self._far.hung_up:
                self._proxy._links.discard(self)
        elif not self._dialling:
            if self.near.hung_up:
                self.abort()
            else:
                self._dialling = asyncio.create_task(self._dial())

    def abort(self):
        self._proxy._links.discard(self)
        if self._dialling:
            self._dialling.cancel()
        for end in self.near, self._far:
            if end.transport:
                end.transport.abort()

    async def _dial(self):
        loop, proxy = asyncio.get_running_loop(), self._proxy
        try:
            await loop.create_connection(lambda: self._far, proxy._host, int(proxy._port))
        except OSError:
            self.abort()
