"""Kill or freeze any part, at any point, and nothing is lost or runs twice."""

import asyncio
import signal

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType, ResetReapplyType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import WorkflowExecutionStatus

from tests.support.models import hang, hold, say
from tests.support.processes import until
from tests.support.proxy import Proxy
from tests.support.rig import shown_text, source
from turnkeeper.core.inputs import NewMessage
from turnkeeper.core.wire import Role
from turnkeeper.journal.admission import store_message
from turnkeeper.journal.sweep import with_open_work


async def test_a_worker_killed_in_mid_stream_costs_only_a_reset(rig, model):
    await rig.start(workers=False)
    model.on("hello", say("a false start"), hang())
    model.on("hello", say("the ", "answer"))
    worker = await rig.spawn("worker")
    await rig.send("hello")
    await rig.event("delta")

    await rig.kill(worker)
    await rig.start_workers()

    message = await rig.reaches("hello", "answered", turns=1)
    events = await rig.events()
    assert message.answer == shown_text(events, "hello") == "the answer"
    assert [event.id for event in events] == list(range(1, len(events) + 1))
    assert [event.type for event in events].count("answered") == 1


async def test_a_worker_killed_between_its_commit_and_its_report_is_not_run_again(rig, model):
    await rig.start(workers=False)
    await rig.start_workers([Role.CONTROL])
    model.on("hello", hold(release := asyncio.Event()), say("once"))
    async with Proxy(rig.tenant.temporal) as temporal:
        env = {"TEMPORAL_ADDRESS": temporal.address}
        worker = await rig.spawn("worker", "--roles", "provider", env=env)
        await rig.send("hello")
        await model.received("hello")

        temporal.swallow()
        release.set()
        await rig.reaches("hello", "answered")
        await rig.kill(worker)

    assert (await rig.query())["active"] == "hello"
    await rig.start_workers([Role.PROVIDER])
    assert (await rig.ask("next")).state == "answered"
    assert len(model.requests_for("hello")) == 1
    assert [e.text for e in await rig.events() if e.type == "answered"] == ["once", "echo: next"]


async def test_a_frozen_worker_that_wakes_writes_nothing(rig, model):
    await rig.start(workers=False)
    await rig.start_workers([Role.CONTROL])
    thaw, finish = asyncio.Event(), asyncio.Event()
    model.on("hello", say("stale "), hold(thaw), say("and wrong"))
    model.on("hello", say("fresh "), hold(finish), say("and right"))
    worker = await rig.spawn("worker", "--roles", "provider")
    await rig.send("hello")
    await rig.event("delta")

    worker.send_signal(signal.SIGSTOP)
    await rig.start_workers([Role.PROVIDER])
    await rig.event("delta", text="fresh ")
    thaw.set()
    worker.send_signal(signal.SIGCONT)
    worker.terminate()  # it finishes what it can first
    await worker.wait()
    finish.set()

    message = await rig.reaches("hello", "answered", turns=1)
    events = await rig.events()
    assert message.answer == shown_text(events, "hello") == "fresh and right"
    assert not any("wrong" in (event.text or "") for event in events)


async def test_a_worker_that_shuts_down_hands_its_step_on_at_no_cost(rig, model):
    await rig.start(limits={"max_crashes": 1})
    model.on("hello", say("first"), hang())
    model.on("hello", say("second"))
    await rig.send("hello")
    await rig.event("delta")

    await rig.stop_workers()
    await rig.start_workers()

    assert (await rig.reaches("hello", "answered", turns=1)).answer == "second"


async def test_a_turn_that_kills_its_worker_fails_and_others_go_on(rig):
    deadly = """
        import os, signal
        from turnkeeper.plugin import REACT, Answer

        def apply(ctx, config):
            async def react(turn):
                if turn.text == "poison":
                    os.kill(os.getpid(), signal.SIGKILL)
                return Answer("fine")

            ctx.provide(REACT, react)
    """
    await rig.start(agent=rig.plugin("deadly", deadly), limits={"max_crashes": 2}, workers=False)
    await rig.start_workers([Role.CONTROL])
    await rig.send("poison")
    await rig.send("next")

    for _ in range(2):
        assert await (await rig.spawn("worker", "--roles", "provider")).wait() == -signal.SIGKILL
    await rig.spawn("worker", "--roles", "provider")

    await rig.reaches("next", "answered")
    poison = await rig.message("poison")
    assert (poison.state, poison.turns[0].error.code) == ("failed", "worker_crashed")
    assert "A worker died 2 times" in poison.notice.message


