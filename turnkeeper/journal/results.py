"""Closes calls."""

from turnkeeper.core.effects import Result
from turnkeeper.core.events import ToolResultEvent
from turnkeeper.core.message import Message
from turnkeeper.core.text import clean, shorten
from turnkeeper.journal.conversation import Conversation
from turnkeeper.journal.files import store_files

_EVENT_TEXT_LIMIT = 2_000


async def close_call(
    conversation: Conversation, message: Message, call: str, result: Result
) -> None:
    """Store a call's result whole. The first result stands."""
    text = clean(result.text)
    files = await store_files(conversation.db, message.key, result.attachments)
    kind = await conversation.db.fetchval(
        """UPDATE calls SET stage = 'done', ok = $2, result = $3, snapshot = NULL, files = $4
           WHERE id = $1 AND stage <> 'done' RETURNING kind""",
        *(call, result.ok, text, files),
    )
    if kind == "tool":
        shown = shorten(text[:_EVENT_TEXT_LIMIT], len(text))
        conversation.emit(ToolResultEvent(text=shown, call=call, ok=result.ok), message)
