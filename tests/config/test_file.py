from pathlib import Path

import pytest

from turnkeeper.cli.agents import agent_with_model, configured_agents, parse_model
from turnkeeper.config.file import load_config
from turnkeeper.core.errors import ConfigError

SAMPLE = """[agents.default.plugins]
agent-loop = {}
local = {}
persona = { text = '''Sois brève.
Très.''' }
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path("turnkeeper.toml")


def test_the_default_file_need_not_exist(file):
    assert load_config(None).agents == {}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_means_the_same_however_an_editor_saved_it(file, encoding, newline):
    file.write_text(SAMPLE, encoding, newline=newline)
    assert load_config(None).agents["default"].plugins["persona"]["text"] == "Sois brève.\nTrès."


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"[limit]", 'limit is not a setting. Did you mean "limits"?'),
        (b"[limits]\nmax_queue = 3", 'Did you mean "max_queued"?'),
        (b"[limits]\nmax_queued = '3'", "limits.max_queued: Input should be a valid integer."),
        (b"[agents.a.plugin]", 'Did you mean "plugins"?'),
        (b"[agents.'a b'.plugins]", '"a b" is not'),
        (b"[agents.a]\nhost = ''\nplugins = {}", "agents.a.host must be"),
        (b"agents = 1", "agents:"),
        (b"\n[agents", "not valid TOML"),
        (b"\n# caf\xe9", "line 2 is not UTF-8"),
        (b"[agents.a.plugins]\nagent-lop = {}", 'Did you mean "agent-loop"?'),
        (b"[agents.a.plugins]\nagent-loop = {}", 'agents.a has no model. Add "openai" or'),
        (b"[agents.a.plugins]\nopenai = { modle = 'm' }", 'Did you mean "model"?'),
        pytest.param(b"#" * 2**21, "1 MiB", id="huge"),
        pytest.param(b"a = " + b"[" * 5000, "nested", id="deep"),
    ],
)
async def test_a_fault_is_one_line_that_starts_with_the_file(file, content, expected):
    file.write_bytes(content)
    with pytest.raises(ConfigError) as caught:
        await configured_agents(load_config(None))
    [line] = str(caught.value).splitlines()
    assert line.startswith("turnkeeper.toml: ")
    assert expected in line


async def test_another_model_keeps_the_rest_of_a_configured_agent(file):
    file.write_text(SAMPLE, "utf-8")
    model = parse_model("openai:qwen3:8b", "http://127.0.0.1:1/v1", None)
    draft = await agent_with_model(model, load_config(None), "default")
    assert {plugin.name for plugin in draft.snapshot.plugins} == {"agent-loop", "persona", "openai"}
