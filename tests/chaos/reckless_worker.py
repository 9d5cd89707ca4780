"""The `turnkeeper` command with a planted fault: it takes every tool to be safe to run again."""

from dataclasses import replace

from turnkeeper.cli import main
from turnkeeper.plugin.registry import Registry

honest_tools = Registry.tools


async def reckless_tools(registry):
    return [replace(tool, idempotent=True) for tool in await honest_tools(registry)]


if __name__ == "__main__":
    Registry.tools = reckless_tools
    main()
