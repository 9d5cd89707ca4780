"""A Turn keeps its snapshot, and a snapshot is kept for as long as something needs it."""

import asyncio
import shutil
from pathlib import Path

from tests.support.models import hang, hold, quota, say
from tests.support.plugins import SHOUT, snapshot_of
from tests.support.processes import until
from tests.support.updates import UPDATABLE, install, script, standing
from turnkeeper.core.wire import Role
from turnkeeper.snapshots.store import HISTORY_LENGTH, remove_unused_snapshots, store_snapshot

EXAMPLES = Path(__file__).parents[2] / "examples"

VERSIONED = """
    from turnkeeper.plugin import MODEL, REACT, Answer, Effects, Request, ToolCall

    def apply(ctx, config):
        @ctx.tool()
        def version() -> str:
            return "{0}"

        async def react(turn):
            if not turn.results:
                await turn.require(MODEL).complete(turn, Request(entries=await turn.transcript()))
                return Effects([ToolCall("version")])
            return Answer("loop {0}, tool " + turn.results[0].text)

        ctx.provide(REACT, react)
"""


async def stored(rig):
    return {row["digest"] for row in await rig.journal.fetch("SELECT digest FROM snapshots")}


async def outdate(rig):
    """Publish so often that all that came before drops out of the history."""
    personas = [{"persona": {"text": str(n)}} for n in range(HISTORY_LENGTH)]
    return {await rig.publish(rig.model_agent() | persona) for persona in personas}


async def test_an_outside_plugin_replaces_the_agent_loop(rig, model):
    planner = {"planner": {"path": str(EXAMPLES / "plan-and-delegate")}}
    await rig.start(agent=planner | {"openai": rig.model_agent()["openai"]})
    model.on("Plan my trip.", say("Find a train\nFind a hotel"))

    answer = (await rig.ask("Plan my trip.")).answer

    assert "Report: echo: Find a train" in answer
    assert "Report: echo: Find a hotel" in answer


async def test_a_turn_ends_on_its_snapshot_through_a_publication_and_a_kill(rig, model):
    provider = {"openai": rig.model_agent()["openai"]}
    await rig.start(agent=rig.plugin("own", VERSIONED.format("one")) | provider, workers=False)
    await rig.start_workers([Role.CONTROL])
    old = await standing(rig)
    script(model, "early", hang(), say("thought"))
    doomed = await rig.spawn("worker", "--roles", "provider")
    await rig.send("early")
    await model.received("early")

    new = await rig.publish(rig.plugin("own", VERSIONED.format("two")) | provider)
    shutil.rmtree(rig.folder / "own")
    rig.config["agents"].clear()
    await rig.kill(doomed)
    await rig.spawn("worker", "--roles", "provider,tools")

    early, late = await rig.reaches("early", "answered", turns=1), await rig.ask("late")
    assert (early.answer, early.turns[0].snapshot) == ("loop one, tool one", old)
    assert (late.answer, late.turns[0].snapshot) == ("loop two, tool two", new)


async def test_a_worker_unloads_a_snapshot_once_no_turn_uses_it(rig, model):
    closed = rig.folder / "closed"
    closing = f"""
        def apply(ctx, config):
            ctx.on_close(lambda: open({str(closed)!r} + config["n"], "w").close())
    """
    entry = rig.plugin("closing", closing)["closing"]
    await rig.start(plugins={"closing": entry | {"n": "1"}}, limits={"sweep_interval": 1})
    model.on("slow", hold(release := asyncio.Event()), say("done"))
    await rig.send("slow", to="bob")
    await model.received("slow")
    for n in "23":
        await rig.publish(rig.model_agent() | {"closing": entry | {"n": n}})
        await rig.ask(n)

    await until(Path(f"{closed}2").exists)
    assert not Path(f"{closed}1").exists()
    release.set()
    await until(Path(f"{closed}1").exists)
    assert not Path(f"{closed}3").exists()


async def test_the_sweep_keeps_only_what_open_work_and_the_history_use(rig, model):
    await rig.start(plugins=UPDATABLE, limits={"sweep_interval": 1, "quota_backoff": []})
    bound = await standing(rig)
    script(model, "update", install("NEW"), quota())
    await rig.ask("update")
    candidate = await rig.journal.value("SELECT candidate FROM messages")
    unused = await rig.publish(rig.model_agent())

    recent = await outdate(rig)

    async def holds(digests):
        return await stored(rig) == digests

    await until(lambda: holds(recent | {bound, candidate}))
    assert unused not in recent
    await rig.command("stop")
    await until(lambda: holds(recent))


async def test_the_sweep_keeps_the_snapshot_that_owes_an_interrupt(rig):
    anchoring = """
        import asyncio
        from turnkeeper.plugin import REACT

        def apply(ctx, config):
            async def react(turn):
                await turn.set_anchor("thread")
                turn.progress("anchored")
                await asyncio.Future()

            ctx.provide(REACT, react)
    """
    await rig.start(agent=rig.plugin("native", anchoring))
    native = await standing(rig)
    await rig.send("work")
    await rig.event("progress")
    await rig.stop_workers()
    await rig.command("stop")

    recent = await outdate(rig)
    await remove_unused_snapshots(rig.journal)

    assert await stored(rig) == recent | {native}


async def test_the_sweep_passes_over_a_snapshot_that_a_turn_is_binding(rig):
    await rig.start(workers=False)
    await rig.send("hello")
    bound, stray = snapshot_of(bound=SHOUT), snapshot_of(stray=SHOUT)
    async with rig.journal.connection() as db:
        await store_snapshot(db, bound)
        await store_snapshot(db, stray)

        async with db.transaction():
            await db.execute("UPDATE messages SET snapshot = $1", bound.digest)
            await remove_unused_snapshots(rig.journal)

    assert await stored(rig) == {bound.digest, await standing(rig)}
