"""Where channels in webhook mode post. Each checks its own signature, so no token is asked for."""

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from turnkeeper.core.errors import NotFound
from turnkeeper.gateway.inbound import Inbound

router = APIRouter(include_in_schema=False)


@router.post("/webhooks/{binding}")
async def receive_webhook(request: Request, binding: str) -> JSONResponse:
    inbound: Inbound | None = request.app.state.inbound.get(binding)
    if inbound is None or inbound.reception.settings.listens:
        raise NotFound("No binding in webhook mode has this name.")
    reply = await inbound.channel.webhook(
        dict(request.headers), await request.body(), inbound.reception.receive
    )
    return JSONResponse(reply.body, reply.status)
