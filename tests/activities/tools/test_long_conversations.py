"""Compaction on the real engine, with a model that refuses what does not fit."""

import re

import pytest

from tests.support.models import call, quota, say


def facts(request):
    return sorted(set(re.findall(r"fact-\d+", " ".join(text for _, text in request.messages))))


def summarising(request):
    return request.system.startswith("Summarise") and [say(" ".join(["Noted", *facts(request)]))]


@pytest.fixture(autouse=True)
def small_model(model):
    model.context_window, model.handler = 2000, summarising


async def test_a_conversation_many_times_the_size_of_the_context_keeps_answering(rig, model):
    """The compaction plugin's own tests run 500 Turns, in memory."""
    await rig.start(plugins={"compaction": {}})

    for n in range(40):
        text = f"fact-{n}" if n % 10 == 0 else f"{n} " + "word " * 120
        assert (await rig.ask(text, id=str(n))).answer == f"echo: {text}"

    assert facts(model.requests[-1]) == [f"fact-{n}" for n in range(0, 40, 10)]
    assert sum(request.input_tokens > 2000 for request in model.requests) == 1
    assert await rig.journal.value("SELECT count(answer) FROM messages") == 40
    assert not any("Noted" in (event.text or "") for event in await rig.events())


@pytest.mark.parametrize("wire", ["openai", "anthropic"])
async def test_a_long_turn_is_compacted_and_stays_out_of_other_prompts_while_it_waits(
    bench, model, wire
):
    plugins = {"compaction": {"context_window": 2000}}
    rig = await bench.start(wire=wire, plugins=plugins, limits={"quota_backoff": [3600]})
    steps = [call("dump", {"piece": f"fact-{n} ", "times": 200}) for n in range(1, 7)]
    bench.script("go", *steps, quota())
    await rig.ask("fact-0")

    assert (await rig.ask("go")).state == "waiting"
    assert len(bench.results()) < 6 and len(facts(model.requests[-1])) == 7
    await rig.ask("meanwhile")
    assert facts(model.requests[-1]) == ["fact-0"]

    await rig.command("retry")
    await rig.reaches("go", "answered")
    await rig.ask("after")
    assert len(facts(model.requests[-1])) == 7

    await rig.command("new")
    await rig.ask("fresh")
    assert model.requests[-1].messages == [("user", "fresh")]
