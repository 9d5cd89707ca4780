"""What Codex is sent for a message."""

import base64
import json
from contextlib import aclosing

from turnkeeper.plugin import Attachment, ContextOverflow, Turn

from .records import native_turn
from .rpc import Json
from .thread import Thread

_IMAGES = {"image/png", "image/jpeg", "image/gif", "image/webp"}
_MAX_CHARACTERS = 2**20
_CONTINUE = "Your work on my last request was cut off. Continue it, and give your answer."
_RETURN_TO = (
    "Your work on an earlier request of mine was cut off. Continue it now, and give your answer. "
    "It is the one that begins:\n\n{beginning}"
)


async def input_for(turn: Turn, thread: Thread) -> list[Json]:
    """What to send Codex: the message, or a request to continue if the thread has it already."""
    earlier = {anchor.id for anchor in turn.earlier_anchors if anchor.thread == thread.id}
    if earlier:
        others_came_between = False
        async with aclosing(thread.records()) as records:
            async for record in records:
                inputs = set(native_turn(record).inputs)
                others_came_between |= bool(inputs - earlier)
                if inputs & earlier:
                    return [_text(_reminder(turn) if others_came_between else _CONTINUE)]
    return _message(turn)


def _message(turn: Turn) -> list[Json]:
    """The attachments, then the person's own words."""
    parts = [_attached(attachment) for attachment in turn.attachments]
    parts += [_text(turn.text)] if turn.text.strip() else []
    # Codex would refuse it too, or far above its limit just hang up, which looks like an outage.
    if (length := sum(len(part.get("text", "")) for part in parts)) > _MAX_CHARACTERS:
        raise ContextOverflow(
            f"With its text files this message has {length:,} characters, and Codex takes "
            f"{_MAX_CHARACTERS:,}. Send less, or put the files in Codex's folder."
        )
    return parts


def _reminder(turn: Turn) -> str:
    names = ", ".join(attachment.name for attachment in turn.attachments)
    return _RETURN_TO.format(beginning=turn.text[:200] or names)


def _attached(attachment: Attachment) -> Json:
    if attachment.media_type in _IMAGES:
        data = base64.b64encode(attachment.data).decode()
        return {"type": "image", "url": f"data:{attachment.media_type};base64,{data}"}
    name = json.dumps(attachment.name, ensure_ascii=False)
    if attachment.is_image:
        return _text(f"[The image {name} is attached, but you cannot see it.]")
    return _text(f"<file name={name}>\n{attachment.data.decode(errors='replace')}\n</file>")


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
