from typing import Any

from pydantic import BaseModel, Field, field_validator

from turnkeeper.plugin import MODEL, Context

from .model import Fallback


class Settings(BaseModel):
    models: list[str] = Field(min_length=1)

    @field_validator("models")
    @classmethod
    def _each_once(cls, names: list[str]) -> list[str]:
        if len(set(names)) < len(names):
            raise ValueError("must name each model once")
        return names


def apply(ctx: Context, config: dict[str, Any]) -> None:
    settings = ctx.settings(Settings, config)
    ctx.provide(MODEL, Fallback(settings.models, ctx.gather(MODEL, settings.models)))
