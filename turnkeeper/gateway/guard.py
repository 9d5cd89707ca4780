"""What each request passes before it is routed. Plain ASGI, so a streamed event pays nothing."""

import json
from urllib.parse import unquote_to_bytes

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnkeeper.core.attachments import MAX_TOTAL_BYTES
from turnkeeper.core.inputs import MAX_TEXT_BYTES
from turnkeeper.gateway.grants import Grant, Guest, Keys, unauthorized
from turnkeeper.gateway.problems import Refusal

PROTECTED = "/v1"
# JSON may spell one byte of text as six, such as \u0001, and base64 spells three bytes as four.
MAX_BODY_BYTES = 6 * MAX_TEXT_BYTES + MAX_TOTAL_BYTES * 4 // 3 + 64 * 1024
MAX_VALUES = 1_000
MAX_FOREIGN_VALUES = 100_000
"""In a body whose form is not ours: a chat app's event, or an AG-UI run with its whole thread."""


class Guard:
    def __init__(self, app: ASGIApp, keys: Keys) -> None:
        self._app, self._keys = app, keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Routes match the path as it was sent, so that %2F in a name does not split it.
        path = scope["path"] = scope["raw_path"].decode("latin-1")
        headers, protected = dict(scope["headers"]), path.startswith(PROTECTED)
        try:
            grant = self._identify(scope, headers.get(b"authorization")) if protected else None
            if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
                raise _too_large()
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)
            return
        scope["state"] = {"grant": grant}
        if protected:
            # Every body is JSON, whatever it is called: `curl -d` calls it a form.
            scope["headers"] = [pair for pair in scope["headers"] if pair[0] != b"content-type"]
        most = MAX_VALUES if protected and path != "/v1/ag-ui" else MAX_FOREIGN_VALUES
        await self._app(scope, _metered(receive, most), send)

    def _identify(self, scope: Scope, authorization: bytes | None) -> Grant:
        in_url = _take_token(scope)
        if authorization is not None or in_url is None:
            scheme, _, token = (authorization or b"").partition(b" ")
            return self._keys.read(token.strip() if scheme.lower() == b"bearer" else b"")
        # EventSource cannot send a header. Nothing else has a reason to put a token in a URL.
        if scope["method"] == "GET" and scope["path"].split("/")[4:] == ["events"]:
            grant = self._keys.read(in_url)
            if isinstance(grant, Guest):
                return grant
        raise unauthorized(
            "A URL may hold only a conversation token, and only to follow events. "
            'Send the header "Authorization: Bearer TOKEN".'
        )


def _take_token(scope: Scope) -> bytes | None:
    """Remove it from the query, so that nothing further in can log or trace it."""
    fields = scope["query_string"].split(b"&")
    tokens = [field.removeprefix(b"token=") for field in fields if field.startswith(b"token=")]
    scope["query_string"] = b"&".join(f for f in fields if not f.startswith(b"token="))
    return unquote_to_bytes(tokens[-1]) if tokens else None


def _metered(receive: Receive, most_values: int) -> Receive:
    """A chunked body states no length, so it is counted as it comes."""
    size = 0
    pieces: list[bytes] = []

    async def metered() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_BODY_BYTES:
            raise _too_large()
        pieces.append(message.get("body", b""))
        if not message.get("more_body"):
            body = b"".join(pieces)
            pieces.clear()
            if _has_more_values(body, most_values):
                detail = f"The body holds more than {most_values:,} JSON values. Send fewer items."
                raise Refusal("too_large", detail)
        return message

    return metered


def _has_more_values(body: bytes, most: int) -> bool:
    """Counts without parsing, which for millions of small values takes seconds and a gigabyte."""
    if len(body) <= most:
        return False
    text = body.decode(json.detect_encoding(body), "replace")  # as the parser will read it
    text = text.replace("\\\\", "").replace('\\"', "")
    if text.count('"') > 4 * most:  # a value and its key have two each
        return True
    outside_strings = "".join(text.split('"')[::2])
    return sum(map(outside_strings.count, ",]}")) > most


def _too_large() -> Refusal:
    return Refusal("too_large", "The body is too large. Text may be 1 MiB, and attachments 10 MiB.")
