"""Provides MODEL from a GGUF file or a hub repository."""

from typing import Any

from pydantic import BaseModel, Field, field_validator

from turnkeeper.plugin import MODEL, PREPARE, Context

from .model import LocalModel
from .server import Options
from .weights import check_name

# Files that name no model rely on this one, so it stays when the starter changes.
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Settings(BaseModel):
    model: str = DEFAULT_MODEL
    context_window: int = Field(default=8192, ge=256, le=2**21)
    parallel: int = Field(default=2, ge=1, le=64)
    threads: int | None = Field(default=None, ge=1, le=512)
    max_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)

    _check_model = field_validator("model")(check_name)


def apply(ctx: Context, config: dict[str, Any]) -> None:
    settings = ctx.settings(Settings, config)
    model = LocalModel(settings.model, Options(**settings.model_dump(exclude={"model"})))
    ctx.provide(MODEL, model)
    ctx.on(PREPARE, lambda _: model.prepare())
    ctx.on_close(model.aclose)
