"""Makes Pydantic AI's model, set to send each request once."""

import re
from contextlib import AsyncExitStack
from typing import Any, cast

from pydantic_ai import ModelSettings
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class

from turnkeeper.plugin import StepError
from turnkeeper.plugin.models import redacted

from .hang_up import watched_client
from .settings import Settings


def make_model(settings: Settings, key: str | None, closing: AsyncExitStack) -> Model:
    """This blocks: it imports an SDK, which may then look for credentials."""
    given = {"base_url": settings.base_url, "api_key": key}
    arguments = settings.provider | {name: value for name, value in given.items() if value}
    if settings.model.startswith("google"):
        arguments["http_client"] = client = watched_client()
        closing.push_async_callback(client.aclose)

    def provider(name: str) -> Provider[Any]:
        return infer_provider_class(name)(**arguments) if arguments else infer_provider(name)

    try:
        model = infer_model(settings.model, provider)
    except Exception as error:  # each SDK has errors of its own
        raise _unusable(settings.model, error, key) from None
    if model.system == "bedrock" and (meta := getattr(cast(Any, model).client, "meta", None)):
        # boto3 takes no `max_retries` for a request, and would send a throttled one five times.
        service = "bedrock-runtime"
        meta.events.unregister(f"needs-retry.{service}", unique_id=f"retry-config-{service}")
    return model


def request_settings(settings: Settings, model: Model, max_tokens: int | None) -> ModelSettings:
    chosen = {
        # These two cache nothing unless they are asked to.
        "cache": True if model.system in ("anthropic", "bedrock") else None,
        "max_tokens": settings.max_tokens,
        "temperature": settings.temperature,
        "extra_body": settings.extra_body or None,
        **settings.model_settings,
        "max_retries": None if "max_retries" in model.unsupported_settings else 0,
    }
    chosen["max_tokens"] = max_tokens or chosen["max_tokens"]
    return cast(ModelSettings, {name: v for name, v in chosen.items() if v is not None})


def _unusable(name: str, error: Exception, key: str | None) -> StepError:
    """Pydantic AI's advice is for a program. This is for a configuration file."""
    text = str(error)
    if isinstance(error, ImportError) and (fix := re.search(r"pip install [^`]+", text)):
        return StepError(f"{name} needs its provider's SDK. Install it with: {fix[0]}")
    if variable := re.search(r"`(\w+_(?:KEY|TOKEN))` environment variable", text):
        message = (
            f"{variable[1]} is not set. Set it to your API key where Turnkeeper's workers run."
        )
        return StepError(message, code="bad_api_key")
    if "`region_name`" in text:
        fix_region = 'Set AWS_DEFAULT_REGION, or provider = { region_name = "…" }.'
        return StepError(f"{name} needs a region. {fix_region}")
    return StepError(f"{name} cannot be used: {redacted(text, key)}. Check its settings.")
