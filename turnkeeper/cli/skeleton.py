"""What `turnkeeper plugin new` writes."""

import re

_PLUGIN = '''\
from typing import Any

from pydantic import BaseModel

from turnkeeper.plugin import Context


class Settings(BaseModel):
    greeting: str = "Hello"


def apply(ctx: Context, config: dict[str, Any]) -> None:
    settings = ctx.settings(Settings, config)

    @ctx.tool(idempotent=True)
    async def {tool}(person: str) -> str:
        """Greet a person by name."""
        return f"{{settings.greeting}}, {{person}}!"
'''

_TEST = """\
import asyncio
from pathlib import Path

from turnkeeper.plugin import Result, ToolCall
from turnkeeper.testing import Chat, ScriptedModel

AGENT = {{"agent-loop": {{}}, "{name}": {{"path": Path(__file__).parent}}}}


def test_the_model_can_greet():
    async def talk():
        model = ScriptedModel(ToolCall("{tool}", {{"person": "Ada"}}), "Done.")
        async with Chat(AGENT, model=model) as chat:
            return await chat.send("Greet Ada.")

    assert asyncio.run(talk()).results == [Result("Hello, Ada!")]
"""


def skeleton(name: str) -> dict[str, str]:
    """The tool and the test carry the name, so that two new plugins can stand side by side."""
    word = re.sub(r"\W", "_", name).lower()
    fields = {"name": name, "tool": f"greet_from_{word}"}
    return {"plugin.py": _PLUGIN.format(**fields), f"test_{word}.py": _TEST.format(**fields)}
