from typing import Annotated, Any

from pydantic import BaseModel, StringConstraints

from turnkeeper.plugin import Child, Context


class Settings(BaseModel):
    approval: bool = False


def apply(ctx: Context, config: dict[str, Any]) -> None:
    settings = ctx.settings(Settings, config)

    @ctx.tool(idempotent=True, approval=settings.approval)
    async def subagent(task: Annotated[str, StringConstraints(pattern=r"\S")]) -> Child:
        """Hand a task to a fresh copy of yourself, and get its answer.

        It has your tools but sees nothing of this conversation, so say all that it needs to know
        and what it should report. Several calls at once run side by side.
        """
        return Child(task)
