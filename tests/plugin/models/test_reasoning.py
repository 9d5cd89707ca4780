"""Reasoning goes back as it came, to its maker alone, and never into an answer."""

from itertools import pairwise, permutations

import pytest

from tests.support.makers import MAKERS, WANT_REASONING_BACK, Work, is_summary, rounds_done
from tests.support.models import call, quota, say, think
from turnkeeper.plugin import MODEL, PROMPT, REACT, Answer, Entry, Request, StepError, Tool
from turnkeeper.testing import Chat

WITH_RULES = (*WANT_REASONING_BACK, "anthropic-budget", "kimi")
SHOW_IT = ("anthropic", "deepseek", "kimi", "openrouter", "mistral", "groq", "ollama")


@pytest.mark.parametrize("name", MAKERS)
async def test_a_turn_of_three_tool_rounds_completes(serve, name):
    maker, work = await serve(name), Work()
    async with maker.chat(work) as chat:
        reply = await chat.send("3 rounds")

    assert (reply.text, work.rounds, len(maker.requests)) == ("All done.", [1, 2, 3], 4)
    assert not any("thought" in entry.text for entry in chat.transcript)
    assert not any("thought" in text for _, text in maker.requests[-1].messages)


@pytest.mark.parametrize("name", WITH_RULES)
async def test_every_piece_of_reasoning_goes_back(serve, name):
    maker = await serve(name)
    maker.on("go", think("thought ", "one"), think(redacted=True), call("work", {"round": 1}))
    maker.on("go", think("thought two"), say("Both."), *(call("work", {"round": n}) for n in "23"))
    maker.on("go", say("Done."))
    async with maker.chat() as chat:
        await chat.send("go")

    assert len(maker.reasoning()) >= 2
    assert maker.reasoning_in(maker.requests[-1]) == maker.reasoning()


@pytest.mark.parametrize("name", [name for name in MAKERS if name != "vllm"])
async def test_a_server_that_nothing_identifies_is_learnt_from_its_refusals(serve, name):
    maker = await serve(name)
    async with maker.chat(model="m", max_tokens=9000) as chat:
        assert (await chat.send("3 rounds")).text == "All done."
        assert len(maker.refused) <= 3
        maker.refused.clear()
        assert (await chat.send("2 rounds")).text == "All done."


@pytest.mark.parametrize("name", SHOW_IT)
async def test_the_readable_part_streams_apart_from_the_answer(serve, name):
    maker = await serve(name)
    maker.on("hi", think("Let me ", "see."), say("Hel", "lo."))
    async with maker.chat() as chat:
        reply = await chat.send("hi")

    assert (reply.reasoning.strip(), reply.streamed, reply.text) == ("Let me see.", *["Hello."] * 2)


async def test_responses_shows_a_summary_that_was_asked_for(serve):
    maker = await serve("responses")
    maker.on("hi", think("Let me ", "see."), say("Hello."))
    async with maker.chat(extra_body={"reasoning": {"summary": "auto"}}) as chat:
        reply = await chat.send("hi")

    assert (reply.reasoning, reply.text) == ("Let me see.", "Hello.")


@pytest.mark.parametrize("name", ["responses", "anthropic", "openrouter"])
async def test_reasoning_that_its_maker_disowns_costs_one_refusal_and_no_newer_reasoning(
    serve, name
):
    maker = await serve(name)
    async with maker.chat() as chat:
        await chat.send("1 rounds")
        maker.memory.issued.clear()  # as when the key is another account's
        assert (await chat.send("3 rounds")).text == "All done."

    assert len(maker.refused) == 1 and len(maker.reasoning_in(maker.requests[-1])) >= 3
    maker.refused.clear()


async def test_a_plugin_may_ask_for_less_than_the_thinking_budget(serve):
    maker = await serve("anthropic-budget")

    async def react(turn):
        request = Request(entries=[Entry("user", "hi")], max_tokens=50)
        return Answer((await turn.require(MODEL).complete(turn, request)).text)

    async with Chat(
        {"anthropic": maker.settings()}, setup=lambda c: c.provide(REACT, react)
    ) as chat:
        assert (await chat.send("hi")).text == "echo: hi"


async def test_thinking_that_nobody_asked_for_has_room_and_goes_back(serve):
    maker = await serve("anthropic")
    maker.on("go", think("thought long", tokens=12_000), call("work", {"round": 1}))
    maker.on("go", say("Done."))
    settings = {"model": "claude-opus-5-5", "base_url": maker.anthropic_url}
    async with Chat({"agent-loop": {}, "anthropic": settings}, setup=Work()) as chat:
        assert (await chat.send("go")).text == "Done."

    assert "thinking" not in maker.requests[0].body
    assert len(maker.reasoning_in(maker.requests[-1])) == 1


