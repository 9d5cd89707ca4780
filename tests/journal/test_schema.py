"""The schema holds the invariants itself, whatever code writes to it."""

import asyncio

import asyncpg
import pytest

from tests.support.models import hang
from tests.support.processes import until
from tests.support.tenancy import tenancy
from turnkeeper.core.errors import ConfigError
from turnkeeper.core.limits import Limits
from turnkeeper.journal.database import open_journal
from turnkeeper.journal.schema import check_schema, migrate, migrations


async def test_the_database_refuses_to_break_an_invariant(tk, model):
    model.on("running", hang())
    await tk.ask("answered")
    await tk.send("running")
    await model.received("running")
    await tk.send("queued")

    for statement in [
        "UPDATE turns SET status = 'interrupted' WHERE status = 'completed'",
        "UPDATE messages SET state = 'running' WHERE id = 'queued'",
        "UPDATE messages SET answer = NULL WHERE id = 'answered'",
        "INSERT INTO turns (id, message, work, ordinal)"
        " SELECT 'second', key, key, 2 FROM messages WHERE id = 'running'",
        "WITH gone AS (DELETE FROM agents) DELETE FROM snapshots",
    ]:
        with pytest.raises(asyncpg.IntegrityConstraintViolationError):
            await tk.journal.fetch(statement)


async def test_simultaneous_migrations_apply_each_version_once(servers):
    async with (
        tenancy(servers, template="template0") as tenant,
        open_journal(tenant.database, Limits()) as journal,
    ):
        with pytest.raises(ConfigError, match="turnkeeper migrate"):
            await check_schema(journal)

        applied = await asyncio.gather(migrate(journal), migrate(journal))

        assert sorted(applied) == [[], list(migrations())]
        await check_schema(journal)


async def test_a_migration_gives_way_to_a_running_fleet_and_then_succeeds(tenant, monkeypatch):
    version = max(migrations()) + 1
    change = "ALTER TABLE steps ADD extra text; ALTER TABLE messages ADD extra text"
    monkeypatch.setattr("turnkeeper.journal.schema.migrations", lambda: {version: change})
    waits = "SELECT true FROM pg_locks WHERE relation = 'messages'::regclass AND NOT granted"

    async with open_journal(tenant.database, Limits()) as journal:
        async with journal.transaction() as worker:
            await worker.execute("SELECT FROM messages")
            migrating = asyncio.create_task(migrate(journal))
            await until(lambda: journal.value(waits))
            await worker.execute("SELECT FROM steps")

        assert await migrating == [version]


async def test_a_newer_schema_is_refused(tenant):
    async with open_journal(tenant.database, Limits()) as journal:
        await journal.fetch("INSERT INTO turnkeeper_migrations VALUES (9999)")

        for attempt in check_schema, migrate:
            with pytest.raises(ConfigError, match=r"version 9999.*Upgrade"):
                await attempt(journal)
