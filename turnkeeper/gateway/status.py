"""How things stand: in one conversation, in all of them, and with the servers."""

import asyncio
from collections.abc import Awaitable
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.service import RPCError

from turnkeeper.core.errors import ServerUnavailable
from turnkeeper.core.inputs import PLAIN_NAME
from turnkeeper.core.views import Conversations, Health, PendingMessages, Status
from turnkeeper.gateway.openapi import refusals
from turnkeeper.gateway.parameters import CONVERSATION, MAX_NUMBER, Conversation, engine_of
from turnkeeper.journal import reads

router = APIRouter(tags=["status"])

_PROBE_TIMEOUT = 3
_AFTER = "The last page's `next`."


class Probe(BaseModel):
    status: Literal["ok"] = "ok"


@router.get(CONVERSATION)
async def read_status(
    request: Request,
    source: Conversation,
    approvals_after: Annotated[
        int, Query(ge=0, le=MAX_NUMBER, description="The last reply's `next_approval`.")
    ] = 0,
) -> Status:
    """A conversation that was never used is idle, in its first Session."""
    return await reads.read_status(engine_of(request).journal, source, approvals_after)


@router.get("/v1/conversations")
async def list_conversations(
    request: Request,
    binding: Annotated[str | None, Query(pattern=f"^{PLAIN_NAME.pattern}$")] = None,
    limit: Annotated[int, Query(ge=1, le=1_000)] = 100,
    after: Annotated[
        str | None, Query(pattern=r"^[0-9]{1,17}\.[0-9]{1,18}$", description=_AFTER)
    ] = None,
) -> Conversations:
    """The most recently used first, of one binding or of all."""
    journal = engine_of(request).journal
    return await reads.list_conversations(journal, binding=binding, limit=limit, after=after)


@router.get("/v1/pending")
async def list_pending(
    request: Request,
    limit: Annotated[int, Query(ge=1, le=1_000)] = 100,
    after: Annotated[
        str | None, Query(pattern=r"^[0-9]{1,17}\.[0-9a-f]{1,40}$", description=_AFTER)
    ] = None,
) -> PendingMessages:
    """Each message for which someone is still due an answer, and why. The oldest come first."""
    return await reads.list_pending(engine_of(request).journal, limit=limit, after=after)


@router.get("/v1/health")
async def read_health(request: Request) -> Health:
    """The messages for which someone is still due an answer, in all and by binding."""
    return await reads.read_health(engine_of(request).journal)


@router.get("/livez")
async def livez() -> Probe:
    """The process answers."""
    return Probe()


@router.get("/readyz", responses=refusals("unavailable"))
async def readyz(request: Request) -> Probe:
    """Postgres and Temporal answer, so a message would be accepted."""
    engine = engine_of(request)
    client = engine.dispatch.client
    namespace = DescribeNamespaceRequest(namespace=client.namespace)
    probes = {
        "Postgres": engine.journal.value("SELECT 1"),
        "Temporal": client.workflow_service.describe_namespace(namespace),
    }
    answers = await asyncio.gather(*map(_answers, probes.values()))
    # This route needs no token, so it names no address and no cause.
    if down := [name for name, answered in zip(probes, answers, strict=True) if not answered]:
        raise ServerUnavailable(f"{' and '.join(down)} cannot be reached.")
    return Probe()


async def _answers(probe: Awaitable[object]) -> bool:
    try:
        await asyncio.wait_for(probe, _PROBE_TIMEOUT)
    except (ServerUnavailable, RPCError, TimeoutError):
        return False
    return True
