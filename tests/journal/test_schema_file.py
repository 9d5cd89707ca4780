"""`schema.sql` describes the database that the migrations make."""

from importlib.resources import files

import asyncpg
import pytest

SCHEMA = (files("turnkeeper.journal") / "schema.sql").read_text("utf-8")

# Each thing by its name, in Postgres's own words. The order of columns is left out, so that the
# file can group them for its reader.
CATALOGUE = """
    WITH own AS (SELECT * FROM pg_class WHERE relnamespace = current_schema()::regnamespace)
    SELECT 'relation ' || relname, concat_ws(' ', 'of kind', relkind, relpersistence, reloptions)
    FROM own WHERE relkind NOT IN ('i', 'v')
    UNION ALL
    SELECT 'column ' || relname || '.' || attname, concat_ws(' ',
        format_type(atttypid, atttypmod),
        CASE WHEN attnotnull THEN 'NOT NULL' END,
        CASE WHEN attidentity <> '' THEN 'IDENTITY ' || attidentity::text END,
        CASE WHEN attgenerated <> '' THEN 'GENERATED ' ELSE 'DEFAULT ' END
            || pg_get_expr(adbin, adrelid))
    FROM own JOIN pg_attribute ON attrelid = own.oid
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE relkind = 'r' AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT 'constraint ' || relname || '.' || conname, pg_get_constraintdef(c.oid)
    FROM own JOIN pg_constraint c ON conrelid = own.oid WHERE contype <> 'n'
    UNION ALL
    SELECT 'index ' || relname, pg_get_indexdef(oid) FROM own WHERE relkind = 'i'
    UNION ALL
    SELECT 'view ' || relname, pg_get_viewdef(oid) FROM own WHERE relkind = 'v'
    UNION ALL
    SELECT 'trigger ' || relname || '.' || tgname, pg_get_triggerdef(t.oid)
    FROM own JOIN pg_trigger t ON tgrelid = own.oid WHERE NOT tgisinternal
    UNION ALL
    SELECT 'function ' || oid::regprocedure, pg_get_functiondef(oid)
    FROM pg_proc WHERE pronamespace = current_schema()::regnamespace"""


@pytest.fixture
async def differences(tenant):
    """Tells how a database that is made from some SQL differs from a migrated one."""
    db = await asyncpg.connect(tenant.database)
    migrated = dict(await db.fetch(CATALOGUE))

    async def compare(sql):
        await db.execute(f"DROP SCHEMA public CASCADE; CREATE SCHEMA public; {sql}")
        written = dict(await db.fetch(CATALOGUE))
        return [
            f"{name}\n  the migrations: {migrated.get(name, 'missing')}"
            f"\n  schema.sql:     {written.get(name, 'missing')}"
            for name in sorted(migrated.keys() | written.keys())
            if migrated.get(name) != written.get(name)
        ]

    yield compare
    await db.close()


async def test_the_file_makes_what_the_migrations_make(differences):
    if found := await differences(SCHEMA):
        pytest.fail("\n".join(["schema.sql differs from the migrations:", *found]), pytrace=False)


async def test_each_kind_of_difference_is_named(differences):
    changes = {
        "column messages.trace": "ALTER TABLE messages DROP trace",
        "column messages.turns": "ALTER TABLE messages ALTER turns SET DEFAULT 1",
        "column messages.sender": "ALTER TABLE messages ALTER sender SET NOT NULL",
        "column parts.repeats": "ALTER TABLE parts ALTER repeats TYPE bigint",
        "constraint parts.sent_has_id": "ALTER TABLE parts DROP CONSTRAINT sent_has_id",
        "index usage_at": "DROP INDEX usage_at; CREATE INDEX usage_at ON usage (at DESC)",
        "relation extra": "CREATE TABLE extra ()",
        "trigger turns.a_turn_ends_once": "DROP TRIGGER a_turn_ends_once ON turns",
        "function refuse_to_reopen()": "ALTER FUNCTION refuse_to_reopen STABLE",
        "view all_usage": "DROP VIEW all_usage; CREATE VIEW all_usage AS SELECT 1",
    }

    found = await differences(";".join([SCHEMA, *changes.values()]))

    assert [each.splitlines()[0] for each in found] == sorted(changes)
