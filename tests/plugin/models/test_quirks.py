"""What real servers send and refuse, beyond the plain protocols."""

import asyncio
import json
import struct
import zlib

import pytest

from tests.support.makers import MAKERS, Work, is_summary
from tests.support.models import (
    ModelServer,
    call,
    cut,
    finish,
    http_error,
    raw,
    rejected_call,
    say,
)
from turnkeeper.plugin import Attachment, StepError, Tool
from turnkeeper.testing import Chat

COMPACTION = {"compaction": {}}


def chunk(**delta):
    return raw(f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta}]})}\n\n")


def results(request):
    return [text.strip() for role, text in request.messages if role == "tool"]


def calls_in(request):
    return [call for each in request.body["messages"] for call in each.get("tool_calls", [])]


async def test_a_model_that_refuses_tools_on_chat_is_told_of_responses():
    async with ModelServer(dialect="openai") as server:
        settings = {"model": "gpt-5.6", "base_url": server.openai_url, "api": "chat"}
        async with Chat({"agent-loop": {}, "openai": settings}, setup=Work()) as chat:
            with pytest.raises(StepError, match='api = "responses"'):
                await chat.send("hi")


async def test_azure_gets_the_limit_under_the_name_that_it_takes(serve):
    maker = await serve("azure")
    async with maker.chat(max_tokens=500) as chat:
        assert (await chat.send("hi")).text == "echo: hi"

    assert maker.requests[0].body["max_completion_tokens"] == 500


async def test_responses_gets_each_message_back_with_its_phase(serve):
    maker = await serve("responses")
    maker.on("plain", say("No thought."))
    async with maker.chat() as chat:
        for text in ("1 rounds", "plain", "hi"):
            await chat.send(text)

    said = [item for item in maker.requests[-1].body["input"] if item.get("role") == "assistant"]
    assert [item["phase"] for item in said] == ["commentary", "final_answer", "final_answer"]


# Text


@pytest.mark.parametrize("size", [1, 2, 3, 5, 8, 100])
async def test_think_tags_are_reasoning_wherever_the_chunks_cut_them(serve, size):
    maker, text = await serve("ollama"), "\n<think>Is 1 < 2?</think>\n\nYes, <think> is a tag."
    maker.on("hi", say(*(text[at : at + size] for at in range(0, len(text), size))))
    async with maker.chat() as chat:
        reply = await chat.send("hi")
        await chat.send("again")

    assert reply.reasoning == "Is 1 < 2?"
    assert reply.text == reply.streamed == "Yes, <think> is a tag."
    assert ("assistant", reply.text) in maker.requests[-1].messages


@pytest.mark.parametrize("text", ["<", "<thin", "<thing>x</thing>", "Use <think>x</think>."])
async def test_text_that_only_resembles_reasoning_is_the_answer(serve, text):
    maker = await serve("ollama")
    maker.on("hi", say(*text))
    async with maker.chat() as chat:
        reply = await chat.send("hi")

    assert (reply.text, reply.streamed, reply.reasoning) == (text, text, "")


# Endings


@pytest.mark.parametrize("name", ["anthropic", "azure", "responses"])
async def test_a_refusal_in_mid_answer_leaves_no_answer_behind(serve, name):
    maker = await serve(name)
    maker.on("hi", say("First, take"), finish("content_filter"))
    async with maker.chat() as chat:
        with pytest.raises(StepError) as failure:
            await chat.send("hi")
        await chat.send("later")

    assert failure.value.code == "refused"
    assert "First, take" not in json.dumps(maker.requests[-1].body)


@pytest.mark.parametrize("name", ["deepseek", "anthropic", "responses", "vllm"])
async def test_a_result_that_a_filter_refuses_spoils_no_later_message(serve, name):
    maker = await serve(name)
    error = {"message": "The prompt triggered our content management policy."}
    filtered = http_error(400, {"error": {**error, "code": "content_filter"}})
    maker.handler = lambda it: [filtered] if "did 2" in results(it) else maker.works(it)
    async with maker.chat() as chat:
        await chat.send("1 rounds")
        with pytest.raises(StepError) as failure:
            await chat.send("3 rounds")
        assert (await chat.send("later")).text == "echo: later"

    last = maker.requests[-1]
    assert (failure.value.code, results(last)) == ("refused", ["did 1"])
    assert ("user", "3 rounds") not in last.messages
    assert any("withheld" in text and "work" in text for _, text in last.messages)


# Calls


@pytest.mark.parametrize("before", [[], [say("Let me.")]], ids=["as a 400", "in the stream"])
async def test_a_call_that_the_provider_rejects_gets_another_try(serve, before):
    maker, work = await serve("groq"), Work()
    maker.on("go", *before, rejected_call("work", {"round": 7}))
    maker.on("go", call("work", {"round": 1}))
    maker.on("go", say("Done."))
    async with maker.chat(work) as chat:
        assert (await chat.send("go")).text == "Done."

    assert work.rounds == [1]
    assert "did not match schema" in results(maker.requests[1])[0]


