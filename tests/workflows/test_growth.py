"""No run can use up its signals or its history, and no message can take Steps without end."""

from dataclasses import replace

import pytest

from tests.activities.tools.support import Bench
from tests.support.models import call
from tests.support.rig import Rig
from tests.support.servers import own_temporal
from tests.support.tenancy import AT_ONCE, tenancy
from turnkeeper.embedded.temporal import DYNAMIC_CONFIG

# Temporal's own limits are 10,000 signals and 51,200 events, with a suggestion at 4,096.
SMALL = {
    "history.maximumSignalsPerExecution": 60,
    "limit.historyCount.suggestContinueAsNew": 40,
    "limit.historyCount.error": 200,
}


@pytest.fixture
async def small(servers, model, tmp_path):
    async with (
        own_temporal(tmp_path, DYNAMIC_CONFIG | AT_ONCE | SMALL) as temporal,
        tenancy(replace(servers, temporal=temporal)) as tenant,
        Rig(tenant, model, tmp_path) as rig,
    ):
        yield Bench(rig)


async def test_a_post_repeated_without_end_is_harmless_to_an_approval_and_a_tool(small):
    rig = await small.start()
    small.script("go", [call("guarded"), call("work", {"label": "long", "until": "end"})])
    await rig.send("go")
    await small.approvals()

    for _ in range(200):
        await rig.send("go")
    await rig.command("approve", allow=True)
    small.release("end")

    await rig.reaches("go", "answered", turns=1)
    assert small.results() == ["did ", "did long"] and len(small.noted()) == 2


async def test_input_is_accepted_and_runs_however_many_signals_wait_for_a_worker(small):
    rig = await small.start(workers=False, limits={"sweep_interval": 1})
    for _ in range(70):
        await rig.send("first")
    await rig.send("second")

    await rig.start_workers()

    await rig.reaches("second", "answered")


async def test_a_turn_and_its_child_may_outgrow_a_runs_history(small):
    rig = await small.start(plugins={"subagent": {}})
    small.script("go", *[call("work")] * 20, call("subagent", {"task": "part"}))
    small.script("part", *[call("work")] * 20)

    assert (await rig.ask("go")).answer == "done"
    assert len(set(small.noted(field="id"))) == len(small.noted()) == 40


async def test_children_that_each_ask_for_more_are_ended_by_max_total_steps(rig, model):
    await rig.start(plugins={"subagent": {}}, limits={"max_steps": 2, "max_total_steps": 50})
    model.handler = lambda _: [call("subagent", {"task": "more"}) for _ in range(32)]

    message = await rig.ask("go")

    assert message.state == "failed"
    assert "limit of 50 Steps, with its child Turns" in message.notice.message
    assert len(model.requests) <= 50


async def test_a_tool_is_cut_at_its_turns_time_limit(rig):
    bench = Bench(rig)
    await bench.start(limits={"turn_timeout": 3, "tool_timeout": 600})
    bench.script("go", call("work", {"until": "never"}))

    assert (await rig.ask("go")).notice.code == "time_limit"
    await bench.sees(1, "cancelled")
