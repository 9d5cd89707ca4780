import asyncio
import json

import pytest

from tests.support.models import call, cut, drop, finish, hang, hold, raw, say
from tests.support.providers import only
from turnkeeper.plugin import MODEL, REACT, Answer, Entry, Request, StepError, Unavailable, Usage
from turnkeeper.plugin.models import ChatCompletions, ChatSettings, Key
from turnkeeper.testing import Chat
from turnkeeper.testing.memory import MemoryTurn


def adder(ctx):
    @ctx.tool()
    def add(a: int, b: int = 1):
        """Add two numbers."""
        return a + b


def chunk(delta, reason=None):
    return raw(f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': reason}]})}\n\n")


@pytest.fixture
def streamed(monkeypatch):
    pieces = asyncio.Queue()
    monkeypatch.setattr(MemoryTurn, "stream", lambda _, text: pieces.put_nowait(text))
    return pieces


async def test_text_is_shown_as_it_comes_and_usage_is_counted(provider, streamed):
    gate = asyncio.Event()
    answering = asyncio.create_task(provider.answer(say("one "), hold(gate), say("two")))
    assert await streamed.get() == "one "
    gate.set()
    reply = await answering
    assert (reply.text, reply.usage) == ("one two", Usage(1, 2))


async def test_an_emoji_cut_across_chunks_is_shown_whole(provider, streamed):
    reply = await provider.answer(say("中文\u2028שלום \ud83d", "\ude00", " \ud83d"))
    pieces = [streamed.get_nowait() for _ in range(streamed.qsize())]
    assert pieces == ["中文\u2028שלום ", "😀", " ", "\ufffd"]
    assert reply.text == "".join(pieces)


async def test_bytes_without_text_show_that_the_provider_is_alive(provider, monkeypatch):
    alive = asyncio.Event()
    monkeypatch.setattr(MemoryTurn, "alive", lambda _: alive.set())
    gate = asyncio.Event()
    script = raw(":\n\n"), hold(gate), raw(": still reading\n\n"), hang()
    answering = asyncio.create_task(provider.answer(*script))
    await alive.wait()
    alive.clear()
    gate.set()
    await alive.wait()
    assert not answering.done()
    answering.cancel()
    await asyncio.wait([answering])


async def test_a_request_can_keep_its_text_from_the_person(provider):
    async def react(turn):
        request = Request(entries=[Entry("user", "quiet")], max_tokens=7, stream=False)
        return Answer((await turn.require(MODEL).complete(turn, request)).text)

    async with Chat(provider.plugins(), setup=lambda ctx: ctx.provide(REACT, react)) as chat:
        reply = await chat.send("hi")
    assert (reply.text, reply.streamed) == ("echo: quiet", "")
    assert provider.server.requests[0].body["max_tokens"] == 7


async def test_turns_share_one_connection_until_the_agent_closes(provider):
    async with provider.chat() as chat:
        await chat.send("one")
        await chat.send("two")
    first, second = provider.server.requests
    assert first.connection == second.connection
    await second.closed.wait()


@pytest.mark.parametrize("script", [[hang()], [say("half"), hang()]], ids=["silent", "streaming"])
async def test_a_stop_closes_the_connection(provider, script):
    provider.server.on("slow", *script)
    async with provider.chat() as chat:
        sending = asyncio.create_task(chat.send("slow"))
        request = await provider.server.received("slow")
        assert provider.server.open_connections == 1
        sending.cancel()
        await request.closed.wait()
        await asyncio.wait([sending])
        assert provider.server.open_connections == 0
        assert (await chat.send("next")).text == "echo: next"


async def test_tools_are_called_and_their_results_sent_back(provider):
    provider.server.on("hi", say("Adding."), call("add", {"a": 2, "b": 3}), call("add", {"a": 8}))
    reply = await provider.answer(say("5 and 9"), setup=adder)
    first, second = provider.server.requests
    assert (first.tools, reply.text) == (["add"], "5 and 9")
    assert second.messages[1:] == [("assistant", "Adding."), ("tool", "5"), ("tool", "9")]


async def test_a_call_without_arguments_runs(provider):
    provider.server.on("hi", call("now"))
    reply = await provider.answer(say("ok"), setup=lambda ctx: ctx.tool(name="now")(lambda: ""))
    assert reply.results[0].ok


@pytest.mark.parametrize("arguments", ['{"a": ', "[1]", '{"a": NaN}'])
async def test_malformed_arguments_go_back_to_the_model(provider, arguments):
    provider.server.on("hi", call("add", arguments))
    await provider.answer(say("sorry"), setup=adder)
    assert "one JSON object" in provider.server.requests[1].messages[-1].text


@pytest.mark.parametrize("ending", [drop(), cut(), raw("data: {broken\n\n")])
@pytest.mark.parametrize("start", [say(), say("half"), call("add", {"a": 1})])
async def test_a_stream_that_is_cut_short_gives_neither_text_nor_call(provider, start, ending):
    with pytest.raises(Unavailable):
        await provider.answer(start, ending, setup=adder)
    assert len(provider.server.requests) == 1


async def test_a_call_that_the_output_limit_cuts_is_never_run(provider):
    provider.server.on("hi", call("add", {"a": 1}), call("add", '{"a": 1'), finish("length"))
    assert len((await provider.answer(say("2"), setup=adder)).results) == 1
    with pytest.raises(StepError, match="Raise max_tokens"):
        await provider.answer(say("Adding."), call("add", '{"a": 1'), finish("length"))


async def test_text_that_the_output_limit_cuts_is_kept(provider):
    assert (await provider.answer(say("Once upon"), finish("length"))).text == "Once upon"


async def test_a_filtered_answer_says_so(provider):
    with pytest.raises(StepError, match="declined"):
        await provider.answer(finish("content_filter"))


@only("openai")
@pytest.mark.parametrize("ending", [drop(), hang()])
async def test_a_finished_answer_does_not_depend_on_the_end_of_the_stream(provider, ending):
    assert (await provider.answer(chunk({"content": "all"}, "stop"), ending)).text == "all"


@only("openai")
async def test_calls_without_an_index_are_told_apart(provider):
    calls = [{"id": f"c{a}", "function": {"name": "add", "arguments": {"a": a}}} for a in (1, 2)]
    provider.server.on("hi", chunk({"tool_calls": calls}))
    reply = await provider.answer(say("ok"), setup=adder)
    assert [result.text for result in reply.results] == ["2", "3"]


async def test_a_crowd_of_replies_arrives_whole(model, streamed):
    gate, names = asyncio.Event(), [f"reply {n}" for n in range(20)]
    for name in names:
        model.on(name, say(name), hold(gate), say(*" and more"))
    completions = ChatCompletions(ChatSettings(model="m", base_url=model.openai_url), Key())

    def apply(ctx):
        ctx.provide(MODEL, completions)

    async def ask(name):
        async with Chat({"agent-loop": {}}, setup=apply) as chat:
            return (await chat.send(name)).text

    asking = asyncio.gather(*map(ask, names))
    assert {await streamed.get() for _ in names} == set(names)
    gate.set()
    assert await asking == [f"{name} and more" for name in names]
    await completions.aclose()