async def test_kimi_gets_its_own_ids_back(serve):
    maker = await serve("kimi")
    async with maker.chat() as chat:
        await chat.send("2 rounds")

    ids = [call["id"] for call in calls_in(maker.requests[-1])]
    assert ids == ["functions.work:0", "functions.work:1"]


def piece(round=None, *, name="work", arguments=None, **fields):
    arguments = json.dumps({"round": round}) if arguments is None else arguments
    return {"function": {"name": name, "arguments": arguments}, **fields}


FRAMINGS = {
    "no index": [[piece(1, id="a")], [piece(2, id="b")]],
    "no id": [[piece(1, index=0)], [piece(2, index=1)]],
    "neither": [[piece(1)], [piece(2)]],
    "neither, in one chunk": [[piece(1), piece(2)]],
    "one index for all": [[piece(1, index=0, id="a")], [piece(2, index=0, id="b")]],
    "one id for all": [[piece(1, index=0, id="a")], [piece(2, index=1, id="a")]],
    "empty ids": [[piece(1, index=0, id="")], [piece(2, index=1, id="")]],
    "arguments as an object": [
        [piece(arguments={"round": n}, index=n, id=f"c{n}") for n in (1, 2)]
    ],
    "the name in every piece": [
        [piece(arguments=part, index=n, id=f"c{n}")]
        for n in (1, 2)
        for part in ('{"round"', f":{n}}}")
    ],
    "pieces with no index": [
        [piece(arguments='{"round"', id="a")],
        [piece(name=None, arguments=":1}")],
        [piece(2, id="b")],
    ],
    "interleaved": [
        *([piece(arguments='{"round"', index=n, id=f"c{n}")] for n in (1, 2)),
        *([piece(name=None, arguments=f":{n}}}", index=n)] for n in (1, 2)),
    ],
}


@pytest.mark.parametrize("framing", FRAMINGS)
async def test_each_call_runs_however_it_is_framed(serve, framing):
    maker, work = await serve("ollama"), Work()
    maker.on("go", *(chunk(tool_calls=pieces) for pieces in FRAMINGS[framing]))
    maker.on("go", say("Done."))
    async with maker.chat(work) as chat:
        await chat.send("go")

    assert (work.rounds, results(maker.requests[-1])) == ([1, 2], ["did 1", "did 2"])


async def test_a_signature_that_follows_its_call_goes_back_on_it(serve):
    maker = await serve("gemini")
    maker.memory.issued["sealed late"] = True
    signature = {"extra_content": {"google": {"thought_signature": "sealed late"}}}
    maker.on("go", chunk(tool_calls=[piece(1, id="a")]), chunk(tool_calls=[signature]))
    maker.on("go", say("Done."))
    async with maker.chat() as chat:
        await chat.send("go")

    [sent] = calls_in(maker.requests[-1])
    assert sent.items() >= signature.items()


@pytest.mark.parametrize("name", MAKERS)
async def test_a_message_after_a_stop_inside_a_tool_is_answered(serve, name):
    maker, started = await serve(name), asyncio.Event()

    def setup(ctx):
        @ctx.tool()
        async def work(round: int) -> str:
            started.set()
            return await asyncio.Future()

    async with maker.chat(setup) as chat:
        stopped = asyncio.create_task(chat.send("1 rounds"))
        await started.wait()
        stopped.cancel()
        await asyncio.wait([stopped])
        assert (await chat.send("hi")).text == "echo: hi"
        await chat.send("again")

    assert len(results(maker.requests[-1])) == 1


# Schemas


def one_of(*names):
    return [{"properties": {name: {"type": "string"}}, "required": [name]} for name in names]


LIST = {"type": "array"}
SCHEMAS = {
    "array without items": {"type": "object", "properties": {"path": LIST}},
    "nested": {
        "type": "object",
        "properties": {
            "path": {"anyOf": [{"type": "array", "items": LIST}, {"$ref": "#/$defs/list"}]},
            "items": {"type": ["array", "null"]},
            "default": {"type": "object", "additionalProperties": LIST},
        },
        "$defs": {"list": LIST},
    },
    "anyOf": {"anyOf": one_of("path", "url")},
    "oneOf": {"type": "object", "oneOf": one_of("path", "url")},
    "allOf of anyOf": {"type": "object", "allOf": [{"anyOf": one_of("path", "url")}]},
    "anyOf of references": {
        "anyOf": [{"$ref": "#/$defs/file"}, {"$ref": "#/$defs/page"}],
        "$defs": dict(zip(("file", "page"), one_of("path", "url"), strict=True)),
    },
}


