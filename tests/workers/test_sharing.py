"""No sender and no binding can take the fleet for itself."""

import asyncio

import pytest

from tests.gateway.support import gateway, post
from tests.support.models import http_error
from tests.support.processes import until
from turnkeeper.core.errors import RateLimited
from turnkeeper.core.inputs import Source
from turnkeeper.core.wire import Role
from turnkeeper.journal.allowance import spend
from turnkeeper.journal.conversation import lock
from turnkeeper.journal.feed import read_events


async def test_a_senders_limit_spans_conversations_and_spares_everything_else(rig):
    tk = await rig.start(workers=False, limits={"max_per_sender": 3, "sender_window": 3600})
    sends = [tk.send("hello", sender="eve", to=f"c{n}") for n in range(8)]
    outcomes = await asyncio.gather(*sends, return_exceptions=True)

    refused = [outcome for outcome in outcomes if isinstance(outcome, RateLimited)]
    assert len(refused) == 5 and all(1100 < error.retry_after <= 1200 for error in refused)
    assert await tk.pending() == 3

    accepted = next(n for n, outcome in enumerate(outcomes) if outcome not in refused)
    await tk.send("hello", sender="eve", to=f"c{accepted}")  # a repeat
    await tk.send("hello", sender="bob")
    await tk.send("hello", sender="eve", to=Source("other", "c0"))
    await tk.command("stop", to=f"c{accepted}")
    async with gateway(tk) as api:
        response = await post(api, "more", sender="eve")
        assert response.status_code == 429 and int(response.headers["retry-after"]) > 1100
        anonymous = [(await post(api, f"m{n}")).status_code for n in range(4)]
        assert anonymous == [202, 202, 202, 429]


async def test_a_refused_message_can_be_sent_again_under_its_id(rig):
    tk = await rig.start(workers=False, limits={"max_per_sender": 1, "sender_window": 3600})
    await tk.send("first")
    with pytest.raises(RateLimited, match="The limit is 1 messages in 3600 seconds"):
        await tk.send("second")

    await tk.journal.fetch("UPDATE senders SET rested_at = rested_at - interval '1 hour'")
    assert (await tk.send("second")).state == "queued"


async def test_the_last_of_a_burst_is_taken_although_another_overtook_it(rig):
    tk = await rig.start(workers=False, limits={"max_per_sender": 2, "sender_window": 3600})
    async with lock(tk.journal, Source("api", "slow")) as overtaken:
        await tk.send("quick", sender="eve")
        await spend(overtaken, "eve")

    with pytest.raises(RateLimited):
        await tk.send("one too many", sender="eve")


async def test_one_bindings_backlog_does_not_starve_another(rig, model):
    tk = await rig.start(workers=False)
    await tk.start_workers([Role.CONTROL])

    async def waits_for_a_slot(text, to):
        await tk.send(text, to=to)

        async def scheduled():
            return (await tk.workflow(to).describe()).raw_description.pending_activities

        await until(scheduled)

    # A run that has continued as new must have kept its key.
    await tk.send("warm", to=Source("quiet", "c"))
    await tk.start_workers([Role.PROVIDER])
    await tk.reaches("warm", "answered", to=Source("quiet", "c"))
    await tk.stop_workers(last=1)

    await asyncio.gather(*(waits_for_a_slot(f"flood {n}", f"c{n}") for n in range(16)))
    await waits_for_a_slot("quiet", Source("quiet", "c"))
    await tk.start_workers([Role.PROVIDER], slots=1)

    await model.received("quiet")
    assert [request.last_user_text for request in model.requests].index("quiet") < 8


async def test_a_subscriber_is_given_little_at_a_time_and_misses_nothing(rig):
    tk = await rig.start(workers=False)
    for n in range(6):
        await tk.send("x" * 200_000, id=f"m{n}")

    assert len(await read_events(tk.journal, Source("api", "alice"), 0)) == 2
    assert [event.message for event in await tk.events()] == [f"m{n}" for n in range(6)]


async def test_a_confined_retry_finds_its_own_message_and_spends_allowance(rig, model):
    tk = await rig.start(limits={"max_per_sender": 2, "sender_window": 3600})
    model.handler = lambda _: [http_error(400, "no")]
    for sender in "ann", "ben":
        await tk.ask(sender, sender=sender)

    assert (await tk.command("retry", only_sender="ann")).messages == ["ann"]
    await tk.reaches("ann", "failed", turns=2)
    with pytest.raises(RateLimited):
        await tk.command("retry", only_sender="ann")
