"""The fixed sizes, as `testing.Chat` and a worker both apply them."""

import json

import pytest

from turnkeeper.core import notices
from turnkeeper.core.sizes import MAX_CALLS, MAX_DEPTH, MAX_OUTPUT, MAX_RESULT, MAX_VALUE, too_deep
from turnkeeper.plugin import REACT, Answer, Ask, Child, Effects, Reasoning, StepError, ToolCall
from turnkeeper.testing import Chat


def nested(depth):
    value = 1
    for _ in range(depth):
        value = {"a": value}
    return value


async def send(react, tool=None, **options):
    def setup(ctx):
        ctx.provide(REACT, react)
        if tool:
            ctx.tool(name="tool")(tool)

    async with Chat({}, setup=setup, **options) as chat:
        return await chat.send("hi")


def once(outcome):
    async def react(turn):
        return Answer("done") if turn.results else outcome

    return react


def test_depth_is_measured_exactly_and_also_of_a_value_that_holds_itself():
    loop = []
    loop += [loop, loop]
    assert not too_deep(nested(MAX_DEPTH))
    assert too_deep(nested(MAX_DEPTH + 1)) and too_deep(loop)


@pytest.mark.parametrize(
    ("outcome", "cause"),
    [
        (lambda: Answer("x" * (MAX_OUTPUT + 1)), "text went over"),
        (lambda: Effects(text="x" * (MAX_OUTPUT + 1)), "text went over"),
        (lambda: Effects([ToolCall("t")] * 100_000), f"more than {MAX_CALLS} calls"),
        (lambda: Effects([ToolCall("t", {"a": "x" * 1_000_000})] * 10), "arguments"),
        (lambda: Effects([ToolCall("t" * (MAX_OUTPUT + 1))]), "arguments"),
        (lambda: Effects([Child("x" * (MAX_OUTPUT + 1))]), "arguments"),
        (lambda: Effects([Ask("may", nested(300))]), "Ask holds is nested"),
        (lambda: Effects(state=nested(5_000)), "state is nested"),
        (lambda: Effects(state="x" * MAX_VALUE), "state went over"),
        (lambda: Answer("a", reasoning=Reasoning("p", "m", nested(600))), "reasoning is nested"),
    ],
)
async def test_a_step_past_a_limit_fails_with_its_cause(outcome, cause):
    with pytest.raises(StepError, match=cause) as raised:
        await send(once(outcome()))
    assert raised.value.code == "output_too_large"


async def test_a_value_that_could_not_be_recalled_is_not_remembered():
    with pytest.raises(StepError, match="remembered value is nested"):
        await send(lambda turn: turn.remember("key", nested(600)))


async def test_each_step_may_stream_up_to_the_limit():
    async def react(turn):
        turn.stream("x" * MAX_OUTPUT)
        return Answer("done") if turn.state else Effects(state=1)

    assert (await send(react)).text == "done"


@pytest.mark.parametrize(
    ("value", "ok", "start"),
    [
        (lambda: "x" * 3 * MAX_RESULT, True, "[This result had 30,000,000 characters."),
        (lambda: nested(600), True, '{"a": {"a": '),
        (lambda: nested(100_000), False, "The tool ran, but its result is nested too deeply"),
        (lambda: Child("x" * (MAX_OUTPUT + 1)), False, "Not run: a child Turn's text"),
    ],
)
async def test_a_wild_result_is_told_to_the_model(value, ok, start):
    [result] = (await send(once(Effects([ToolCall("tool")])), tool=value)).results
    assert (result.ok, result.text[: len(start)]) == (ok, start)


@pytest.mark.parametrize("item", [0, "\n"])
def test_a_question_is_not_much_longer_than_its_call(item):
    arguments = [item] * 100_000
    for _ in range(90):
        arguments = [arguments]
    assert len(notices.request("tool", arguments)) < 2 * len(json.dumps(arguments))
