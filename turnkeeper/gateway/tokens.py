"""Makes conversation tokens, which an app hands to a browser in place of the API's own."""

import time
from datetime import UTC, datetime
from typing import get_args

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from turnkeeper.core.errors import BadInput
from turnkeeper.core.inputs import DEFAULT_AGENT, check_name
from turnkeeper.core.settings import suggest
from turnkeeper.gateway.grants import Guest, Keys, Operator, Right
from turnkeeper.gateway.parameters import (
    CONVERSATION,
    Body,
    Conversation,
    NameField,
    engine_of,
)
from turnkeeper.journal import reads
from turnkeeper.journal.agents import published_agents

router = APIRouter(tags=["tokens"])

MAX_TTL = 7 * 86_400


class TokenBody(Body):
    ttl: float = Field(default=3_600, gt=0, le=MAX_TTL, strict=True, description="In seconds.")
    sender: NameField | None = Field(
        default=None, description="The sender of its messages. It commands only that sender's."
    )
    agent: NameField | None = Field(
        default=None, description="The agent of Sessions that it opens. By default, the open one's."
    )
    rights: list[Right] = Field(
        default=list(get_args(Right)), description="What it may do besides reading."
    )


class Token(BaseModel):
    token: str
    expires_at: datetime


def issue(request: Request, response: Response, grant: Guest | Operator) -> Token:
    keys: Keys = request.app.state.keys
    response.headers["Cache-Control"] = "no-store"
    return Token(token=keys.sign(grant), expires_at=datetime.fromtimestamp(grant.expires, UTC))


@router.post(f"{CONVERSATION}/tokens")
async def create_token(
    request: Request, response: Response, source: Conversation, body: TokenBody | None = None
) -> Token:
    """A token for this conversation alone, which is safe to hand to a browser."""
    body, journal = body or TokenBody(), engine_of(request).journal
    if body.sender is not None:
        check_name("sender", body.sender)
    if body.agent is not None:
        check_name("agent's name", body.agent)
        known = sorted(agent.name for agent in await published_agents(journal))
        if body.agent not in known:
            raise BadInput(f'There is no agent "{body.agent}". {suggest(body.agent, known)}')
    # The token always names an agent. Otherwise its holder could send `new`, and so leave the
    # Session's agent for the default one.
    agent = body.agent or (await reads.read_status(journal, source)).agent or DEFAULT_AGENT
    guest = Guest(
        expires=time.time() + body.ttl,
        binding=source.binding,
        conversation=source.name,
        sender=body.sender,
        agent=agent,
        rights=sorted(set(body.rights)),
    )
    return issue(request, response, guest)
