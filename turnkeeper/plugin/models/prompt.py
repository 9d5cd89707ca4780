"""Turns a transcript into a prompt that every API accepts."""

import json
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from turnkeeper.plugin import Attachment, Entry, ToolCall


def portable(entries: Sequence[Entry]) -> Iterator[Entry]:
    """Give tool calls ids, names and arguments that every API accepts.

    They are whatever some model once wrote, and one bad call would spoil the rest of the Session.
    """
    used: set[str] = set()
    unanswered: deque[str] = deque()

    def mend(call: ToolCall) -> ToolCall:
        call_id, number = call.id, len(used)
        while call_id in used or not re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call_id):
            call_id, number = f"call{number:05}", number + 1
        used.add(call_id)
        unanswered.append(call_id)
        name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "_"
        given = call.arguments
        return ToolCall(name, given if isinstance(given, dict) else {"unparsed": given}, call_id)

    for entry in entries:
        if entry.role == "tool":
            if unanswered:
                text = entry.text if entry.text.strip() else "(no output)"
                yield replace(entry, call_id=unanswered.popleft(), text=text)
        elif entry.calls:
            yield replace(entry, calls=tuple(map(mend, entry.calls)))
        elif entry.role == "user" or entry.text.strip():
            yield entry


def user_parts(entry: Entry, *, images: bool) -> list[str | Attachment]:
    """A person's message as images and non-blank texts, with their own words last."""
    parts: list[str | Attachment] = []
    for file in entry.attachments:
        name = json.dumps(file.name, ensure_ascii=False)
        if not file.is_image:
            parts.append(f"<file name={name}>\n{file.data.decode(errors='replace')}\n</file>")
        elif images and re.fullmatch("image/(png|jpeg|gif|webp)", file.media_type):
            parts.append(file)
        else:
            parts.append(f"[The image {name} is attached, but you cannot see it.]")
    return [*parts, entry.text] if entry.text.strip() else parts or ["(empty message)"]
