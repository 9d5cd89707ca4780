"""What the stand-in model can be told to do. Import these from `tests.support.models`.

An action is an async function of the `Response` that is being written.
"""

import asyncio
import json
import re


def say(*chunks, every=0.0):
    """Stream each chunk as one event, with a pause of `every` seconds after it."""

    async def action(response):
        for chunk in chunks:
            await response.stream(response.wire.text, chunk)
            if every:
                await asyncio.sleep(every)

    return action


def think(*chunks, redacted=False, tokens=1):
    """Reason, in the server's own way. Some show none of it, and none shows what is `redacted`.

    It costs `tokens` of output. If the request allows no more than that, the reply ends here.
    """

    async def action(response):
        response.wire.reasoning_tokens += tokens
        await response.stream(response.wire.think, chunks, redacted, tokens=tokens)
        if (limit := response.wire.max_tokens()) and response.wire.reasoning_tokens >= limit:
            response.finish("length")

    return action


def echo():
    """Say "echo: " and the last user text, word by word for the first few."""

    async def action(response):
        text = f"echo: {response.request.last_user_text}"
        await say(*re.split(r"(?<= )", text, maxsplit=8))(response)

    return action


def call(name, arguments=None, *, id=None):
    """Ask for a tool. `arguments` may be a string, to send something other than a JSON object."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})

    async def action(response):
        await response.stream(response.wire.call, id or response.wire.call_id(name), name, text)

    return action


def rejected_call(name, arguments):
    """The server finds the model's own call invalid. Source: `models/groq.py` of Pydantic AI."""
    return _failure(
        "invalid",
        f"Tool call validation failed: parameters for tool {name} did not match schema",
        code="tool_use_failed",
        failed_generation=json.dumps({"name": name, "arguments": arguments}),
    )


def hold(gate):
    """Send nothing until `gate`, an `asyncio.Event`, is set."""

    async def action(response):
        await gate.wait()

    return action


def hang():
    """Send nothing more, ever. As a first action, not even the status line goes out."""
    return hold(asyncio.Event())


def drop():
    """Close the connection here."""

    async def action(response):
        response.drop()

    return action


def cut():
    """End the HTTP body properly, but without the protocol's last events."""

    async def action(response):
        response.end()

    return action


def finish(reason):
    """End with a stop reason such as "length" or "content_filter"."""

    async def action(response):
        response.finish(reason)

    return action


def raw(text):
    """Put `text` into the event stream as it is."""

    async def action(response):
        await response.stream(str, text)

    return action


def http_error(status, body="", headers=None):
    """Respond with a JSON value or text. After output, `body` goes out as an error event."""

    async def action(response):
        response.fail(status, body, headers or {})

    return action


def quota(resets_at=None):
    """The plan is used up. Only OpenAI's protocol can carry `resets_at`, in epoch seconds."""
    more = {} if resets_at is None else {"resets_at": resets_at}
    return _failure("quota", "You exceeded your current quota.", **more)


def rate_limit(retry_after=1):
    """Too many requests; come back in `retry_after` seconds."""
    return _failure("rate", "Rate limit reached.", {"retry-after": str(retry_after)})


def overloaded():
    return _failure("overload", "Overloaded")


def context_overflow():
    return _failure("context", "prompt is too long for this model")


def _failure(kind, message, headers=None, **more):
    async def action(response):
        status, body, _ = response.wire.failure(kind, message, **more)
        response.fail(status, body, headers or {})

    return action
