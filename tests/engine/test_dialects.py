"""A model gets its reasoning back from the journal, whatever happens between its Steps."""

from itertools import pairwise

import pytest

from tests.support.makers import WANT_REASONING_BACK, is_summary, rounds_done, serve
from tests.support.models import call, finish, hang, quota, say, think
from turnkeeper.core.wire import Role

__all__ = ["serve"]

WORK = """
    from pathlib import Path

    def apply(ctx, config):
        @ctx.tool()
        async def work(round: int) -> str:
            with Path(config["log"]).open("a") as log:
                log.write(str(round))
            return f"did {round} ".ljust(config["size"], "x")
"""

each_maker = pytest.mark.parametrize("name", WANT_REASONING_BACK)


async def start(rig, agent, *, size=0, **options):
    work = rig.plugin("work", WORK)
    work["work"] |= {"log": str(rig.folder / "rounds"), "size": size}
    await rig.start(agent=agent | work, **options)


async def completes(rig, text="3 rounds", *, rounds="123", **expected):
    assert (await rig.reaches(text, "answered", **expected)).answer == "All done."
    assert (rig.folder / "rounds").read_text() == rounds


def once_after_two_rounds(maker, *actions):
    def handler(request):
        if rounds_done(request) < 2:
            return maker.works(request)
        maker.handler = maker.works
        return actions

    maker.handler = handler


@each_maker
async def test_a_turn_completes_with_its_worker_killed_between_steps(rig, serve, name):
    maker = await serve(name)
    once_after_two_rounds(maker, hang())
    await start(rig, maker.agent(), workers=False)
    await rig.start_workers([Role.CONTROL, Role.TOOLS])
    worker = await rig.spawn("worker", "--roles", "provider")
    await rig.send("3 rounds")
    cut_off = await maker.received(count=3)
    issued = maker.reasoning()

    await rig.kill(worker)
    await rig.start_workers([Role.PROVIDER])

    await completes(rig, turns=1)
    assert maker.requests[3].body == cut_off.body
    assert issued and maker.reasoning_in(maker.requests[3]) == issued


@each_maker
async def test_a_turn_completes_after_a_quota_wait(rig, serve, name):
    maker = await serve(name)
    once_after_two_rounds(maker, quota())
    await start(rig, maker.agent(), limits={"quota_backoff": [0.1]})
    await rig.send("3 rounds")

    await completes(rig, turns=2)
    refused, resumed = maker.requests[2:4]
    assert resumed.body == refused.body and maker.reasoning_in(resumed)


@each_maker
async def test_a_turn_completes_after_compaction(rig, serve, name):
    maker = await serve(name)
    await start(rig, maker.agent() | {"compaction": {"context_window": 2000}}, size=1500)
    await rig.send("6 rounds")
    await completes(rig, "6 rounds", rounds="123456")
    assert any(map(is_summary, maker.requests))

    await rig.send("3 rounds")

    await completes(rig, rounds="123456123")


@each_maker
async def test_stored_history_keeps_the_start_of_each_request(rig, serve, name):
    maker = await serve(name)
    await start(rig, maker.agent())
    for number in range(5):
        assert (await rig.ask("3 rounds", id=str(number))).answer == "All done."

    assert len(maker.requests) == 20
    for before, after in pairwise(maker.prompts()):
        assert after[: len(before)] == before
    last = maker.requests[-1]
    assert len(maker.reasoning_in(last)) >= 15


async def test_a_quota_in_mid_turn_moves_the_turn_to_another_dialect(rig, serve):
    first, second = await serve("anthropic"), await serve("gemini")
    once_after_two_rounds(first, think("thought cut"), say("A false start"), quota())
    agent = first.agent() | second.agent() | {"fallback": {"models": ["anthropic", "openai"]}}
    await start(rig, agent)
    await rig.send("3 rounds")

    await completes(rig, turns=1)
    assert rounds_done(second.requests[0]) == 2
    assert first.reasoning_in(second.requests[0]) == []
    assert "A false start" not in str(second.requests[0].body)


async def test_reasoning_has_events_of_its_own(rig, serve):
    maker = await serve("deepseek")
    maker.on("hi", think("Let me ", "see."), say("Hello."))
    await rig.start(agent=maker.agent())

    assert (await rig.ask("hi")).answer == "Hello."

    events = await rig.events()
    assert "".join(event.text for event in events if event.type == "reasoning") == "Let me see."
    assert not any("Let me" in repr(event) for event in events if event.type != "reasoning")


@pytest.mark.parametrize(
    ("name", "half"),
    [
        ("deepseek", say("Half")),
        ("anthropic", call("work", {"round": 9})),
        ("responses", say("Ha")),
    ],
)
async def test_a_stream_that_ends_for_an_odd_reason_is_taken_again(rig, serve, name, half):
    maker = await serve(name)
    once_after_two_rounds(maker, half, finish("insufficient_system_resource"))
    await start(rig, maker.agent())
    await rig.send("3 rounds")

    await completes(rig, turns=1)
    assert maker.requests[3].body == maker.requests[2].body


async def test_a_stream_that_twice_ends_alike_is_delivered_with_the_reason(rig, serve):
    maker = await serve("deepseek")
    maker.on("hi", say("As far as it goes."), finish("new_reason"))
    await rig.start(agent=maker.agent())

    answer = (await rig.ask("hi")).answer

    assert answer.startswith("As far as it goes.") and "new_reason" in answer
    assert len(maker.requests) == 2


async def test_a_refused_turn_stays_out_of_later_prompts_but_for_a_note(rig, serve):
    maker = await serve("anthropic")
    once_after_two_rounds(maker, say("First, take"), finish("refusal"))
    await start(rig, maker.agent())

    failed = await rig.ask("3 rounds")
    assert (failed.state, failed.turns[0].error.code) == ("failed", "refused")
    assert (await rig.ask("later")).answer == "echo: later"

    prompt = " ".join(text for _, text in maker.requests[-1].messages)
    assert "work" in prompt
    assert not any(part in prompt for part in ("First, take", "did 1", "3 rounds"))
