"""Work that hit a quota or an outage waits, counts as pending, and resumes by itself."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.models import call, echo, hang, hold, overloaded, quota, rate_limit, say
from tests.support.processes import until
from tests.support.rig import source
from turnkeeper.core.inputs import Source
from turnkeeper.core.wire import Role, Work
from turnkeeper.journal.claims import Claim, claim_step
from turnkeeper.journal.conversation import lock
from turnkeeper.journal.reads import read_health


async def waits_in_the_workflow(tk, *messages):
    return tuple(wait["message"] for wait in (await tk.query())["waiting"]) == messages


async def restart(tk):
    """Lose all that workers and the workflow held."""
    await tk.stop_workers()
    await tk.workflow().terminate()
    await tk.start_workers()


@pytest.mark.parametrize("verb", ["stop", "new"])
async def test_a_command_clears_a_quota_failure_and_leaves_a_later_one_pending(tk, model, verb):
    model.on("first", quota())
    model.on("second", quota())
    failed = await tk.ask("first")
    notice = await tk.event("waiting")
    assert (failed.state, failed.turns[0].error.code) == ("waiting", "usage_limit_exceeded")
    assert await tk.pending() == 1

    await asyncio.gather(*(tk.command(verb, to=f"other{n}") for n in range(24)))
    await tk.command(verb, to=Source("team", "alice"))
    assert await tk.pending() == 1

    await tk.command(verb)
    assert await tk.pending() == 0
    await tk.ask("independent")
    await restart(tk)
    assert await tk.pending() == 0

    await tk.ask("second")
    assert (await tk.pending(), (await tk.status()).pending_count) == (1, 1)
    await until(lambda: waits_in_the_workflow(tk, "second"))
    assert (await tk.message("first")).turns == failed.turns
    assert await tk.event("waiting") == notice
    assert [request.last_user_text for request in model.requests] == [
        "first",
        "independent",
        "second",
    ]


async def test_spent_attempts_stay_pending_until_retry(rig, model):
    await rig.start(limits={"quota_backoff": [0.1, 0.1]})
    for _ in range(3):
        model.on("hello", quota())
    model.on("hello", echo())
    await rig.send("hello")

    spent = await rig.event("waiting", retry_at=None)

    assert "/retry" in spent.text
    assert (len(model.requests), await rig.pending()) == (3, 1)
    await rig.temporal("workflow", "signal", "-w", "turn/api/alice", "--name", "retry")
    message = await rig.reaches("hello", "answered")
    assert [turn.status for turn in message.turns] == ["failed"] * 3 + ["completed"]
    assert await rig.pending() == 0


async def test_pending_needs_no_worker_no_agent_and_no_binding(tk, model):
    model.on("hello", quota())
    await tk.ask("hello", to=Source("gone", "alice"))
    await tk.ask("hello")
    await tk.stop_workers()
    await tk.journal.fetch("DELETE FROM agents")

    health = await read_health(tk.journal)

    assert health.pending_count == 2
    assert {name: each.pending_count for name, each in health.bindings.items()} == {
        "api": 1,
        "gone": 1,
    }
    assert health.oldest_pending_age == health.bindings["gone"].oldest_pending_age > 0
    assert len(model.requests) == 2


async def test_the_message_is_answered_at_the_reset_time_across_a_restart(rig, model):
    await rig.start(limits={"quota_backoff": [3600], "sweep_interval": 1})
    resets_at = int(time.time()) + 7200
    model.on("hello", quota(resets_at))
    model.on("hello", echo())

    waiting = await rig.ask("hello")
    told = datetime.fromtimestamp(resets_at, UTC)
    # The two hours pass, but for a moment.
    due = await rig.journal.value(
        "UPDATE messages SET due_at = now() + interval '3 s' WHERE due_at = $1 RETURNING due_at",
        told,
    )
    await restart(rig)

    assert f"{told:%H:%M:%S} UTC" in waiting.notice.message
    message = await rig.reaches("hello", "answered", turns=2)
    assert message.turns[1].started_at >= due
    assert model.requests[-1].messages == [("user", "hello")]


async def test_a_retry_after_of_three_days_is_a_wait_that_stop_ends(tk, model):
    model.on("hello", rate_limit(3 * 86_400))

    await tk.ask("hello")

    [wait] = (await tk.status()).waiting
    assert abs(wait.retry_at - datetime.now(UTC) - timedelta(days=3)) < timedelta(minutes=2)

    async def only_a_timer_is_left():
        idle = (await tk.query())["gate"] == "idle"
        return idle and not (await tk.workflow().describe()).raw_description.pending_activities

    await until(only_a_timer_is_left)
    await tk.command("stop")
    assert (await tk.pending(), len(model.requests)) == (0, 1)


async def test_an_outage_becomes_a_wait_and_ends_by_itself(rig, model):
    await rig.start(limits={"step_retry_window": 0.4, "quota_backoff": [0.5] * 20})
    model.handler = lambda _: [overloaded()]
    await rig.send("hello")

    notice = await rig.event("waiting")
    model.handler = None

    assert (notice.reason, notice.code) == ("unavailable", "provider_unavailable")
    assert (await rig.reaches("hello", "answered")).answer == "echo: hello"


async def test_a_continuation_admitted_just_before_a_crash_is_not_admitted_again(tk, model):
    model.on("hello", quota())
    model.on("hello", echo())
    await tk.ask("hello")
    await tk.stop_workers()
    await tk.command("retry")
    async with lock(tk.journal, source("alice")) as conversation:
        [wait] = conversation.gate.waiting
    work = Work(source("alice"), wait.ticket)
    assert isinstance(await claim_step(tk.journal, work, None, timedelta(), None), Claim)

    await tk.start_workers()

    await tk.reaches("hello", "answered", turns=2)
    assert len(model.requests) == 2


async def test_a_waiting_message_stays_out_of_prompts_and_rejoins_at_the_tail(tk, model):
    for text in "older", "newer":
        model.on(text, quota())
        model.on(text, echo())
        await tk.ask(text)
    model.on("busy", hold(release := asyncio.Event()), say("done"))
    await tk.send("busy")
    await tk.send("queued")
    await tk.command("retry")
    snapshot = (await tk.message("older")).turns[0].snapshot
    await tk.publish(tk.model_agent() | {"persona": {"text": "Changed."}})

    release.set()

    await tk.reaches("newer", "answered")
    asked = [[text for role, text in r.messages if role == "user"] for r in model.requests[2:]]
    assert asked == [["busy", "queued", "older", "newer"][:n] for n in (1, 2, 3, 4)]
    assert (await tk.message("older")).turns[1].snapshot == snapshot


async def test_a_continuation_yields_to_a_new_message_without_spending_an_attempt(rig, model):
    counter = """
        def apply(ctx, config):
            runs = []

            @ctx.tool()
            async def count() -> int:
                runs.append(1)
                return len(runs)
    """
    await rig.start(plugins=rig.plugin("counter", counter), limits={"quota_backoff": [0.1]})
    model.on("old", quota())
    model.on("old", hold(release := asyncio.Event()), call("count"))
    model.on("old", say("finished"))
    await rig.send("old")
    await model.received("old", count=2)

    await rig.send("fresh")
    release.set()

    old = await rig.reaches("old", "answered")
    assert [turn.status for turn in old.turns] == ["failed", "interrupted", "completed"]
    assert [request.last_user_text for request in model.requests] == ["old", "old", "fresh", "old"]
    assert model.requests[-1].messages[-1] == ("tool", "1")


async def test_only_so_many_wait(rig, model):
    await rig.start(limits={"max_waiting": 2})
    model.handler = lambda _: [quota()]

    states = [(await rig.ask(text)).state for text in "abc"]

    assert states == ["waiting", "waiting", "failed"]
    assert "2 messages wait already" in (await rig.message("c")).notice.message


async def test_retry_runs_a_failed_message_on_the_mended_agent_but_not_after_stop(rig, model):
    broken = {"agent-loop": {}, "openai": {"model": "m", "base_url": model.openai_url + "/typo"}}
    await rig.start(agent=broken)
    await rig.ask("stopped", to="bob")
    await rig.command("stop", to="bob")
    assert (await rig.ask("hello")).state == "failed"
    await rig.publish(rig.model_agent())

    assert (await rig.command("retry")).messages == ["hello"]
    assert (await rig.command("retry", to="bob")).messages == []

    await rig.reaches("hello", "answered", turns=2)
    model.refused.clear()


async def test_a_host_queue_waits_for_its_host_and_holds_up_nobody(tk, model):
    await tk.publish(tk.model_agent(), name="coder", host="laptop")
    await tk.send("on the laptop", agent="coder")

    assert (await tk.ask("elsewhere", to="bob")).state == "answered"
    assert (await tk.message("on the laptop")).turns == []
    await tk.start_workers([Role.PROVIDER], hosts=["laptop"])

    await tk.reaches("on the laptop", "answered", turns=1)


async def test_health_does_not_read_settled_messages(tk, model):
    model.on("open", hang())
    await tk.send("open")
    await model.received("open")
    await tk.journal.fetch(
        """INSERT INTO messages (key, conversation, number, id, digest, session, agent, text,
                                 urgent, state)
           SELECT n, id, n, n, '', 1, 'default', '', false, 'stopped'
           FROM conversations, generate_series(100, 20000) n"""
    )
    await tk.journal.fetch("ANALYZE")

    async with tk.journal.transaction() as db:
        one_connection = type("Journal", (), {"fetch": staticmethod(db.fetch)})
        read = """SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
                  WHERE relname = 'messages'"""
        before = await db.fetchval(read)
        assert (await read_health(one_connection)).pending_count == 1
        assert await db.fetchval(read) - before < 50
