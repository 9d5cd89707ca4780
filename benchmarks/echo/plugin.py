"""The tool of the `rounds` benchmark. It has the defaults, so it is never run twice."""

from typing import Any

from turnkeeper.plugin import Context


def apply(ctx: Context, config: dict[str, Any]) -> None:
    @ctx.tool()
    async def echo(text: str) -> str:
        """Give the text back."""
        return text
