"""Tells from a provider's error what kind of failure it is."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any

from turnkeeper.plugin import ContextOverflow, QuotaExceeded, StepError, Unavailable
from turnkeeper.plugin.models.reply import Json

LONGEST_PAUSE = 60
"""Seconds. A provider that asks for more is not retried; the message waits in plain sight."""


_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|prompt is too long|maximum context length"
    r"|exceeds? (the )?(available |model's )?context"
)
_QUOTA = re.compile(r"insufficient_quota|usage_limit_reached|billing_error")
_PLAN_LIMIT = re.compile(r"(usage|spend|spending) limit|credit balance")
_NO_MODEL = re.compile(r"model_not_found|(invalid|unknown) model|model.*(not found|not exist)")
_STATUS_OF = {
    "invalid_api_key": 401,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit": 429,
    "slow_down": 429,
    "invalid_request_error": 400,
}


class Refusal(Exception):
    """An error response, or an error event in a stream. Its body says more than its status."""

    def __init__(self, status: int, body: str, headers: Mapping[str, str]) -> None:
        self.error = _error_in(body)
        self.message = str(self.error.get("message") or self.error.get("detail") or "")
        self.words = f"{self.error.get('type')} {self.error.get('code')} {self.message}".lower()
        self.pause = _pause(headers.get("retry-after", ""))
        if status == 200 and (self.message or "type" in self.error):
            implied = next((code for word, code in _STATUS_OF.items() if word in self.words), 500)
            code = self.error.get("code")
            status = code if isinstance(code, int) and 400 <= code < 600 else implied
        self.status = status

    def classify(self, url: str, model: str, key: str | None) -> StepError:
        status, words, pause = self.status, self.words, self.pause
        said = redacted(self.message, key) or f"HTTP {status}"
        long_pause = pause is not None and pause > LONGEST_PAUSE
        plan_limit = status < 500 and pause is None and _PLAN_LIMIT.search(words)
        if status == 402 or _QUOTA.search(words) or plan_limit or (status == 429 and long_pause):
            message = f"The provider's usage limit is reached: {said}."
            return QuotaExceeded(message, resets_at=self._resets_at())
        if status == 413 or (status != 429 and _OVERFLOW.search(words)):
            return ContextOverflow(f"The prompt is too long for the model: {said}.")
        if status == 401:
            # The provider's own words are left out, since they quote part of the key.
            fault = "refused the API key. Check" if key else "wants an API key. Set"
            return StepError(f"{url} {fault} the variable in api_key_env.", code="bad_api_key")
        if status < 500 and (_NO_MODEL.search(words) or (status == 404 and "model" in words)):
            message = f'{url} has no model "{model}". Check the model setting.'
            return StepError(message, code="model_not_found")
        if status < 400 or status in (404, 405, 501):
            message = f"{url} does not stream completions (HTTP {status}). Check base_url."
            return StepError(message, code="bad_base_url")
        # llama.cpp reports input that its model cannot take as a 500, and no retry would help.
        unfit = status == 500 and re.search("is not supported|roles must alternate", words)
        if (status in (408, 409, 429) or status >= 500) and not unfit:
            message = f"{url} cannot serve now: {said}."
            return Unavailable(message, retry_after=pause, brief=not long_pause)
        return StepError(f"{url} refused the request: {said}.")

    def _resets_at(self) -> datetime | None:
        with suppress(KeyError, TypeError, ValueError, OverflowError, OSError):
            return datetime.fromtimestamp(float(self.error["resets_at"]), UTC)
        with suppress(TypeError, ValueError, OverflowError):
            seconds: Any = self.error.get("resets_in_seconds", self.pause)
            return datetime.now(UTC) + timedelta(seconds=float(seconds))
        return None


def _error_in(body: str) -> Json:
    """The error object of a body, in any of the shapes that servers give it."""
    with suppress(ValueError, LookupError, AttributeError):
        value = json.loads(body)
        value = value[0] if isinstance(value, list) else value
        error = value.get("error") or value
        return error if isinstance(error, dict) else {"message": error}
    return {} if body.lstrip().startswith(("<", "{")) else {"message": body}


def _pause(retry_after: str) -> float | None:
    if re.fullmatch(r"\d{1,9}(\.\d+)?", retry_after):
        return float(retry_after)
    with suppress(TypeError, ValueError, OverflowError):
        return max(0, (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds())
    return None


def redacted(text: str, key: str | None) -> str:
    if key:
        text = re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", "[key]", text)
    return " ".join(text.split())[:300].rstrip(".")
