"""Turns bytes into text, and makes any Python string safe to store and send."""

from typing import Any


def decode(data: bytes, errors: str = "strict") -> str:
    """UTF-8, or what a byte order mark says: Windows editors add one, PowerShell writes UTF-16."""
    # Not a detector such as chardet, which takes a log with colour codes for a binary file.
    import webencodings

    return webencodings.decode(data, "utf-8", errors)[0]


def clean(text: str) -> str:
    """Replace NUL and lone surrogates with U+FFFD. Valid text comes back unchanged."""
    if not text.isascii():
        # The round trip also joins a surrogate pair whose halves arrived in separate chunks.
        text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text.replace("\0", "\ufffd")


def clean_json(value: Any) -> Any:
    """`clean` every string in a JSON value."""
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, dict):
        return {clean_json(key): clean_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [clean_json(item) for item in value]
    return value


def one_line(text: str, limit: int = 300) -> str:
    """`text` on a single line of at most `limit` characters."""
    line = clean(" ".join(text.split(maxsplit=limit + 1)[: limit + 1]))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def shorten(start: str, length: int) -> str:
    """The `start` of a text that has `length` characters in all, with a note if more follow."""
    if len(start) >= length:
        return start
    return f"{start}\n[Shortened: these are the first {len(start):,} of {length:,} characters.]"
