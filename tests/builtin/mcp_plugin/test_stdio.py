import asyncio
import json
import sys

import psutil
import pytest

from tests.builtin.mcp_plugin.support import Agent, stdio
from tests.support.processes import all_end, descendants, python_running, until
from turnkeeper.core.errors import UnfitSnapshot
from turnkeeper.embedded.identity import identify
from turnkeeper.plugin import Result, ToolCall


async def test_a_server_sees_only_the_listed_variables_and_ends_with_the_agent(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("LISTED_TOKEN", "shared")
    monkeypatch.setenv("OTHER_TOKEN", "private")
    before = descendants(None)
    async with Agent(s=stdio(tmp_path, env={"MODE": "x"}, pass_env=["LISTED_TOKEN"])) as agent:
        assert descendants(None) == before  # loading starts nothing
        seen = (await agent.run(ToolCall("s__environment"))).text
        pid = int((await agent.run(ToolCall("s__pid"))).text)
        started = [identify(pid), *descendants(pid)]
        assert "shared" not in agent.agent.snapshot.to_bytes().decode()

    assert "MODE=x" in seen and "LISTED_TOKEN=shared" in seen and "private" not in seen
    assert not psutil.pid_exists(pid)
    await all_end(started)


async def test_a_call_that_kills_its_server_is_not_repeated_and_the_next_one_works(tmp_path):
    async with Agent(s=stdio(tmp_path, idempotent=True)) as agent:
        cut = await agent.run(ToolCall("s__crash"))
        assert await agent.run(ToolCall("s__add", {"a": 1, "b": 2})) == Result("3")

    assert not cut.ok and "outcome is unknown" in cut.text
    assert (tmp_path / "crashed").read_text() == "x"


async def test_a_stop_reaches_the_server_and_the_connection_lives_on(tmp_path):
    async with Agent(s=stdio(tmp_path)) as agent:
        pid = await agent.run(ToolCall("s__pid"))
        turn = asyncio.create_task(agent.run(ToolCall("s__wait")))
        await until((tmp_path / "waiting").exists)

        turn.cancel()

        await until((tmp_path / "cancelled").exists)
        assert await agent.run(ToolCall("s__pid")) == pid


async def test_a_hung_server_does_not_outlive_a_killed_worker(tmp_path):
    script = """if True:
        import asyncio, json, sys
        from turnkeeper.plugin import ToolCall
        from turnkeeper.testing import Chat, ScriptedModel

        async def main():
            plugins = {"agent-loop": {}, "mcp": {"servers": {"s": json.loads(sys.argv[1])}}}
            async with Chat(plugins, model=ScriptedModel(ToolCall("s__freeze"))) as chat:
                await chat.send("go")

        asyncio.run(main())
    """
    environment = {"TMPDIR": str(tmp_path)}
    async with python_running(script, json.dumps(stdio(tmp_path)), env=environment) as worker:
        await until((tmp_path / "frozen").exists)
        started = descendants(worker.pid)

    assert started
    await all_end(started)


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"command": ["no-such-program"]}, "the program no-such-program was not found"),
        ({"command": ["true"], "cwd": "/no/such/folder"}, "its cwd /no/such/folder is not a"),
        ({"command": ["true"], "pass_env": ["NOT_SET_ANYWHERE"]}, "NOT_SET_ANYWHERE is not set"),
        ({"command": ["true"]}, "it closed the connection"),
        ({"command": ["sh", "-c", "cat >/dev/null"], "connect_timeout": 0.2}, "did not answer"),
    ],
)
async def test_the_agent_answers_without_a_broken_server_and_is_told_why(server, cause):
    async with Agent(s=server) as agent:
        assert (await agent.send("hello")).text == "ok"

    assert cause in agent.model.requests[0].system


async def test_a_failed_server_has_its_last_words_logged(caplog):
    async with Agent(s={"command": [sys.executable, "-c", "exit('no such repository')"]}) as agent:
        await agent.send("hello")

    assert "last wrote: no such repository" in caplog.text


async def test_a_hanging_server_is_waited_for_only_once():
    hanging = {"command": ["sh", "-c", "cat >/dev/null"], "start_wait": 0.2}
    async with Agent(s=hanging) as agent:
        assert (await agent.send("hello")).text == "ok"

        later = asyncio.create_task(agent.send("again"))
        for _ in range(100):  # rounds of the event loop, in which no timer has to fire
            await asyncio.sleep(0)
        assert later.done()
    assert "still starting" in agent.model.requests[1].system


@pytest.mark.parametrize(
    ("servers", "cause"),
    [
        ({"s": {}}, "servers.s: give either command or url"),
        ({"s": {"command": "uvx server"}}, "servers.s.command: Input should be a valid list"),
        ({"s": {"command": ["x"], "aproval": True}}, 'Did you mean "approval"'),
        ({"s": {"command": ["x"], "approval": "commit"}}, "true, false or a list"),
        ({"s": {"command": ["x"], "token_env": "T"}}, "token_env does not go with command"),
        ({"s": {"command": ["x"], "env": {"GH_TOKEN": "hunter2"}}}, "its variable in pass_env"),
        ({"s": {"url": "http://127.0.0.1", "headers": {"X-Api-Key": "hunter2"}}}, "headers_env"),
        ({"s": {"url": "http://me:hunter2@127.0.0.1"}}, "must hold no password"),
        ({"s": {"url": "127.0.0.1/mcp"}}, "must start with http"),
        ({"a__b": {"command": ["x"]}}, 'the name "a__b"'),
    ],
)
async def test_bad_settings_are_refused_with_the_cause(servers, cause):
    with pytest.raises(UnfitSnapshot, match=cause) as refusal:
        async with Agent(**servers):
            pass
    assert "hunter2" not in str(refusal.value)
