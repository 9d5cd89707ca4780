"""Codex driven from a chat app, set up as docs/codex-from-your-phone.md says."""

import re
import textwrap
import tomllib
from pathlib import Path

import pytest

from tests.support.channels.chat import Chat
from tests.support.channels.telegram import TOKEN, TelegramStandIn
from tests.support.codex_model import patch, run, say

GUIDE = Path(__file__).parents[3] / "docs" / "codex-from-your-phone.md"


@pytest.fixture
async def app(monkeypatch):
    monkeypatch.setenv("TELEGRAM_TOKEN", TOKEN)
    async with TelegramStandIn() as app:
        yield app
    assert app.violations == []


async def test_codex_asks_in_the_chat_and_does_only_what_is_approved(app, agent, rig, llm, repo):
    [block] = re.findall(r"```toml\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    config = tomllib.loads(textwrap.dedent(block))
    here = agent(approval_policy="untrusted")["codex"]
    llm.on("tidy up", run("touch denied"))
    llm.on("tidy up", patch("patched"))
    llm.on("tidy up", say("Tidied."))

    chat = Chat(app, rig)
    binding = config["bindings"]["phone"] | {"allow_from": [chat.ann]}
    await chat.start(binding=binding)
    await rig.publish({"codex": config["agents"]["coder"]["plugins"]["codex"] | here}, name="coder")
    await chat.say("tidy up")

    await chat.sees("touch denied")
    await chat.command("deny")
    change = await chat.sees("file_change")
    assert str(repo / "patched") in change.text and "\nhi" in change.text
    await chat.acknowledged(chat.app.press(change, "Approve", sender=chat.ann))

    await chat.sees("Tidied.")
    assert [path.name for path in repo.iterdir()] == ["patched"]