@pytest.mark.parametrize("name", ["responses", "azure", "anthropic"])
@pytest.mark.parametrize("schema", SCHEMAS)
async def test_a_schema_that_would_be_refused_is_rewritten(serve, name, schema):
    maker = await serve(name)

    async def run(call, arguments):
        return "opened"

    async def tools():
        return [Tool(name="open", description="Open.", schema=SCHEMAS[schema], run=run)]

    async with maker.chat(lambda ctx: ctx.tools_from(tools)) as chat:
        assert (await chat.send("hello")).text == "echo: hello"

    [tool] = maker.requests[0].body["tools"]
    sent = tool.get("input_schema") or tool.get("function", tool)["parameters"]
    assert sent["type"] == "object" and "path" in sent["properties"]
    assert not sent.get("required")


async def test_a_tool_whose_schema_is_still_refused_is_left_out_and_logged(serve, caplog):
    maker = await serve("responses")
    error = {"message": "Invalid schema for function 'work': 'format' is not permitted."}
    maker.handler = lambda request: request.tools and [http_error(400, {"error": error})]
    async with maker.chat() as chat:
        assert (await chat.send("hello")).text == "echo: hello"
        await chat.send("again")

    assert [request.tools for request in maker.requests] == [["work"], [], []]
    assert "The tool work is not offered" in caplog.text


# Size


def png(width):
    def part(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    head = part(b"IHDR", struct.pack(">IIBBBBB", width, 1, 8, 0, 0, 0, 0))
    pixels = part(b"IDAT", zlib.compress(bytes(width + 1)))
    return b"\x89PNG\r\n\x1a\n" + head + pixels + part(b"IEND", b"")


async def test_anthropic_answers_a_session_of_many_large_images(serve):
    maker = await serve("anthropic")
    async with maker.chat() as chat:
        for number in range(25):
            photo = Attachment(f"{number}.png", "image/png", png(3000 + number))
            assert (await chat.send("1 rounds", attachments=[photo])).text == "All done."
            assert maker.requests[-1].body["messages"][-3]["content"][0]["type"] == "image"


async def test_a_server_that_drops_the_start_gets_compacted_prompts_from_then_on(serve):
    maker = await serve("ollama")
    async with maker.chat(plugins=COMPACTION) as chat:
        for number in range(40):
            maker.on(text := f"{number} {'some words ' * 100}", say("Noted."))
            await chat.send(text)

    noticed = next(index for index, it in enumerate(maker.requests) if is_summary(it))
    assert not any(request.dropped for request in maker.requests[noticed + 1 :])
    longest = maker.requests[noticed - 1]
    assert 0 < longest.dropped < len(longest.messages) * 0.6


@pytest.mark.parametrize("filler", [" ", "-", "A"])
async def test_text_that_takes_few_tokens_is_not_taken_for_a_dropped_start(serve, filler):
    maker = await serve("mistral")
    usage = {"choices": [], "usage": {"prompt_tokens": 1300, "completion_tokens": 1}}
    maker.handler = lambda _: [
        say("Noted."),
        raw(f"data: {json.dumps(usage)}\n\ndata: [DONE]\n\n"),
        cut(),
    ]
    async with maker.chat(plugins=COMPACTION) as chat:
        assert (await chat.send(f"See: {filler * 10_000}.")).usage.input_tokens == 1300

    assert len(maker.requests) == 1


@pytest.mark.parametrize("name", ["gemini", "openrouter", "responses"])
async def test_a_prompt_that_is_too_long_is_compacted_and_never_falls_back(serve, name):
    maker, spare = await serve(name, context_window=1500), await serve("deepseek")
    plugins = {
        "spare": {"use": "openai", **spare.settings()},
        "fallback": {"models": ["openai", "spare"]},
    }
    async with maker.chat(Work(size=1500), plugins | COMPACTION) as chat:
        assert (await chat.send("6 rounds")).text == "All done."

    assert any(map(is_summary, maker.requests)) and spare.requests == []


UNHEARD_OF = http_error(400, {"error": {"message": "E1234"}})


async def test_the_longest_prompt_refused_in_unknown_words_is_compacted(serve):
    maker = await serve("deepseek")
    maker.handler = lambda it: [UNHEARD_OF] if it.input_tokens > 5000 else maker.works(it)
    async with maker.chat(Work(size=4000), COMPACTION) as chat:
        assert (await chat.send("8 rounds")).text == "All done."

    assert any(map(is_summary, maker.requests))


async def test_compaction_is_tried_once_for_a_refusal_that_it_cannot_mend(serve):
    maker = await serve("deepseek")
    maker.on("bad", UNHEARD_OF)
    async with maker.chat(Work(size=4000), COMPACTION) as chat:
        await chat.send("5 rounds")
        with pytest.raises(StepError, match="E1234"):
            await chat.send("bad")

    assert len(maker.requests_for("bad")) == 2