@pytest.mark.parametrize("completed_by", ["the sweep", "a repeat", "the next message"])
async def test_a_message_stored_and_never_signalled_runs_once(rig, model, completed_by):
    await rig.start(limits={"sweep_interval": 1 if completed_by == "the sweep" else 3600})
    await rig.ask("first")

    await store_message(rig.journal, source("alice"), NewMessage("lost", "lost"))
    if completed_by != "the sweep":
        await rig.send("lost" if completed_by == "a repeat" else "next")

    await rig.reaches("lost", "answered")
    await rig.ask("last")
    assert [request.last_user_text for request in model.requests[:2]] == ["first", "lost"]
    assert len(model.requests_for("lost")) == 1


async def test_a_worker_that_starts_resumes_at_once_what_temporal_has_just_lost(rig):
    await rig.start(limits={"sweep_interval": 3600}, workers=False)
    await rig.send("fresh")
    await rig.workflow().terminate()

    await rig.start_workers()

    await rig.reaches("fresh", "answered")


async def test_the_sweep_passes_over_a_conversation_with_fresh_input(rig):
    await rig.start(limits={"sweep_interval": 3600}, workers=False)
    await rig.send("fresh", to="alice")
    await rig.send("old", to="bob")
    await rig.journal.fetch(
        "UPDATE conversations SET last_input_at = now() - interval '16 s' WHERE name = 'bob'"
    )

    assert [each.source.name for each in await with_open_work(rig.journal)] == ["bob"]


async def test_a_terminated_workflow_loses_nothing(rig, model):
    await rig.start(limits={"sweep_interval": 1})
    model.on("running", say("half"), hold(released := asyncio.Event()), say(" and whole"))
    await rig.send("running")
    await rig.event("delta")
    await rig.send("queued")

    await rig.workflow().terminate()
    released.set()

    await rig.reaches("queued", "answered")
    assert (await rig.reaches("running", "answered", turns=1)).answer == "half and whole"
    assert len(model.requests_for("running")) == 1


async def test_a_workflow_reset_to_an_old_run_loses_and_repeats_nothing(rig, model):
    await rig.start(limits={"sweep_interval": 1})
    await rig.ask("one")
    await rig.ask("two")
    model.on("three", hold(released := asyncio.Event()), say("done"))
    await rig.send("three")
    await model.received("three")
    old = (await rig.histories())[1]
    task = next(
        e for e in old.events if e.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
    )
    run_id = old.events[0].workflow_execution_started_event_attributes.original_execution_run_id

    await rig.client.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=rig.tenant.namespace,
            workflow_execution=WorkflowExecution(workflow_id="turn/api/alice", run_id=run_id),
            workflow_task_finish_event_id=task.event_id,
            reset_reapply_type=ResetReapplyType.RESET_REAPPLY_TYPE_NONE,
            request_id="reset",
        )
    )
    released.set()

    assert (await rig.reaches("three", "answered", turns=1)).answer == "done"
    assert [len(model.requests_for(text)) for text in ("one", "two", "three")] == [1, 1, 1]


async def test_a_turn_outlives_the_loss_of_every_database_connection(tk, model):
    model.on("hello", say("one "), hold(release := asyncio.Event()), say("two"))
    await tk.send("hello")
    await tk.event("delta")

    await tk.journal.fetch(
        """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
           WHERE datname = current_database() AND pid <> pg_backend_pid()"""
    )
    release.set()

    assert (await tk.reaches("hello", "answered", turns=1)).answer == "one two"
    assert shown_text(await tk.events(), "hello") == "one two"


async def test_a_quiet_run_completes_and_the_conversation_goes_on(rig, model):
    await rig.start(limits={"sweep_interval": 1, "quiet_period": 0.5})
    await rig.ask("one")

    async def completed():
        return (await rig.workflow().describe()).status is WorkflowExecutionStatus.COMPLETED

    await until(completed)
    await rig.ask("two")
    assert len(model.requests[-1].messages) == 3