@pytest.mark.parametrize("name", ["anthropic", "responses", "deepseek"])
async def test_thinking_that_uses_up_the_output_names_the_limit(serve, name):
    maker = await serve(name)
    maker.on("hi", think("On and on", tokens=100), say("never"))
    async with maker.chat(max_tokens=100) as chat:
        with pytest.raises(StepError, match="max_tokens") as failure:
            await chat.send("hi")

    assert failure.value.code == "output_limit"


@pytest.mark.parametrize("name", WITH_RULES)
async def test_a_turn_completes_when_history_is_compacted_under_it(serve, name):
    maker, work = await serve(name), Work(size=1500)
    async with maker.chat(work, {"compaction": {"context_window": 2000}}) as chat:
        assert (await chat.send("8 rounds")).text == "All done."
        assert any(map(is_summary, maker.requests))
        assert (await chat.send("3 rounds")).text == "All done."

    assert work.rounds == [*range(1, 9), 1, 2, 3]


@pytest.mark.parametrize("name", WITH_RULES)
@pytest.mark.parametrize("changed", ["tools", "system"])
async def test_a_turn_completes_when_the_start_of_its_prompt_changes(serve, name, changed):
    maker, work = await serve(name), Work()

    async def nothing(call, arguments):
        return ""

    async def more_tools():
        return (
            [Tool(name="rest", description="Rest.", schema={"type": "object"}, run=nothing)]
            if changed == "tools" and work.rounds
            else []
        )

    def setup(ctx):
        work(ctx)
        ctx.tools_from(more_tools)
        if changed == "system":
            ctx.on(PROMPT, lambda _: "Hurry." if work.rounds else "Take your time.")

    async with maker.chat(setup) as chat:
        assert (await chat.send("3 rounds")).text == "All done."

    first, *_, last = maker.requests
    assert (first.tools, first.system) != (last.tools, last.system)
    assert maker.reasoning_in(last) or name == "anthropic-budget"


@pytest.mark.parametrize("name", MAKERS)
async def test_each_request_starts_with_the_whole_of_the_one_before(serve, name):
    maker = await serve(name)
    plugins = {"persona": {"text": "Be brief."}, "compaction": {"context_window": 100_000}}
    async with maker.chat(plugins=plugins) as chat:
        for _ in range(5):
            await chat.send("4 rounds")

    assert len(maker.requests) == 25
    for before, after in pairwise(maker.prompts()):
        assert after[: len(before)] == before


async def test_anthropic_reads_each_prompt_from_its_cache_unasked(serve):
    maker = await serve("anthropic")
    async with maker.chat(Work(size=6000)) as chat:
        reply = await chat.send("3 rounds")

    sizes = [request.input_tokens for request in maker.requests]
    assert reply.usage.input_tokens == sum(sizes)
    assert reply.usage.cached_tokens == sizes[1] + sizes[2]


@pytest.mark.parametrize("name", ["responses", "deepseek"])
async def test_reasoning_tokens_are_counted(serve, name):
    maker = await serve(name)
    maker.on("hi", think("Hm.", tokens=40), say("Hello."))
    async with maker.chat() as chat:
        usage = (await chat.send("hi")).usage

    assert (usage.reasoning_tokens, usage.output_tokens) == (40, 41)


def falling_back(first, second):
    return {
        "agent-loop": {},
        "main": {"use": first.plugin, **first.settings()},
        "spare": {"use": second.plugin, **second.settings()},
        "fallback": {"models": ["main", "spare"]},
    }


PAIRS = [*permutations(WANT_REASONING_BACK, 2)]
PAIRS += [("kimi", other) for other in ("anthropic-budget", "mistral", "groq", "kimi")]
PAIRS += [(name, name) for name in WANT_REASONING_BACK] + [("responses", "kimi")]


@pytest.mark.parametrize(("one", "other"), PAIRS)
async def test_another_provider_finishes_the_turn_without_the_reasoning(serve, one, other):
    first, second, work = await serve(one), await serve(other), Work()
    first.handler = lambda it: [quota()] if rounds_done(it) >= 2 else first.works(it)
    async with Chat(falling_back(first, second), setup=work) as chat:
        assert (await chat.send("4 rounds")).text == "All done."

    assert work.rounds == [1, 2, 3, 4]
    results = [text.strip() for role, text in second.requests[0].messages if role == "tool"]
    assert results == ["did 1", "did 2"]
    assert first.reasoning() and first.reasoning_in(second.requests[0]) == []


@pytest.mark.parametrize("name", WITH_RULES)
async def test_a_provider_that_comes_back_takes_the_calls_made_meanwhile(serve, name):
    first, second, work = await serve(name), await serve("mistral"), Work()
    first.handler = lambda it: [quota()] if rounds_done(it) == 1 else first.works(it)
    async with Chat(falling_back(first, second), setup=work) as chat:
        assert (await chat.send("4 rounds")).text == "All done."

    assert (work.rounds, rounds_done(first.requests[-1])) == ([1, 2, 3, 4], 4)
    assert second.reasoning() and second.reasoning_in(first.requests[-1]) == []
