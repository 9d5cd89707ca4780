"""Pydantic AI's agent. In the workflow's own module, the sandbox would build it for every run."""

import os

from pydantic_ai import Agent
from pydantic_ai.durable_exec.temporal import TemporalDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


async def echo(text: str) -> str:
    """Give the text back."""
    return text


_provider = OpenAIProvider(base_url=os.environ["BENCH_MODEL_URL"], api_key="none")
agent = Agent(
    OpenAIChatModel("m", provider=_provider),
    name="bench",
    tools=[echo],
    capabilities=[TemporalDurability()],
)
