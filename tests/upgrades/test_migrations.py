"""What a release has stored in Postgres stays whole."""

from pathlib import Path

import pytest

from tests.support.rig import Rig
from tests.support.tenancy import tenancy
from tests.upgrades import tables
from tests.upgrades.releases import RELEASES, migration_digests
from turnkeeper.core.limits import Limits
from turnkeeper.core.wire import Interruption
from turnkeeper.journal import anchors, schema
from turnkeeper.journal.database import open_journal


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.version)
def test_released_migrations_are_never_edited(release):
    released = release.migrations()

    assert {version: migration_digests().get(version) for version in released} == released


async def test_a_journal_of_version_3_migrates_whole_and_its_work_goes_on(
    servers, model, tmp_path, monkeypatch
):
    versions = schema.migrations()
    async with (
        tenancy(servers, "template0") as tenant,
        open_journal(tenant.database, Limits()) as journal,
        Rig(tenant, model, tmp_path) as rig,
    ):
        with monkeypatch.context() as old:
            old.setattr(schema, "migrations", lambda: {n: versions[n] for n in (1, 2, 3)})
            await schema.migrate(journal)
        async with journal.connection() as db:
            await db.execute(Path(__file__).with_name("version_3.sql").read_text("utf-8"))
        columns = await tables.columns(journal)
        before = await tables.contents(journal, columns)
        assert all(before.values())

        assert await schema.migrate(journal) == list(versions)[3:]

        assert await tables.contents(journal, columns) == before
        async with journal.connection() as db:
            assert await anchors.owed_interrupts(db, 2) == [Interruption("a1", "laptop")]
        await rig.start(limits={"sweep_interval": 1})
        assert (await rig.reaches("m2", "answered")).answer == "echo: go on"
        prompt = [text for _, text in model.requests[0].messages]
        assert prompt[0].endswith("你好 🙂")
        assert prompt[1:4] == ["Let me look.", "nothing", "Hello"]
