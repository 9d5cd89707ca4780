"""Forms that no maker documents, and that servers and proxies send all the same."""

import json

import pytest

from tests.support.models import cut, raw, say
from tests.support.providers import only
from turnkeeper.plugin import StepError, Tool
from turnkeeper.plugin.models import Refusal, acceptable_tools
from turnkeeper.testing import Chat


def event(**fields):
    return raw(f"data: {json.dumps(fields)}\n\n")


def delta(reason=None, **fields):
    return event(choices=[{"index": 0, "delta": fields, "finish_reason": reason}])


def piece(index, id=None, name=None, arguments=None):
    call = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}
    return delta(tool_calls=[call])


DONE = raw("data: [DONE]\n\n"), cut()
ONE, TWO = '{"x":1}', '{"x":2}'
FRAMINGS = {
    "a name in pieces": ([piece(0, "a", "ad"), piece(0, None, "d", ONE)], [1]),
    "a placeholder first": ([piece(0, "a", "add", "{}"), piece(0, arguments=ONE)], [1]),
    "said again": ([piece(0, "a", "add"), piece(0, arguments=ONE), piece(0, "a", "add", ONE)], [1]),
    "a name at the end": ([piece(0, "a", "add", ONE), piece(0, None, "add")], [1]),
    "an index that grows": ([piece(0, "a", "add", ONE[:3]), piece(1, "a", None, ONE[3:])], [1]),
    "an index that comes late": ([piece(None, "a", "add"), piece(0, arguments=ONE)], [1]),
    "encoded twice": ([piece(0, "a", "add", json.dumps(ONE))], [1]),
    "two heads and no ids": (
        [each for x in (ONE, TWO) for each in (piece(0, None, "add"), piece(0, arguments=x))],
        [1, 2],
    ),
}


@only("openai")
@pytest.mark.parametrize("framing", FRAMINGS)
async def test_each_call_runs_once_however_it_is_framed(provider, framing):
    (pieces, expected), ran = FRAMINGS[framing], []

    def add(x: int):
        ran.append(x)

    provider.server.on("hi", *pieces, delta("tool_calls"), *DONE)
    await provider.answer(say("ok"), setup=lambda ctx: ctx.tool(add))
    assert sorted(ran) == expected


@only("openai")
@pytest.mark.parametrize(
    ("events", "text"),
    [
        ([delta(content="hi"), event(choices=[{"message": {"content": "hi"}}])], "hi"),
        ([delta(reasoning_details={"type": "x"}), delta(content=["a"])], "a"),
        ([delta(content=[{"type": "thinking", "thinking": "hm"}]), delta(content="a")], "a"),
        ([delta(content="<think> is a tag."), delta("stop")], "<think> is a tag."),
        ([delta("null", content="a"), delta("normal", content="b")], "ab"),
    ],
)
async def test_an_answer_is_read_whatever_surrounds_it(provider, events, text):
    assert (await provider.answer(*events, *DONE)).text == text


@only("openai")
@pytest.mark.parametrize(
    ("ending", "code"),
    [
        (delta(refusal="No."), "refused"),
        (
            event(choices=[{"finish_reason": "error", "error": {"code": 402, "message": "Pay."}}]),
            "usage_limit_exceeded",
        ),
    ],
)
async def test_half_an_answer_fails_for_the_reason_that_follows_it(provider, ending, code):
    with pytest.raises(StepError) as failure:
        await provider.answer(delta(content="half"), ending, *DONE)
    assert failure.value.code == code


@only("openai")
@pytest.mark.parametrize(
    ("text", "usage"),
    [
        ("import java.util.concurrent.ConcurrentHashMap;\n" * 100, {"prompt_tokens": 600}),
        ("some words " * 1000, {"prompt_tokens": 1}),
        ("some words " * 1000, {"prompt_tokens": 500, "prompt_cache_hit_tokens": 2000}),
    ],
    ids=["long tokens", "no real count", "the cache counted apart"],
)
async def test_a_low_count_that_has_another_cause_is_no_dropped_start(provider, text, usage):
    provider.server.handler = lambda _: [delta("stop", content="ok"), event(usage=usage), *DONE]
    async with Chat({"agent-loop": {}, "compaction": {}, **provider.plugins()}) as chat:
        await chat.send(text)
    assert len(provider.server.requests) == 1


@pytest.mark.parametrize(
    ("schema", "properties"),
    [
        ({"properties": {"a": {"properties": None}}, "$defs": None, "anyOf": None}, {"a": {}}),
        ({"type": None, "required": True, "properties": []}, {}),
        ({"anyOf": [True, {"properties": {"a": {}}}]}, {"a": {}}),
        (
            {"properties": {"a": {"then": {"type": "array", "items": None}}}},
            {"a": {"then": {"type": "array", "items": {}}}},
        ),
    ],
)
def test_a_keyword_of_the_wrong_shape_costs_no_tool(schema, properties):
    [tool] = acceptable_tools([Tool(name="t", description="", schema=schema, run=None)])
    assert tool.schema == {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("status", "words", "code"),
    [
        (504, "The prompt took too long", "provider_unavailable"),
        (400, "Unknown tool 'get_usage_limit' in the history", "provider_error"),
    ],
)
def test_words_that_only_resemble_a_limit_are_none(status, words, code):
    refusal = Refusal(status, json.dumps({"error": {"message": words}}), {})
    assert refusal.classify("url", "m", None).code == code
