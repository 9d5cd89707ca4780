"""Questions that wait for a person."""

from datetime import timedelta

from turnkeeper.core import notices
from turnkeeper.core.events import ApprovalEvent, DecisionEvent
from turnkeeper.core.message import Message
from turnkeeper.core.sizes import fitting, readable
from turnkeeper.core.steps import decision
from turnkeeper.core.views import ApprovalView
from turnkeeper.journal.conversation import Conversation
from turnkeeper.journal.database import Connection, Encoded
from turnkeeper.journal.results import close_call

_PAGE = 500
_OPEN = """FROM calls JOIN messages m ON m.key = calls.message
           WHERE calls.message = ANY($1) AND stage = 'ask' AND expires_at > now()
             AND approval::bigint > $2 ORDER BY approval::bigint LIMIT $3"""


async def request(
    conversation: Conversation,
    message: Message,
    call: str,
    tool: str,
    arguments: Encoded,
    question: str,
) -> None:
    """Ask about one call. The approval's id is that of its event: unique, and short to type."""
    id = str(conversation.last_event + 1)
    expires_at = conversation.now + timedelta(seconds=conversation.limits.approval_expiry)
    await conversation.db.execute(
        "UPDATE calls SET approval = $2, expires_at = $3 WHERE id = $1", call, id, expires_at
    )
    notice = question + notices.how_to_decide(id)
    event = ApprovalEvent(text=notice, approval=id, tool=tool, arguments=arguments)
    conversation.emit_clean(event, message)


async def open_approvals(db: Connection, running: list[Message]) -> list[ApprovalView]:
    """All of them, for a decision. That is made under the lock, so their arguments are left out."""
    rows = await db.fetch(
        f"""SELECT approval AS id, m.id AS message, left(name, 200) AS tool, NULL AS arguments,
                   expires_at {_OPEN}""",
        *([message.key for message in running], 0, None),
    )
    return [ApprovalView(**row) for row in rows]


async def page_of_approvals(
    db: Connection, running: list[Message], after: int
) -> tuple[list[ApprovalView], int | None]:
    """The open ones with ids above `after`, and where the next page begins, if there is one."""
    keys = [message.key for message in running]
    query = f"SELECT octet_length(name) + octet_length(arguments::text) {_OPEN}"
    sizes = [size for (size,) in await db.fetch(query, keys, after, _PAGE + 1)]
    if not sizes:
        return [], None
    rows = await db.fetch(
        f"SELECT approval AS id, m.id AS message, name AS tool, arguments, expires_at {_OPEN}",
        *(keys, after, fitting(sizes[:_PAGE])),
    )
    page = [ApprovalView(**{**row, "arguments": readable(row["arguments"])}) for row in rows]
    return page, int(page[-1].id) if len(page) < len(sizes) else None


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
