"""Publications, promotions and rollbacks, none of which silently undoes another."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from tests.support.models import hold, say
from tests.support.processes import until
from tests.support.updates import (
    UPDATABLE,
    causes,
    install,
    promote,
    promotions,
    script,
    standing,
    system_prompt,
)
from turnkeeper.core.errors import NotFound, UnfitSnapshot
from turnkeeper.journal.agents import histories
from turnkeeper.snapshots.build import build_snapshot
from turnkeeper.snapshots.publish import Draft, UpdatesInTheWay, publish, publish_changed
from turnkeeper.snapshots.rollback import roll_back
from turnkeeper.snapshots.store import remove_unused_snapshots


def drafts(rig, persona, **more):
    plugins = rig.model_agent() | UPDATABLE | {"persona": {"text": persona}} | more
    return {"default": Draft(build_snapshot(plugins, rig.folder))}


@pytest.fixture
async def tk(rig):
    return await rig.start(plugins=UPDATABLE | {"persona": {"text": "FIRST"}})


async def test_a_restart_undoes_neither_a_promotion_nor_a_rollback(tk):
    first = await standing(tk)
    promoted = await promote(tk, "OWN")
    assert await publish_changed(tk.journal, drafts(tk, "FIRST")) == []
    assert await standing(tk) == promoted

    await publish_changed(tk.journal, drafts(tk, "SECOND"))
    await roll_back(tk.journal, "default", first[:8])
    assert await publish_changed(tk.journal, drafts(tk, "SECOND")) == []

    assert await standing(tk) == first
    assert await causes(tk) == ["configuration", "promotion", "configuration", "rollback"]


async def test_a_changed_configuration_carries_updates_over_until_they_are_discarded(tk):
    await promote(tk, "OWN")

    for persona in "SECOND", "THIRD":
        [done] = await publish(tk.journal, drafts(tk, persona))
        assert done.kept == ("mood",)
        assert (await system_prompt(tk, persona)).endswith(f"{persona}\n\nOWN")

    [done] = await publish(tk.journal, drafts(tk, "THIRD"), discard_updates=True)
    assert (done.kept, done.discarded) == ((), ("mood",))
    assert (await system_prompt(tk, "plain")).endswith("THIRD")


async def test_updates_that_cannot_be_carried_over_refuse_the_publication(tk):
    promoted = await promote(tk, "OWN", name="persona")
    await tk.journal.fetch("UPDATE snapshots SET content = 'x' WHERE digest = $1", promoted)
    both = drafts(tk, "SECOND") | {"other": drafts(tk, "OTHER")["default"]}

    with pytest.raises(UpdatesInTheWay, match=r"was altered.*--discard-updates"):
        await publish(tk.journal, both)
    assert (await standing(tk), await standing(tk, "other")) == (promoted, None)

    await publish(tk.journal, both, discard_updates=True)
    assert await standing(tk) == both["default"].snapshot.digest


async def test_a_promotion_during_a_publication_is_carried_over_too(tk, model):
    await promote(tk, "EARLY")
    loading, go = tk.folder / "loading", tk.folder / "go"
    slow = f"""
        import pathlib, time

        def apply(ctx, config):
            pathlib.Path({str(loading)!r}).touch()
            while not pathlib.Path({str(go)!r}).exists():
                time.sleep(0.02)
    """
    edited = drafts(tk, "SECOND", **tk.plugin("slow", slow))
    publishing = asyncio.create_task(publish(tk.journal, edited))
    await until(loading.exists)

    await promote(tk, "LATE", name="late")
    go.touch()

    assert (await publishing)[0].kept == ("mood", "late")


async def test_a_publication_refuses_the_candidate_of_a_turn_from_before_it(tk, model):
    script(model, "update", install("OWN"), [hold(release := asyncio.Event()), say("done")])
    await tk.send("update")
    await model.received("update", count=2)

    [done] = await publish(tk.journal, drafts(tk, "SECOND"))
    release.set()

    await tk.reaches("update", "answered")
    assert (await promotions(tk), await standing(tk)) == ([False], done.snapshot)


async def test_each_rollback_goes_further_back(tk):
    first = await standing(tk)
    for persona in "SECOND", "THIRD":
        await publish(tk.journal, drafts(tk, persona))

    await roll_back(tk.journal, "default")
    assert (await system_prompt(tk, "which")).endswith("SECOND")
    assert (await roll_back(tk.journal, "default")).snapshot == first

    for name, to, cause in [
        ("default", None, "no earlier snapshot"),
        ("default", "xyz", "no snapshots that start"),
        ("default", "", "no snapshots that start"),
        ("defualt", None, 'Did you mean "default"'),
    ]:
        with pytest.raises(NotFound, match=cause):
            await roll_back(tk.journal, name, to)


async def test_rollbacks_never_go_in_circles(rig, monkeypatch):
    monkeypatch.setattr("turnkeeper.snapshots.rollback.prove", AsyncMock())
    await rig.start(workers=False)
    first = await standing(rig)
    a, b, _ = [(await publish(rig.journal, drafts(rig, text)))[0].snapshot for text in "ABA"]

    assert [(await roll_back(rig.journal, "default")).snapshot for _ in range(3)] == [b, a, first]

    await roll_back(rig.journal, "default", b)
    assert (await roll_back(rig.journal, "default")).snapshot == a


async def test_a_rollback_to_a_damaged_snapshot_changes_nothing(rig):
    await rig.start(workers=False)
    await rig.journal.fetch("UPDATE snapshots SET content = 'x'")
    [done] = await publish(rig.journal, drafts(rig, "SECOND"))

    with pytest.raises(UnfitSnapshot, match=r"Not rolled back.*was altered"):
        await roll_back(rig.journal, "default")
    assert await standing(rig) == done.snapshot


async def test_a_withdrawn_agent_is_forgotten_after_a_month(rig):
    await rig.start(workers=False)
    await publish(rig.journal, {"old": drafts(rig, "OLD")["default"]})
    await publish(rig.journal, {}, withdraw=["old"])

    for days, known in (29, {"default", "old"}), (31, {"default"}):
        await rig.journal.fetch("UPDATE publications SET at = now() - $1 * interval '1 day'", days)
        await remove_unused_snapshots(rig.journal)
        assert (await histories(rig.journal)).keys() == known
    assert await rig.journal.value("SELECT count(*) FROM snapshots") == 1
