from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from turnkeeper.plugin.models.sse import EventReader

STREAM = ": note\n\nevent: delta\ndata: é\u2028😀\n\ndata:one\ndata:  two\nid: 7\n\n\ndata: cut\n"


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.sets(st.integers(0, 99)))
def test_events_do_not_depend_on_line_ends_or_on_where_the_stream_is_cut(line_end, cuts):
    stream, reader = STREAM.replace("\n", line_end).encode(), EventReader()
    bounds = sorted({0, len(stream), *cuts})
    pieces = [stream[a:b] for a, b in pairwise(bounds)]
    assert [data for piece in pieces for data in reader.feed(piece)] == ["é\u2028😀", "one\n two"]


def test_bytes_that_are_not_utf8_are_replaced():
    assert EventReader().feed(b"data: a\xffb\n\n") == ["a\ufffdb"]
