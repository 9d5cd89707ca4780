"""The stand-in model as each maker's service, with the settings that a user would write for it."""

import json
import re
from contextlib import AsyncExitStack

import pytest

from tests.support.models import ModelServer, call, say, think
from turnkeeper.testing import Chat

BUDGET = {"type": "enabled", "budget_tokens": 2000}
MAKERS = {
    # The plugin, the dialect of Chat Completions, and the settings
    "responses": ("openai", "openai", {"model": "gpt-5.6", "api": "responses"}),
    "anthropic": (
        "anthropic",
        "plain",
        {"model": "claude-opus-5-5", "thinking": {"type": "adaptive"}},
    ),
    "anthropic-budget": ("anthropic", "plain", {"model": "claude-sonnet-4-5", "thinking": BUDGET}),
    "azure": ("openai", "azure", {"model": "gpt-5.1"}),
    "deepseek": ("openai", "deepseek", {"model": "deepseek-v4-pro"}),
    "kimi": ("openai", "kimi", {"model": "kimi-k2.6"}),
    "gemini": ("openai", "gemini", {"model": "gemini-3.5-flash"}),
    "openrouter": ("openai", "openrouter", {"model": "google/gemini-3.5-flash"}),
    "mistral": ("openai", "mistral", {"model": "magistral-medium-latest"}),
    "groq": ("openai", "groq", {"model": "openai/gpt-oss-120b"}),
    "ollama": ("openai", "ollama", {"model": "qwen3"}),
    "vllm": ("openai", "alternating", {"model": "gemma-3", "alternate_roles": True}),
}
WANT_REASONING_BACK = ("responses", "anthropic", "deepseek", "gemini", "openrouter")


class Maker(ModelServer):
    """Unless scripted, it answers "3 rounds" with three calls of `work`, and thinks each time."""

    def __init__(self, name, **options):
        self.name = name
        self.plugin, dialect, self._settings = MAKERS[name]
        super().__init__(dialect=dialect, handler=self.works, **options)

    def settings(self, **more):
        return {"base_url": getattr(self, f"{self.plugin}_url"), **self._settings, **more}

    def agent(self, **more):
        return {"agent-loop": {}, self.plugin: self.settings(**more)}

    def chat(self, setup=None, plugins=None, **more):
        return Chat(self.agent(**more) | (plugins or {}), setup=setup or Work())

    def works(self, request):
        thought = think(f"thought {len(self.requests)}", f" of {self.name}.")
        if is_summary(request):
            return [thought, say("Work was done.")]
        if not (asked := re.search(r"(\d+) rounds", request.last_user_text)):
            return None
        if (done := rounds_done(request)) == int(asked[1]):
            return [thought, say("All ", "done.")]
        return [thought, say(f"Round {done + 1}."), call("work", {"round": done + 1})]

    def prompts(self):
        """Each request as a provider's cache sees it: its parts, in order, to the byte."""
        for body in (request.body for request in self.requests):
            start = [body.get(field) for field in ("tools", "system", "instructions")]
            yield [json.dumps(part) for part in (*start, *body.get("messages", body.get("input")))]

    def reasoning(self):
        """All that it has issued: what is sealed, and the thoughts of `works`."""
        return [value for value in self.memory.issued if value.startswith(("sealed", "thought"))]

    def reasoning_in(self, request):
        sent = json.dumps(request.body)
        return [value for value in self.reasoning() if value in sent]


def is_summary(request):
    return request.system.startswith("Summarise")


def rounds_done(request):
    role, text = request.messages[-1]
    return int(found[1]) if role == "tool" and (found := re.match(r"did (\d+)", text)) else 0


class Work:
    """A `setup` that adds the tool `work`, whose results have `size` characters."""

    def __init__(self, size=0):
        self.size = size
        self.rounds = []

    def __call__(self, ctx):
        @ctx.tool()
        async def work(round: int) -> str:
            self.rounds.append(round)
            return f"did {round} ".ljust(self.size, "x")


@pytest.fixture
async def serve():
    """Starts a `Maker`. A test that expects refusals clears `refused`."""
    started = []
    async with AsyncExitStack() as stack:

        async def start(name, **options):
            started.append(await stack.enter_async_context(Maker(name, **options)))
            return started[-1]

        yield start
    assert [refusal for maker in started for refusal in maker.refused] == []
