"""What one conversation learns of a quota, all know, on any worker."""

import asyncio
import time

import pytest

from tests.support.models import ModelServer, echo, hold, overloaded, quota, say
from tests.support.processes import until

NEVER = {"quota_backoff": [3600]}


def spend(model):
    model.handler = lambda _: [quota()]


def refill(model):
    model.handler = None


async def count(rig, state):
    return await rig.journal.value("SELECT count(*) FROM messages WHERE state = $1", state)


async def all_are(rig, state, total):
    async def reached():
        return await count(rig, state) == total

    await until(reached, timeout=150)


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_200_conversations_on_a_spent_quota_share_probes_and_all_resume(rig, model):
    await rig.start(limits={"quota_backoff": [10] * 100}, workers=False)
    for _ in range(2):
        await rig.spawn("worker")
    spend(model)
    senders = asyncio.Semaphore(20)

    async def send(n):
        async with senders:
            await rig.send("hello", to=f"c{n}")

    await asyncio.gather(*map(send, range(200)))
    began = (await model.received()).arrived_at
    await until(lambda: model.requests[-1].arrived_at > began + 40, timeout=150)

    assert sum(request.arrived_at <= began + 40 for request in model.requests) <= 50
    assert await count(rig, "failed") == 0
    refill(model)
    await all_are(rig, "answered", 200)


async def test_messages_that_come_together_take_the_verdict_of_one_probe(rig, model):
    await rig.start(limits=NEVER)
    spend(model)
    await rig.ask("first")

    await asyncio.gather(*(rig.ask("hi", to=f"c{n}") for n in range(10)))

    times = [request.arrived_at for request in model.requests]
    assert len(times) <= 2 + (times[-1] - times[0]) / 2
    assert await count(rig, "waiting") == await rig.pending() == 11
    for n in range(10):
        assert "exceeded your current quota" in (await rig.message("hi", to=f"c{n}")).notice.message
    due = await rig.journal.value("SELECT count(DISTINCT due_at) FROM messages")
    assert due == 11


async def test_a_sender_who_has_just_paid_is_answered_and_wakes_the_others_oldest_first(rig, model):
    await rig.start(limits=NEVER)
    spend(model)
    names = ["ann", "bob", "cat"]
    for name in names:
        await rig.ask(name, to=name)
    refill(model)

    assert (await rig.ask("paid")).answer == "echo: paid"

    woken = []
    for name in names:
        await rig.reaches(name, "answered", to=name, turns=2)
        woken.append((await rig.event("waiting", to=name, code="model_back")).retry_at)
    assert woken == sorted(set(woken))


@pytest.mark.parametrize("failure", [quota(), overloaded()], ids=["quota", "outage"])
async def test_a_success_wakes_a_message_whose_attempts_are_spent(rig, model, failure):
    await rig.start(limits={"quota_backoff": [], "step_retry_window": 0})
    model.handler = lambda _: [failure]
    await rig.ask("old")
    assert (await rig.status()).waiting[0].retry_at is None
    refill(model)

    await rig.ask("new", to="bob")

    assert (await rig.reaches("old", "answered")).answer == "echo: old"


async def test_the_verdict_comes_with_a_probes_first_output_and_not_its_last(rig, model):
    await rig.start(limits=NEVER)
    spend(model)
    await rig.ask("old")
    refill(model)
    model.on("long", say("So"), hold(released := asyncio.Event()))

    await rig.send("long", to="bob")

    await rig.reaches("old", "answered")
    released.set()


async def test_a_request_that_alone_is_refused_gets_three_early_attempts(rig, model):
    await rig.start(limits=NEVER | {"sweep_interval": 1})
    model.on("huge", quota())
    await rig.ask("huge")

    for n in range(1, 4):
        assert (await rig.ask(f"small {n}", to="bob")).state == "answered"
        await rig.reaches("huge", "waiting", turns=1 + n)
    model.on("witness", quota())
    model.on("witness", echo())
    await rig.ask("witness", to="cat")
    await rig.ask("small 4", to="bob")
    await rig.reaches("witness", "answered", to="cat")

    assert len(model.requests_for("huge")) == 4
    assert (await rig.status()).waiting[0].retry_at.timestamp() > time.time() + 3000


async def test_a_stopped_message_is_not_woken(rig, model):
    await rig.start(limits=NEVER)
    spend(model)
    await rig.ask("dropped")
    await rig.ask("kept", to="bob")
    await rig.command("stop")
    refill(model)

    await rig.ask("paid", to="cat")

    await rig.reaches("kept", "answered", to="bob")
    assert (await rig.message("dropped")).state == "stopped"
    assert len(model.requests_for("dropped")) == 1


async def test_one_models_success_says_nothing_of_another(rig, model):
    await rig.start(limits=NEVER)
    async with ModelServer() as other:
        plugins = {"agent-loop": {}, "openai": {"model": "m", "base_url": other.openai_url}}
        await rig.publish(plugins, name="other")
        spend(model)
        await rig.ask("waits")
        other.on("witness", quota())
        other.on("witness", echo())
        await rig.ask("witness", to="cat", agent="other")

        await rig.ask("hi", to="bob", agent="other")

        await rig.reaches("witness", "answered", to="cat")
        assert len((await rig.message("waits")).turns) == 1
