import asyncio
from typing import Any

from turnkeeper.plugin import PROMPT, Context, Tool, Turn

from .connection import ServerConnection
from .settings import Settings
from .tools import Toolbox


def apply(ctx: Context, config: dict[str, Any]) -> None:
    servers = ctx.settings(Settings, config).servers
    connections = [ServerConnection(name, settings) for name, settings in servers.items()]
    toolboxes = [Toolbox(connection) for connection in connections]

    async def tools() -> list[Tool]:
        each = await asyncio.gather(*(toolbox.tools() for toolbox in toolboxes))
        return [tool for offered in each for tool in offered]

    async def outages(_: Turn) -> str:
        """Lets the model tell the person why it cannot help."""
        await tools()
        return "\n".join(
            f'The MCP server "{connection.name}" is out of reach: {connection.fault}.'
            for connection in connections
            if connection.fault
        )

    ctx.tools_from(tools)
    ctx.on(PROMPT, outages)
    ctx.on_close(lambda: asyncio.gather(*(connection.aclose() for connection in connections)))
