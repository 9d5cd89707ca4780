from typing import Any, Literal

from turnkeeper.plugin import MODEL, PREPARE, Context
from turnkeeper.plugin.models import ChatCompletions, ChatSettings

from .responses import Responses

OPENAI_URL = "https://api.openai.com/v1"


class Settings(ChatSettings):
    base_url: str = OPENAI_URL
    api: Literal["responses", "chat"] | None = None

    @property
    def speaks_responses(self) -> bool:
        if self.api:
            return self.api == "responses"
        # The two APIs name their fields differently, and release 0.1.0 spoke only Chat Completions.
        return self.base_url == OPENAI_URL and "extra_body" not in self.model_fields_set


def apply(ctx: Context, config: dict[str, Any]) -> None:
    settings = ctx.settings(Settings, config)
    key = settings.key(default_env="OPENAI_API_KEY", default_url=OPENAI_URL)
    model = (Responses if settings.speaks_responses else ChatCompletions)(settings, key)
    ctx.provide(MODEL, model)
    ctx.on(PREPARE, key.check)
    ctx.on_close(model.aclose)
