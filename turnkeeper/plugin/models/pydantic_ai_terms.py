"""Pydantic AI's errors and usage in our terms, for the two plugins that are built on it.

Its classes are known here by name, so that a worker that does not use it never imports it.
"""

import json
from typing import Any

from turnkeeper.plugin import StepError, Usage
from turnkeeper.plugin.models.error_table import Kind
from turnkeeper.plugin.models.refusals import Refusal, redacted

# Where the table finds no more than an outage or a refusal, the error's class may say more.
_KINDS = {
    "ModelQuotaExceededError": Kind.QUOTA,
    "ModelContextWindowExceededError": Kind.TOO_LONG,
    "ModelNotFoundError": Kind.NO_MODEL,
}
# For an error that has no status. With 200, its code decides, as for any error in a stream.
_STATUSES = {
    "ModelRateLimitError": 429,
    "ModelAuthenticationError": 401,
    "ModelRequestRejectedError": 400,
    "BaseException": 200,
}
# No provider's error came with these, so the table has nothing to read.
_BROKEN = {
    *("ModelConnectionError", "ModelRequestTimeout", "ConcurrencyLimitExceeded"),
    *("ModelEmptyResponseError", "ModelInvalidResponseError"),
}
_CODES = {
    "ContentFilterError": "refused",
    "OutputTokenLimitExceeded": "output_limit",
    "ToolRetriesExceeded": "retries_exceeded",
    "OutputRetriesExceeded": "retries_exceeded",
    "UsageLimitExceeded": "run_limit",
}
_GOOGLE_LOGIN = "Set GOOGLE_APPLICATION_CREDENTIALS"
_AWS_LOGIN = "Set AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY,"
_LOGINS = {
    "DefaultCredentialsError": _GOOGLE_LOGIN,
    "RefreshError": _GOOGLE_LOGIN,
    "NoCredentialsError": _AWS_LOGIN,
    "TokenRetrievalError": _AWS_LOGIN,
}


def pydantic_ai_failure(error: BaseException, *, key: str | None = None) -> StepError:
    """What an error of Pydantic AI's, or of an SDK beneath it, means for the Turn."""
    classes = [each.__name__ for each in type(error).__mro__]
    if fix := _first(_LOGINS, classes):
        message = f"The provider's credentials are missing or expired. {fix} where workers run."
        return StepError(message, code="bad_api_key")
    said = redacted(str(getattr(error, "message", error)), key) or classes[0]
    if "ModelAPIError" not in classes and not _BROKEN.intersection(classes):
        return StepError(
            f"The run failed: {said}.", code=_first(_CODES, classes) or "provider_error"
        )
    refusal = _refusal(error, said, classes)
    kind = Kind.OUTAGE if _BROKEN.intersection(classes) else refusal.kind
    if kind in (Kind.OTHER, Kind.NO_ROUTE, Kind.OUTAGE):
        kind = _first(_KINDS, classes) or kind
    if kind is Kind.BAD_KEY:
        # The provider's own words are left out, since they may quote part of the key.
        return StepError("The provider refused the API key or credentials.", code="bad_api_key")
    return refusal.classify("The provider", getattr(error, "model_name", ""), key, kind=kind)


def pydantic_ai_usage(usage: Any) -> Usage:
    """From a `RequestUsage` or a `RunUsage`."""
    return Usage(
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.output_reasoning_tokens,
    )


def _refusal(error: BaseException, said: str, classes: list[str]) -> Refusal:
    body = getattr(error, "body", None)
    status = getattr(error, "status_code", None) or _first(_STATUSES, classes)
    if not body:
        body = "" if hasattr(error, "status_code") else said
    headers = dict(getattr(error, "headers", None) or {})
    if (pause := getattr(error, "retry_after", None)) is not None:
        headers.setdefault("retry-after", f"{pause:f}")
    return Refusal(
        status, body if isinstance(body, str) else json.dumps(body, default=str), headers
    )


def _first(table: dict[str, Any], classes: list[str]) -> Any:
    return next((table[name] for name in classes if name in table), None)
