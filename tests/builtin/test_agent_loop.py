from dataclasses import replace

import pytest

from turnkeeper.core.errors import UnfitSnapshot
from turnkeeper.plugin import HISTORY, PROMPT, ContextOverflow, Result, StepError, ToolCall
from turnkeeper.testing import Chat, ScriptedModel

LOOP = {"agent-loop": {}}


def last_entry_on_overflow(ctx):
    async def history(turn, request, *, overflowed):
        entries = await turn.transcript()
        return replace(request, entries=entries[-1:] if overflowed else entries)

    ctx.provide(HISTORY, history)


async def test_the_model_sees_the_prompt_passages_and_the_whole_session():
    def setup(ctx):
        ctx.on(PROMPT, lambda turn: " ")
        ctx.on(PROMPT, lambda turn: f"You talk to {turn.sender}.")

    model = ScriptedModel("one", "two")
    async with Chat(LOOP | {"persona": {"text": "Be brief."}}, model=model, setup=setup) as chat:
        await chat.send("first")
        assert (await chat.send("second", sender="ann")).text == "two"
    assert model.requests[1].system == "Be brief.\n\nYou talk to ann."
    assert [entry.text for entry in model.requests[1].entries] == ["first", "one", "second"]


async def test_the_model_is_offered_the_tools_in_scope_and_sees_their_results():
    def setup(ctx):
        ctx.tool(name="clock")(lambda: "noon")
        ctx.tool(name="hidden", deferred=True)(lambda: "")

    model = ScriptedModel(ToolCall("clock"), lambda request: f"It is {request.entries[-1].text}.")
    async with Chat(LOOP, model=model, setup=setup) as chat:
        reply = await chat.send("time?")
    assert (reply.text, reply.results) == ("It is noon.", [Result("noon")])
    assert [tool.name for tool in model.requests[0].tools] == ["clock"]


async def test_a_blank_answer_is_a_failure():
    async with Chat(LOOP, model=ScriptedModel(" \n")) as chat:
        with pytest.raises(StepError, match="empty answer"):
            await chat.send("hi")


async def test_an_overflow_is_retried_with_less_history_and_its_text_withdrawn():
    class Overflowing(ScriptedModel):
        async def complete(self, turn, request):
            if len(request.entries) > 1:
                turn.stream("half")
                raise ContextOverflow("too long")
            return await super().complete(turn, request)

    async with Chat(LOOP, model=Overflowing("one", "two"), setup=last_entry_on_overflow) as chat:
        await chat.send("first")
        assert (await chat.send("second")).streamed == "two"


@pytest.mark.parametrize(("setup", "calls"), [(None, 1), (last_entry_on_overflow, 4)])
async def test_an_overflow_that_lasts_ends_with_advice(setup, calls):
    model = ScriptedModel(otherwise=ContextOverflow("too long"))
    async with Chat(LOOP, model=model, setup=setup) as chat:
        with pytest.raises(ContextOverflow, match="/new"):
            await chat.send("hi")
    assert len(model.requests) == calls


@pytest.mark.parametrize(
    ("plugins", "cause"),
    [(LOOP, "needs MODEL"), ({"persona": {"txt": "x"}}, 'Did you mean "text"')],
)
async def test_a_wrong_configuration_does_not_load(plugins, cause):
    with pytest.raises(UnfitSnapshot, match=cause):
        await Chat(plugins).__aenter__()
