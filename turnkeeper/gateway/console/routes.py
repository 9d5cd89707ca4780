"""The page holds no data and needs no token. All that it shows, it reads from the API."""

import time
from functools import cache
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from turnkeeper.core.errors import NotFound
from turnkeeper.gateway.grants import Keys, Operator, SignIn
from turnkeeper.gateway.parameters import engine_of
from turnkeeper.gateway.tokens import Token, issue
from turnkeeper.journal.agents import published_agents

router = APIRouter(tags=["console"])

LINK_TTL = 3_600
SESSION_TTL = 86_400

_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = [
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{use} 'none'" for use in ("base-uri", "form-action", "frame-ancestors")),
    # The browser then refuses to parse any string as markup, whatever our scripts do.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
]
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class ConsoleSettings(BaseModel):
    agents: list[str]
    namespace: str = Field(description="Temporal's.")
    temporal_ui: str | None


def sign_in_link(url: str, token: str) -> str:
    """It expires and does not hold `token`. A browser sends its fragment to no server or proxy."""
    return f"{url}/console/#key={Keys(token).sign(SignIn(expires=int(time.time()) + LINK_TTL))}"


@router.post("/v1/console/sessions")
async def sign_in(request: Request, response: Response) -> Token:
    """Trade a sign-in link's key or the API's token for a session, which the browser can keep."""
    return issue(request, response, Operator(expires=time.time() + SESSION_TTL))


@router.get("/v1/console")
async def read_site(request: Request) -> ConsoleSettings:
    """What the console needs to offer agents and to link to Temporal's UI."""
    engine = engine_of(request)
    return ConsoleSettings(
        agents=sorted(agent.name for agent in await published_agents(engine.journal)),
        namespace=engine.dispatch.client.namespace,
        temporal_ui=request.app.state.temporal_ui,
    )


@router.get("/", include_in_schema=False)
@router.get("/console", include_in_schema=False)
async def enter() -> Response:
    return RedirectResponse("console/")  # relative, for a proxy that adds a prefix


@router.get("/console/{name:path}", include_in_schema=False)
async def read_file(name: str) -> Response:
    if not (found := _files().get(name or "index.html")):
        raise NotFound("The console has no such file.")
    content, media_type = found
    return Response(content, media_type=media_type, headers=_HEADERS)


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    return {
        path.name: (path.read_bytes(), _MEDIA_TYPES[path.suffix])
        for path in Path(__file__).with_name("static").iterdir()
        if path.suffix in _MEDIA_TYPES
    }
