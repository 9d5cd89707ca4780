"""What the `pydantic-ai` plugin reports of a model that thinks and caches."""

from tests.support.clouds import Says
from turnkeeper.plugin import Usage
from turnkeeper.testing import Chat
from turnkeeper.testing.memory import MemoryTurn

AGENT = """
from pydantic_ai import Agent
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import GoogleProvider

agent = Agent(GoogleModel("gemini-3-flash-preview", provider=GoogleProvider(base_url={url!r})))

@agent.tool_plain
def ping() -> str:
    return "pong"
"""


async def test_an_agents_thinking_streams_and_its_usage_is_by_model(gemini, tmp_path, monkeypatch):
    counted = []
    monkeypatch.setattr(MemoryTurn, "count", lambda _, used, model: counted.append((model, used)))
    (tmp_path / "mine.py").write_text(AGENT.format(url=gemini.url))
    gemini.script = [Says(calls=[("ping", {})]), Says("Hello.", "Let me think.")]
    table = {"files": ["mine.py"], "agent": "mine:agent"}
    async with Chat({"pydantic-ai": table}, base=tmp_path) as it:
        reply = await it.send("go")
    assert (reply.streamed, reply.reasoning) == ("Hello.", "Let me think.")
    assert counted == [("gemini-3-flash-preview", Usage(100, 20, 60, 7))] * 2
