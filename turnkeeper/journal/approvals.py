"""Questions that wait for a person."""

from datetime import timedelta
from typing import Any

from turnkeeper.core import notices
from turnkeeper.core.events import ApprovalEvent, DecisionEvent
from turnkeeper.core.message import Message
from turnkeeper.core.steps import decision
from turnkeeper.core.views import ApprovalView
from turnkeeper.journal.conversation import Conversation
from turnkeeper.journal.database import Connection
from turnkeeper.journal.results import close_call


async def request(
    conversation: Conversation, message: Message, call: str, tool: str, arguments: Any
) -> None:
    """Ask about one call. The approval's id is that of its event: unique, and short to type."""
    id = str(conversation.last_event + 1)
    expires_at = conversation.now + timedelta(seconds=conversation.limits.approval_expiry)
    await conversation.db.execute(
        "UPDATE calls SET approval = $2, expires_at = $3 WHERE id = $1", call, id, expires_at
    )
    notice = notices.approval(id, tool, arguments)
    event = ApprovalEvent(text=notice, approval=id, tool=tool, arguments=arguments)
    conversation.emit(event, message)


async def open_approvals(db: Connection, running: list[Message]) -> list[ApprovalView]:
    rows = await db.fetch(
        """SELECT approval AS id, m.id AS message, name AS tool, arguments, expires_at
           FROM calls JOIN messages m ON m.key = calls.message
           WHERE calls.message = ANY($1) AND stage = 'ask' AND expires_at > now()
           ORDER BY approval::bigint""",
        [message.key for message in running],
    )
    return [ApprovalView(**row) for row in rows]


async def record(
    conversation: Conversation, message: Message, approval: ApprovalView, *, allow: bool
) -> None:
    """An allowed tool call goes on to run. For any other call, the decision is its result."""
    call = await conversation.db.fetchrow(
        """UPDATE calls SET approved = $3,
               stage = CASE WHEN $3 AND kind = 'tool' THEN 'tool' ELSE stage END
           WHERE message = $1 AND approval = $2 RETURNING id, stage""",
        *(message.key, approval.id, allow),
    )
    assert call is not None
    conversation.emit(DecisionEvent(approval=approval.id, allow=allow), message)
    if call["stage"] == "ask":
        await close_call(conversation, message, call["id"], decision(allow=allow))
