"""Choosing ports on loopback."""

import random
import socket
from collections.abc import Collection

from turnkeeper.programs import ProgramError

LOOPBACK = "127.0.0.1"

# Below the ports that the kernel gives to outgoing connections, so that none of those can take a
# server's port while it restarts.
_QUIET = range(20_000, 32_000)


def choose_port(*preferred: object, besides: Collection[int] = ()) -> int:
    """The first of `preferred` that is a free port, or else any free port."""
    for port in (*preferred, *random.SystemRandom().sample(_QUIET, 200)):
        if isinstance(port, int) and 0 < port < 65_536 and port not in besides and is_free(port):
            return port
    raise ProgramError(f"No port can be opened on {LOOPBACK}. Is the loopback interface up?")


def is_free(port: int) -> bool:
    """Whether a server could listen on `port` now."""
    with socket.socket() as probe:
        # The servers set this option too. Without it, their recently closed connections would make
        # the port look taken.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True
