"""A Temporal server and a Postgres server that live in a home, for as long as one process does."""

from turnkeeper.workers.embedded.home import HomeInUse
from turnkeeper.workers.embedded.servers import Servers, embedded_servers

__all__ = ["HomeInUse", "Servers", "embedded_servers"]
