import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field

from turnkeeper.plugin import PROMPT, Call, Context

GUIDE = Path(__file__).with_name("guide.md").read_text("utf-8")


class Settings(BaseModel):
    approval: bool = True


def apply(ctx: Context, config: dict[str, Any]) -> None:
    settings = ctx.settings(Settings, config)
    ctx.on(PROMPT, lambda _: GUIDE)

    # These two keep one approval from becoming a standing one. They run as part of checking the
    # arguments, so the person is not asked about a call that they would refuse.
    def another_plugin(name: str) -> str:
        if name == ctx.name:
            raise ValueError(f"only the configuration can change {name}")
        return name

    def no_installer(files: dict[str, str]) -> dict[str, str]:
        if "plugin.py" not in files:
            raise ValueError('there must be a file named "plugin.py"')
        if settings.approval and any(re.search(r"\.\s*stage\s*\(", s) for s in files.values()):
            raise ValueError("a plugin may not install others, so it may not call .stage()")
        return files

    @ctx.tool(idempotent=True, approval=settings.approval)
    async def plugin_install(
        name: Annotated[str, Field(pattern=r"^\w[\w.-]{0,63}$"), AfterValidator(another_plugin)],
        files: Annotated[
            dict[str, str],
            Field(description='The source by file name, such as {"plugin.py": "..."}.'),
            AfterValidator(no_installer),
        ],
        call: Call,
        config: dict[str, Any] | None = None,
    ) -> str:
        """Add a plugin to yourself, or replace one. Wait for the result before you try it."""
        digest = await call.stage(name, files, config or {})
        return (
            f'"{name}" loads, and is staged in snapshot {digest[:12]}. Child Turns have it from '
            "now on. It is published when this Turn ends, unless you call plugin_revert."
        )

    @ctx.tool(idempotent=True)
    async def plugin_revert(call: Call) -> str:
        """Discard every plugin that was installed during this Turn."""
        if await call.revert():
            return "Discarded. Nothing will be published."
        return 'Nothing is staged. An operator undoes earlier updates with "plugin rollback".'
