from typing import Any

from turnkeeper.plugin import MODEL, PREPARE, Context, StepError

from .settings import Settings


def apply(ctx: Context, config: dict[str, Any]) -> None:
    settings = ctx.settings(Settings, config)
    try:
        from .model import DirectModel
    except ModuleNotFoundError as error:
        fix = 'pip install "turnkeeper[pydantic-ai]"'
        raise StepError(f"{error.name} is missing. Install it with: {fix}") from None
    model = DirectModel(settings)
    ctx.provide(MODEL, model)
    ctx.on(PREPARE, model.prepare)
    ctx.on_close(model.aclose)
