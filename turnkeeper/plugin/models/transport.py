"""The HTTP stream of a completion.

A plugin may import only its own folder, so the other model plugins link to the files they share.
"""

import asyncio
import io
import json
import string
from collections.abc import Callable, Mapping
from urllib.parse import quote, urlsplit

import aiohttp
from aiohttp.http import HttpProcessingError
from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from yarl import URL

from turnkeeper.plugin import Completion, StepError, Turn, Unavailable, Usage

from .pool import noticing_closure, open_pool
from .refusals import Refusal, redacted
from .reply import Json, Reply
from .sse import EventReader

_TRACER = trace.get_tracer("turnkeeper")


class Endpoint:
    """One URL that streams completions, and the pool of connections to it."""

    def __init__(self, base_url: str, path: str) -> None:
        base = URL(base_url)
        bare = base.with_path(base.raw_path.rstrip("/") + path, encoded=True)
        self._shown = str(bare.with_user(None))
        # As it was typed, since it may be signed.
        query = quote(urlsplit(base_url).query, safe=string.punctuation)
        self._url = URL(f"{bare}?{query}", encoded=True)
        self._pool: aiohttp.ClientSession | None = None

    async def complete(
        self, turn: Turn, body: Json, reply: Reply, *, headers: Mapping[str, str], key: str | None
    ) -> Completion:
        """Send `body`, once. `key` is given only so that no error repeats it."""
        with _TRACER.start_as_current_span(
            f"chat {body['model']}",
            kind=trace.SpanKind.CLIENT,
            attributes={"gen_ai.operation.name": "chat", "gen_ai.request.model": body["model"]},
            # A provider's error may quote the prompt.
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            traced = dict(headers)
            TraceContextTextMapPropagator().inject(traced)
            try:
                return await self._send(turn, body, reply, traced, key)
            except StepError as error:
                span.set_status(trace.StatusCode.ERROR, error.code)
                raise
            finally:
                span.set_attribute("gen_ai.usage.input_tokens", reply.usage.input_tokens)
                span.set_attribute("gen_ai.usage.output_tokens", reply.usage.output_tokens)

    async def _send(
        self, turn: Turn, body: Json, reply: Reply, headers: Mapping[str, str], key: str | None
    ) -> Completion:
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        headers = {"content-type": "application/json", "accept": "text/event-stream", **headers}
        self._pool = self._pool or open_pool(self._url)
        request = self._pool.post(
            self._url, data=io.BytesIO(content), headers=headers, allow_redirects=False
        )
        try:
            async with request as response:
                with noticing_closure(response):
                    await _read(response, reply, turn.alive)
        except Refusal as refusal:
            raise refusal.classify(self._shown, body["model"], key) from None
        except aiohttp.InvalidURL:
            message = f"{self._shown} is not an address that can be used. Check base_url."
            raise StepError(message, code="bad_base_url") from None
        except aiohttp.ClientHttpProxyError as error:  # its text holds the proxy's password
            raise Unavailable(
                f"The proxy refused to connect to {self._shown}: HTTP {error.status}."
            ) from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Unavailable(
                f"Cannot connect to {self._shown}: {_reason(error, key)}. "
                "Check base_url, and that the server is running."
            ) from None
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            if reply.stop is None:
                cause = _reason(error, key)
                raise Unavailable(f"The connection to {self._shown} broke: {cause}.") from None
        finally:
            if reply.usage != Usage():
                turn.count(reply.usage)
        return reply.completion()

    async def aclose(self) -> None:
        if self._pool:
            await self._pool.close()


async def _read(response: aiohttp.ClientResponse, reply: Reply, alive: Callable[[], None]) -> None:
    if response.status >= 300 or response.content_type != "text/event-stream":
        body = b""
        async for piece in response.content.iter_any():
            if len(body := body + piece) > 2**16:
                break
        raise Refusal(response.status, body.decode(errors="replace"), response.headers)
    events = EventReader()
    async with asyncio.timeout(None) as grace:
        while piece := await response.content.readany():
            alive()  # also for the comments that servers send while a model reads its prompt
            for data in events.feed(piece):
                _take(data.strip(), reply)
            if reply.stop is not None and grace.when() is None:
                # Read on for the usage and to free the connection, but do not wait on a straggler.
                grace.reschedule(asyncio.get_running_loop().time() + 1)


def _take(data: str, reply: Reply) -> None:
    if data == "[DONE]":
        reply.stop = reply.stop or ""
    elif data:
        try:
            event = json.loads(data)
            if event.get("error") or event.get("object") == "error":
                raise Refusal(200, data, {})
            reply.take(event)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise Unavailable("The provider sent an event that cannot be read.") from None


def _reason(error: BaseException, key: str | None) -> str:
    """aiohttp's own texts repeat the URL, whose query may hold a secret."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return redacted(str(error.certificate_error), key)
        case aiohttp.ClientProxyConnectionError():
            return f"the proxy at {error.host}:{error.port} cannot be reached"
        case aiohttp.ClientConnectorError():
            return redacted(str(error.os_error), key) or "it closed the connection"
        case TimeoutError():
            return "it did not answer in time"
        case aiohttp.ClientResponseError() | HttpProcessingError():
            return "its reply is not HTTP"
        case OSError(strerror=str(words)):
            return redacted(words.partition(" for http")[0], key)
    return "its reply was incomplete or garbled"
