from hypothesis import example, given
from hypothesis import strategies as st

from turnkeeper.core.text import clean, clean_json, decode, one_line, shorten

ANY_STRING = st.text(st.characters() | st.sampled_from("\0\ud83d\ude42\n"))


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_valid_text_comes_back_unchanged(text):
    assert clean(text) == text


@given(ANY_STRING)
def test_any_string_becomes_storable(text):
    assert b"\0" not in clean(text).encode()


def test_an_emoji_cut_across_chunks_is_joined_and_a_lone_half_is_replaced():
    assert clean("\ud83d" + "\ude42") == "🙂"
    assert clean("a\ud83db\0") == "a\ufffdb\ufffd"


def test_json_is_cleaned_in_keys_and_values_at_any_depth():
    assert clean_json({"\0": [("\ud800", 1, None)]}) == {"\ufffd": [["\ufffd", 1, None]]}


@given(ANY_STRING, st.integers(1, 20))
def test_one_line_is_one_line_within_its_limit(text, limit):
    line = one_line(text, limit)
    assert len(line) <= limit and len(line.splitlines()) <= 1


def test_a_shortened_text_says_how_much_is_left_out():
    assert shorten("whole", 5) == "whole"
    assert shorten("ab", 5_000) == "ab\n[Shortened: these are the first 2 of 5,000 characters.]"


@given(st.text(st.characters(codec="utf-8", exclude_characters="\ufeff")))
@example("\x1b[31mFAILED\x1b[0m")  # a detector takes these for binary, UTF-7, HZ and ASCII
@example("+AGEAYgBj-")
@example("~{<:Ky2;S{#,NpJ)l6HK!#~}")
@example("a" * 300_000 + "é")
def test_utf_8_and_text_with_a_byte_order_mark_are_never_misread(text):
    assert decode(text.encode()) == text
    for encoding in "utf-8", "utf-16-le", "utf-16-be":
        assert decode(f"\ufeff{text}".encode(encoding)) == text
