"""Steps, reads and interrupts go to the agent's own machine, and wait while it sleeps."""

import asyncio

from tests.support.codex_model import hang, hold, say
from tests.support.processes import until
from turnkeeper.core.wire import Role, task_queue


async def waits_for_laptop(workflow, role):
    """Wait until an activity lies untaken on that role's queue of the laptop."""

    async def lies_there():
        description = (await workflow.describe()).raw_description
        return any(
            each.activity_options.task_queue.name == task_queue("turnkeeper-", role, "laptop")
            and not each.HasField("last_started_time")
            for each in description.pending_activities
        )

    await until(lies_there)


async def test_native_work_waits_for_its_host(start, agent, rig, llm, codex, wire):
    async def wake_laptop():
        await rig.start_workers([Role.PROVIDER, Role.READBACK], hosts=["laptop"])

    await start()  # The shared workers could reach this Codex, and must not.
    await rig.publish(agent(), host="laptop")
    llm.on("old", hold(finish := asyncio.Event()), say("Old answer."))
    llm.on("long", hang())

    await rig.send("old")
    await waits_for_laptop(rig.workflow(), Role.PROVIDER)
    assert (wire.requests, await rig.pending()) == ([], 1)
    await wake_laptop()
    await llm.received("old")

    wire.cut()
    await rig.reaches("old", "waiting")
    await rig.stop_workers(last=1)
    wire.mend()
    finish.set()
    await codex.shows(wire.thread, "completed")
    await rig.command("adopt")
    await waits_for_laptop(rig.workflow(), Role.READBACK)
    assert wire.reads == 0
    await wake_laptop()
    assert (await rig.reaches("old", "answered")).adopted

    await rig.send("long")
    await llm.received("long")
    await rig.stop_workers(last=1)
    await rig.command("stop")
    assert await rig.pending() == 0
    assert await codex.turns(wire.thread) == ["completed", "inProgress"]
    await wake_laptop()
    await codex.shows(wire.thread, "completed", "interrupted")
