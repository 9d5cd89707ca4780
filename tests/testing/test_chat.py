import asyncio

import pytest

from tests.support.plugins import SHOUT, write_files
from turnkeeper.plugin import (
    REACT,
    Answer,
    Ask,
    Call,
    Child,
    Effects,
    Result,
    ServiceKey,
    StepError,
    ToolCall,
)
from turnkeeper.testing import Chat, ScriptedModel

LOOP = {"agent-loop": {}}
PERSONA = """
from turnkeeper.plugin import PROMPT

def apply(ctx, config):
    ctx.on(PROMPT, lambda turn: "updated")
"""


def agent(react, **options):
    return Chat({}, setup=lambda ctx: ctx.provide(REACT, react), **options)


async def test_an_outside_plugin_replaces_the_agent_loop(tmp_path):
    write_files(tmp_path, {"shout/plugin.py": SHOUT})
    async with Chat({"shout": {"path": "shout"}}, base=tmp_path) as chat:
        assert (await chat.send("hi")).text == "HI"


async def test_calls_run_in_parallel_and_share_a_position_with_their_results():
    barrier = asyncio.Barrier(2)

    async def meet(name: str):
        await barrier.wait()
        return name

    model = ScriptedModel([ToolCall("meet", {"name": name}) for name in "ab"], "met")
    async with Chat(LOOP, model=model, setup=lambda ctx: ctx.tool()(meet)) as chat:
        await chat.send("go")
    _, asking, *results, _ = chat.transcript
    assert [entry.position for entry in chat.transcript] == [1, 2, 2, 2, 3]
    assert [entry.call_id for entry in results] == [call.id for call in asking.calls]
    assert [entry.text for entry in results] == ["a", "b"]


async def test_the_person_allows_nothing_unless_the_test_says_so():
    def setup(ctx):
        ctx.tool(name="pay", approval=True)(lambda: "paid")

    model = ScriptedModel(ToolCall("pay"), "no", ToolCall("pay"), "yes")
    async with Chat(LOOP, model=model, setup=setup) as chat:
        denied = await chat.send("pay")
        chat.approve = lambda request: request.name == "pay"
        allowed = await chat.send("pay")
    assert (denied.asked, denied.results[0].ok) == ([ToolCall("pay")], False)
    assert allowed.results == [Result("paid")]


async def test_a_revealed_tool_is_in_scope_for_the_rest_of_its_turn():
    def setup(ctx):
        ctx.tool(name="rare", deferred=True)(lambda: "found")

        @ctx.tool()
        def search(call: Call):
            call.reveal("rare")

    model = ScriptedModel(ToolCall("search"), ToolCall("rare"), "ok", ToolCall("rare"), "ok")
    async with Chat(LOOP, model=model, setup=setup) as chat:
        assert (await chat.send("one")).results[1] == Result("found")
        assert not (await chat.send("two")).results[0].ok


async def test_the_next_step_gets_its_state_and_the_results_of_asks_and_children():
    async def react(turn):
        if turn.text == "fail":
            raise StepError("it broke")
        if turn.depth:
            return Answer(f"{len(await turn.transcript())} entry")
        if turn.state is None:
            return Effects([Ask("deploy"), Child("count"), Child("fail")], state=(1, 2))
        return Answer(f"{turn.state} {[result.ok for result in turn.results]}")

    async with agent(react, approve=True) as chat:
        reply = await chat.send("go")
    assert reply.text == "[1, 2] [True, True, False]"
    assert reply.results[1:] == [
        Result("1 entry"),
        Result("The child Turn failed: it broke", ok=False),
    ]


async def test_memory_and_transcript_last_for_one_session():
    async def react(turn):
        count = (await turn.recall("count") or 0) + 1
        await turn.remember("count", count)
        return Answer(f"{turn.session} {count} {len(await turn.transcript())}")

    async with agent(react) as chat:
        assert [(await chat.send("x")).text for _ in range(2)] == ["1 1 1", "1 2 3"]
        chat.new()
        assert (await chat.send("x")).text == "2 1 1"


async def test_an_anchor_can_be_handed_to_a_later_attempt():
    async def react(turn):
        if turn.anchor:
            return Answer(f"attached to {turn.anchor.thread}")
        await turn.set_anchor("thread-1")
        return Answer("sent")

    async with agent(react) as chat:
        first = await chat.send("x")
        assert (await chat.send("x", anchor=first.anchor)).text == "attached to thread-1"


@pytest.mark.parametrize(("revert", "afterwards"), [(False, "updated"), (True, "")])
async def test_children_run_on_the_candidate_and_only_a_revert_discards_it(revert, afterwards):
    def setup(ctx):
        @ctx.tool()
        async def install(source: str, call: Call):
            await call.stage("voice", {"plugin.py": source}, {})
            return Child("try it")

        @ctx.tool()
        async def undo(call: Call):
            return await call.revert()

    raises = "def apply(ctx, config): 1 / 0"
    installs = [ToolCall("install", {"source": source}) for source in (raises, PERSONA)]
    model = ScriptedModel(*installs, "tried", *[ToolCall("undo")] * revert, otherwise="done")
    async with Chat(LOOP, model=model, setup=setup) as chat:
        reply = await chat.send("update")
        await chat.send("next")
    assert "ZeroDivisionError" in reply.results[0].text
    assert [request.system for request in model.requests[:4]] == ["", "", "updated", ""]
    assert model.requests[-1].system == afterwards


async def test_a_bare_decorator_makes_a_tool_that_can_use_a_service_provided_later():
    def setup(ctx):
        greeting = ctx.require(ServiceKey("greeting"))

        @ctx.tool
        def greet():
            return greeting.get()

        ctx.provide(ServiceKey("greeting"), "Hi")
        with pytest.raises(TypeError, match="write name='greet'"):
            ctx.tool("greet")

    async with Chat(LOOP, model=ScriptedModel(ToolCall("greet"), "done"), setup=setup) as chat:
        assert (await chat.send("go")).results == [Result("Hi")]


async def test_a_stopped_turn_leaves_every_call_with_a_result():
    began = asyncio.Event()

    async def wait():
        began.set()
        await asyncio.Event().wait()

    model = ScriptedModel(ToolCall("wait"))
    async with Chat(LOOP, model=model, setup=lambda ctx: ctx.tool()(wait)) as chat:
        sending = asyncio.create_task(chat.send("go"))
        await began.wait()
        sending.cancel()
        await asyncio.wait([sending])
    assert [(entry.role, entry.ok) for entry in chat.transcript[1:]] == [
        ("assistant", True),
        ("tool", False),
    ]


async def test_a_turn_without_end_hits_the_step_limit():
    async with Chat(LOOP, model=ScriptedModel(otherwise=ToolCall("x")), max_steps=3) as chat:
        with pytest.raises(StepError, match="3 Steps"):
            await chat.send("go")
