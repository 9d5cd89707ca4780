"""`endpoints.json`: how other commands with the same home find the running servers."""

import json
import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from turnkeeper.embedded.home import explained, read_record, write_private
from turnkeeper.embedded.identity import identify, is_running

FILE = "endpoints.json"


@dataclass(frozen=True)
class Endpoints:
    """Where the servers are. A field is None for one that this home does not run."""

    temporal: str | None
    """host:port"""
    database: str | None = field(repr=False)
    """A URL, with the password."""
    temporal_ui: str | None = None
    temporal_cli: str | None = None
    """The path of the `temporal` program."""
    gateway: str | None = None


def read_endpoints(home: Path) -> Endpoints | None:
    """The home's endpoints, or None if there are none or the process that wrote them is dead."""
    record = read_record(home / FILE)
    if not is_running(record.get("owner")):
        return None
    return Endpoints(**{each.name: record.get(each.name) for each in fields(Endpoints)})


def write_endpoints(home: Path, endpoints: Endpoints) -> None:
    """Publish `endpoints` for as long as this process lives."""
    record = asdict(endpoints) | {"owner": identify(os.getpid())}
    with explained(home):
        write_private(home / FILE, json.dumps(record, indent=2) + "\n")


def remove_endpoints(home: Path) -> None:
    """Withdraw the home's endpoints."""
    with explained(home):
        (home / FILE).unlink(missing_ok=True)
