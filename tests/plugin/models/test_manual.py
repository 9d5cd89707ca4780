"""What docs/models.md promises to those who paste from it."""

import tomllib

import pytest

from tests.docs.manual import Example, code_spans
from turnkeeper.builtin.openai.plugin import Settings
from turnkeeper.plugin import MODEL
from turnkeeper.testing import Chat

LINES = [line for line in code_spans("models.md") if line.startswith(("openai = ", "anthropic = "))]


@pytest.mark.parametrize("line", LINES)
async def test_each_providers_line_loads(line):
    async with Chat({"agent-loop": {}, **tomllib.loads(line)}) as chat:
        assert chat.agent.registry.require(MODEL).settings.model == "…"


@pytest.mark.parametrize(
    ("settings", "responses"),
    [
        ({}, True),
        ({"api": "chat"}, False),
        ({"extra_body": {"top_p": 0.9}}, False),
        ({"extra_body": {"top_p": 0.9}, "api": "responses"}, True),
        ({"base_url": "http://127.0.0.1:11434/v1"}, False),
    ],
)
def test_responses_is_the_default_only_for_openai_and_new_files(settings, responses):
    assert Settings(model="m", **settings).speaks_responses == responses


async def test_the_example_of_a_provider_answers(model, tmp_path):
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme/plugin.py").write_text(Example("models.md", "class Acme").text)
    acme = {"path": "acme", "model": "m", "base_url": model.openai_url}
    async with Chat({"agent-loop": {}, "acme": acme}, base=tmp_path) as chat:
        reply = await chat.send("hi")

    assert reply.text == reply.streamed == "echo: hi"
