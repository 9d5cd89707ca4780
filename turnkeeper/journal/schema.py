"""Versioned migrations. A released file is never edited; a change is a new file."""

import asyncio
import time
from importlib.resources import files

import asyncpg

from turnkeeper.core.errors import ConfigError
from turnkeeper.core.text import one_line
from turnkeeper.journal.database import Connection, Journal

_LOCK = 0x7475726E  # "turn"
_PATIENCE = 3600


def migrations() -> dict[int, str]:
    """The SQL of each version, in order."""
    found = (files(__package__) / "migrations").iterdir()
    return dict(sorted((int(file.name[:4]), file.read_text("utf-8")) for file in found))


async def migrate(journal: Journal) -> list[int]:
    """Bring the schema up to date in one transaction, and return the versions applied."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return await _migrate(journal)
        except asyncpg.PostgresError as error:
            in_use = asyncpg.LockNotAvailableError | asyncpg.DeadlockDetectedError
            if not isinstance(error, in_use) or time.monotonic() > deadline:
                cause = one_line(str(error))
                raise ConfigError(f"The schema was left as it was: {cause}") from None
        await asyncio.sleep(1)


async def _migrate(journal: Journal) -> list[int]:
    async with journal.connection() as db, db.transaction():
        await db.execute("SELECT pg_advisory_xact_lock($1)", _LOCK, timeout=_PATIENCE)
        if journal.schema and not await db.fetchval("SELECT current_schema()"):
            await db.execute(f'CREATE SCHEMA "{journal.schema}"')
        await db.execute(
            """CREATE TABLE IF NOT EXISTS turnkeeper_migrations (
                   version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())"""
        )
        current = await _version(db)
        due = {version: sql for version, sql in migrations().items() if version > current}
        if current and due:
            await _hold_the_fleet_back(db)
        for version, sql in due.items():
            await db.execute(sql, timeout=_PATIENCE)
            await db.execute("INSERT INTO turnkeeper_migrations (version) VALUES ($1)", version)
    return list(due)


async def _hold_the_fleet_back(db: Connection) -> None:
    """A running fleet takes its locks in another order than a migration, so they could deadlock."""
    # Give way, and try again, before Postgres would pick a victim, which it does after a second.
    await db.execute("SET LOCAL lock_timeout = '500ms'")
    # Most transactions begin here, so few are left to get in the way.
    await db.execute("LOCK conversations")


async def check_schema(journal: Journal) -> None:
    """Refuse to work on a schema other than the one that this code knows."""
    async with journal.connection() as db:
        if await _version(db) < max(migrations()):
            raise ConfigError('The database schema is missing or old. Run "turnkeeper migrate".')


async def _version(db: Connection) -> int:
    if not await db.fetchval("SELECT to_regclass('turnkeeper_migrations')"):
        return 0
    version: int = await db.fetchval("SELECT coalesce(max(version), 0) FROM turnkeeper_migrations")
    if version > (known := max(migrations())):
        raise ConfigError(
            f"The database has schema version {version}, and this Turnkeeper knows only {known}. "
            "Upgrade Turnkeeper."
        )
    return version
