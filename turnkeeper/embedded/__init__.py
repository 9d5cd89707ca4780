"""A Temporal server and a Postgres server that live in a home, for as long as one process does."""

from turnkeeper.embedded.home import HomeInUse
from turnkeeper.embedded.servers import Servers, embedded_servers

__all__ = ["HomeInUse", "Servers", "embedded_servers"]
