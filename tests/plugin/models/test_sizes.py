"""A model without end is cut off, and below the limits its reply costs linear time."""

import json
import time
import tracemalloc

import pytest

from tests.support.models import call, hang, raw, say
from turnkeeper.core.sizes import MAX_CALLS, MAX_OUTPUT
from turnkeeper.plugin import Entry, Request, StepError
from turnkeeper.plugin.models import ModelId
from turnkeeper.plugin.models.chat_reply import ChatReply
from turnkeeper.plugin.models.sse import EventReader
from turnkeeper.plugin.models.tokens import window_shown_by

MILLION = "x" * 1_000_000
MODEL = ModelId(api="/chat", server="sizes", name="m", key_variable="KEY")


@pytest.mark.parametrize(
    ("actions", "cause"),
    [
        ([say(*[MILLION] * 5)], "text went over"),
        ([raw("data: "), *[raw(MILLION)] * 34], "One event"),
        ([call("t", {"a": MILLION})] * 5, "arguments"),
        ([call("t")] * (MAX_CALLS + 1), "calls at once"),
    ],
    ids=["text", "no newline", "arguments", "calls"],
)
async def test_a_stream_is_cut_off_at_a_limit_and_not_at_its_end(provider, actions, cause):
    with pytest.raises(StepError, match=cause) as raised:
        await provider.answer(*actions, hang())
    assert raised.value.code == "output_too_large"


def test_a_stream_of_what_is_never_shown_has_an_end_too():
    reader, comment = EventReader(), f":{MILLION}\n".encode()
    with pytest.raises(StepError, match="stream went over"):
        for _ in range(200):
            reader.feed(comment)


def reply_to(deltas):
    class Unseen:
        """A request that is not streamed shows its Turn nothing."""

    reply = ChatReply(Unseen(), Request(stream=False), MODEL)
    for delta in deltas:
        reply.take({"choices": [{"delta": delta}]})
    return reply


def named(arguments):
    return {"tool_calls": [{"function": {"name": "t", "arguments": arguments}}]}


def test_reasoning_that_is_not_streamed_is_limited_too():
    with pytest.raises(StepError, match="reasoning went over"):
        reply_to([{"reasoning": MILLION}] * 5)


PIECE = " " * 38 + "{}"


@pytest.mark.parametrize(
    "delta",
    [
        named(PIECE),
        {"content": " " * len(PIECE)},
        {"reasoning_content": PIECE},
        {"reasoning_details": [{"type": "reasoning.text", "text": PIECE}]},
        {"content": [{"type": "thinking", "thinking": [{"text": PIECE}]}]},
    ],
    ids=["arguments", "blanks", "reasoning", "details", "parts"],
)
def test_a_long_reply_in_small_pieces_takes_linear_time(delta):
    # Copying all that came before, for each piece, would move 200 GB.
    began = time.process_time()
    reply = reply_to([named('{"a": "'), *[delta] * (MAX_OUTPUT // len(PIECE) - 1)])
    assert len(reply.calls) == 1 and reply.usage().output_tokens > MAX_OUTPUT // 5
    assert time.process_time() - began < 5


def test_calls_with_one_name_and_no_id_part_where_their_object_ends():
    first = json.dumps({"a": '}"}\\', "b": {"c": "{"}})
    reply = reply_to(map(named, [*first, "{", "}"]))
    assert [each.arguments for each in reply.calls] == [first, "{}"]


def test_a_long_run_of_one_letter_is_measured_in_little_memory():
    tracemalloc.start()
    try:
        assert window_shown_by(Request(entries=[Entry("user", MILLION)]), 10, MODEL) is None
        assert tracemalloc.get_traced_memory()[1] < 10 * len(MILLION)
    finally:
        tracemalloc.stop()
