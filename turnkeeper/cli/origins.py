"""Which file each agent belongs to. Only `publish` and `up` take over another file's agent."""

import os
from collections.abc import Collection
from pathlib import Path

from turnkeeper.cli.output import tell
from turnkeeper.journal.agents import origins, set_origin
from turnkeeper.journal.database import Journal


async def take_over(journal: Journal, names: Collection[str], file: Path) -> None:
    """Record that these agents, which were just published, belong to `file`."""
    before = await origins(journal)
    await set_origin(journal, names, file)
    for name in names:
        if before.get(name) not in (None, file):
            tell(f'The agent "{name}" was published from {before[name]}. {file} has taken it over.')


async def held_by_others(journal: Journal, file: Path, *, own_database: bool) -> dict[str, str]:
    """The agents that `chat` must leave as they are, each with where it came from.

    On servers that `chat` has started for itself, an agent is free if its file is gone or was never
    recorded. Anywhere else it may be serving somebody, from a file on another machine.
    """
    return {
        name: str(origin or "another configuration")
        for name, origin in (await origins(journal)).items()
        if origin != file and (not own_database or (origin and os.path.exists(origin)))  # noqa: PTH110
    }
