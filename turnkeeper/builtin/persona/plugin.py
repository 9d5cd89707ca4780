from typing import Any

from pydantic import BaseModel

from turnkeeper.plugin import PROMPT, Context


class Settings(BaseModel):
    text: str


def apply(ctx: Context, config: dict[str, Any]) -> None:
    settings = ctx.settings(Settings, config)
    ctx.on(PROMPT, lambda _: settings.text)
