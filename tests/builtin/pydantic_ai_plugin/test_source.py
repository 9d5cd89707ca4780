import shutil
import sys

import pytest

from turnkeeper.core.errors import UnfitSnapshot
from turnkeeper.testing import Chat

AGENT = """
import myapp.words
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

agent = Agent(TestModel())

@agent.tool_plain
def version():
    from myapp.words import VERSION
    from . import words
    return VERSION + words.VERSION + myapp.words.VERSION
"""


def write(folder, version):
    (folder / "myapp").mkdir(exist_ok=True)
    (folder / "myapp/agent.py").write_text(AGENT)
    (folder / "myapp/words.py").write_text(f"VERSION = {version!r}")


async def test_two_snapshots_each_run_their_own_source_in_one_process(tmp_path):
    plugins = {"pydantic-ai": {"files": ["myapp"], "agent": "myapp.agent:agent"}}
    finders, chats = list(sys.meta_path), []
    for version in "ab":
        write(tmp_path, version)
        chats.append(Chat(plugins, base=tmp_path))
    shutil.rmtree(tmp_path / "myapp")

    async with chats[0] as old, chats[1] as new:
        assert (await old.send("go")).results[0].text == "aaa"
        assert (await new.send("go")).results[0].text == "bbb"
    assert "myapp" not in sys.modules
    assert not [f for f in sys.meta_path if f not in finders and "turnkeeper" in repr(f)]


async def test_an_agent_may_be_installed_on_the_worker_instead(tmp_path, monkeypatch):
    (tmp_path / "installed_agent.py").write_text(
        "from pydantic_ai import Agent\nagent = Agent('test')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    async with Chat({"pydantic-ai": {"agent": "installed_agent:agent"}}) as chat:
        assert "success" in (await chat.send("go")).text


@pytest.mark.parametrize(
    ("code", "settings", "cause"),
    [
        ("", {"agent": "mine.agent"}, 'agent: must look like "module:name"'),
        ("", {"agent": "yours:agent"}, "No module named 'yours'. List it in `files`"),
        ("", {}, "module 'mine' has no attribute 'agent'"),
        ("agent = 1", {}, "mine:agent is not a Pydantic AI agent"),
        ("agent = 1 / 0", {}, r"ZeroDivisionError: division by zero \(mine.py:8\)"),
        ("", {"usage_limits": {"requests": 1}}, "usage_limits.*request_limit"),
        ("agent = Agent(model)\ndef f(db): ...", {"deps": "mine:f"}, "mine:f.*'db'.*sender"),
    ],
)
async def test_a_wrong_setting_is_named_when_the_agent_loads(chat, code, settings, cause):
    with pytest.raises(UnfitSnapshot, match=cause):
        async with chat(code, **settings):
            pass
