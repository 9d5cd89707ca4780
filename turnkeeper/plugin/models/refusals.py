"""Reads a provider's error, in any of the shapes that servers give it, and says what follows."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from turnkeeper.plugin import ContextOverflow, QuotaExceeded, StepError, Unavailable
from turnkeeper.plugin.models.error_table import IMPLIED_STATUS, TABLE, Kind, Pause, plain
from turnkeeper.plugin.models.reply import Json
from turnkeeper.plugin.models.resets import stated_reset, window_reset

LONGEST_PAUSE = 60
"""Seconds. A provider that asks for more is not retried; the message waits in plain sight."""

_CODES = ("code", "type", "status", "reason", "error_type", "error_code", "Code")
_MESSAGES = ("message", "Message", "msg", "detail", "error_msg", "title")
_DETAILS = ("details", "violations", "metadata", "innererror", "inner_error")
# Validators quote the request after these. What a person wrote must not decide what an error is.
_QUOTED_INPUT = re.compile(r"""['"]input['"]: |input_value=|received messages=""")


class Refusal(Exception):
    """An error response, or an error event in a stream. Its body says more than its status."""

    def __init__(self, status: int, body: str, headers: Mapping[str, str]) -> None:
        # A proxy's error, then the one that it wraps, and so on.
        layers = list(islice(_layers(body), 4)) or [{}]
        parts = [part for layer in layers for part in _parts(layer)]
        said = [text for layer in layers if (text := _message(layer))]
        names = [str(part[key]) for part in parts for key in _CODES if part.get(key)]
        limits = [str(part["quotaId"]) for part in parts if "quotaId" in part]  # Google's
        own_words = (_QUOTED_INPUT.split(text[:2000].lower())[0] for text in said)

        self.error = layers[0]
        self.message = said[-1] if said else ""
        self.words = " ".join(". ".join([*names, *limits, *own_words]).lower().split())
        self._codes = set(map(plain, names))
        self.status = self._implied_status(names) if status == 200 else status

        now, headers = datetime.now(UTC), _headers(headers, parts)
        self.resets_at = stated_reset(parts, self.words, headers, now)
        if self.status in (402, 403, 429):
            self.resets_at = self.resets_at or window_reset(headers, now)
        self.pause = (self.resets_at - now).total_seconds() if self.resets_at else None

    @property
    def kind(self) -> Kind:
        signs = self.status, self._codes, self.words, self._pause_length
        return next(row.kind for row in TABLE if row.fits(*signs))

    def classify(
        self, url: str, model: str, key: str | None, *, kind: Kind | None = None
    ) -> StepError:
        """`kind` overrules the table, for a caller that knows more than the body says."""
        cause = redacted(self.message, key)
        said = cause or f"HTTP {self.status}"
        match kind or self.kind:
            case Kind.QUOTA:
                message = f"The provider's usage limit is reached: {said}."
                return QuotaExceeded(message, resets_at=self.resets_at)
            case Kind.OUTAGE:
                message = f"{url} cannot serve now: {said}."
                brief = self._pause_length != "long"
                return Unavailable(message, retry_after=self.pause, brief=brief)
            case Kind.TOO_LONG:
                return ContextOverflow(f"The prompt is too long for the model: {said}.")
            case Kind.FILTERED:
                message = f"The provider's content filter refused the prompt: {said}."
                return StepError(message, code="refused")
            case Kind.BAD_KEY:
                # The provider's own words are left out, since they quote part of the key.
                fault = "refused the API key. Check" if key else "wants an API key. Set"
                return StepError(f"{url} {fault} the variable in api_key_env.", code="bad_api_key")
            case Kind.NO_MODEL:
                message = f'{url} has no model "{model}". Check the model setting.'
                message += f" It said: {cause}." if cause else ""
                return StepError(message, code="model_not_found")
            case Kind.NO_ROUTE:
                message = f"{url} does not stream completions (HTTP {self.status}). Check base_url."
                return StepError(message, code="bad_base_url")
            case Kind.OTHER:
                return StepError(f"{url} refused the request: {said}.")

    @property
    def _pause_length(self) -> Pause | None:
        if self.pause is None:
            return None
        return "long" if self.pause > LONGEST_PAUSE else "short"

    def _implied_status(self, names: list[str]) -> int:
        if not self.message and self._codes <= {"message", "completed"}:
            return 200  # no error, but a page, or an answer that was not streamed
        for name in (*names, str(self.error.get("status_code")), str(self.error.get("http_code"))):
            if re.fullmatch("[45][0-9][0-9]", name):
                return int(name)
        for status, pattern in IMPLIED_STATUS:
            if any(re.search(pattern, code) for code in self._codes):
                return status
        return 500


def _layers(body: str) -> Iterator[Json]:
    value = _parsed(body)
    if value is None and not body.lstrip().startswith(("<", "{")):
        value = body
    while error := _error_in(value):
        yield error
        match error:
            case {"metadata": {"raw": raw}} if raw:  # OpenRouter
                value = _parsed(raw) or raw if isinstance(raw, str) else raw
            case _:  # LiteLLM and others quote their upstream's body in their own message.
                text = _message(error)
                start = re.search(r'\{\s*("type": ?"error",\s*)?"error":', text)
                value = _parsed(text[start.start() :]) if start else None


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        value = json.JSONDecoder().raw_decode(text.strip())[0]
        return value if isinstance(value, dict | list) else None
    return None


def _error_in(value: Any) -> Json:
    match value:
        case [first, *_]:  # Gemini
            return _error_in(first) if isinstance(first, dict) else {}
        case {"base_resp": {"status_code": code} as response} if code:
            # Named, because Zhipu has the same numbers for other things.
            return {"code": f"minimax {code}", "message": response.get("status_msg")}
        case {"error": dict(error)} | {"Error": dict(error)} | {"detail": dict(error)} if error:
            return error
        case {"error": str(text), "message": str(message)} if text and message:
            return {"type": text, **value}
        case {"error": str(text)} if text:  # xAI, Ollama
            return {**value, "message": text}
        case {"error": [dict(error), *_]} | {"errors": [dict(error), *_]}:
            return error
        case dict():
            return value
        case str() if value.strip():
            return {"message": value}
    return {}


def _message(error: Json, depth: int = 3) -> str:
    match next((error[key] for key in _MESSAGES if error.get(key)), ""):
        case [dict(inner), *_] | dict(inner) if depth:  # a validator's findings, as from Mistral
            place = inner.get("loc")
            where = ".".join(map(str, place)) + ": " if isinstance(place, list) else ""
            return where + _message(inner, depth - 1)
        case text:
            return str(text)


def _parts(value: object, depth: int = 3) -> Iterator[Json]:
    """An error, and the objects in it that tell more."""
    for part in value[:20] if isinstance(value, list) else [value]:
        if isinstance(part, dict) and depth:
            yield part
            for key in _DETAILS:
                yield from _parts(part.get(key), depth - 1)


def _headers(own: Mapping[str, str], parts: list[Json]) -> dict[str, str]:
    """With those that OpenRouter puts in the body."""
    sets = [own, *(part["headers"] for part in parts if isinstance(part.get("headers"), dict))]
    return {name.lower(): str(value) for each in sets for name, value in each.items()}


def redacted(text: str, key: str | None) -> str:
    """One short line, without the key or anything that looks like a part of one."""
    if key:
        text = re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", "[key]", text, flags=re.ASCII)
    text = re.sub(r"\bsk-[\w*-]{4,}", "[key]", text, flags=re.ASCII)
    return " ".join(text.split())[:300].rstrip(".。")
