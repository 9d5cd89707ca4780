from typing import Any

from turnkeeper.plugin import MODEL, PREPARE, Context

from .messages import ANTHROPIC_URL, Messages, Settings


def apply(ctx: Context, config: dict[str, Any]) -> None:
    settings = ctx.settings(Settings, config)
    # Other clients take this URL with or without the version, so people write both.
    settings.base_url = settings.base_url.removesuffix("/v1")
    key = settings.key(default_env="ANTHROPIC_API_KEY", default_url=ANTHROPIC_URL)
    model = Messages(settings, key)
    ctx.provide(MODEL, model)
    ctx.on(PREPARE, key.check)
    ctx.on_close(model.aclose)
