"""Reaching Codex: a server that Turnkeeper starts, a token, and settings that make no sense."""

import asyncio
import socket
import stat
from contextlib import suppress

import psutil
import pytest

from tests.support.codex import CodexServer, make_home
from tests.support.codex_model import hold, say
from tests.support.processes import until
from turnkeeper.core.errors import UnfitSnapshot
from turnkeeper.core.wire import Role
from turnkeeper.snapshots.agent import Agent
from turnkeeper.snapshots.build import build_snapshot


def server_of(home):
    return psutil.Process(int((home / "turnkeeper" / "server.pid").read_text()))


@pytest.fixture
def own_home(llm, tmp_path):
    """Its path is longer than a socket's may be. The server that is started for it is ended."""
    yield (home := make_home(tmp_path / ("long" * 30), llm))
    with suppress(FileNotFoundError, psutil.NoSuchProcess):
        server_of(home).kill()


async def test_its_own_server_outlives_the_worker_and_gets_no_secret(rig, llm, own_home, repo):
    await rig.start(agent={"codex": {"cwd": str(repo), "pass_env": ["WANTED"]}}, workers=False)
    await rig.start_workers([Role.CONTROL])
    llm.on("hello", hold(finish := asyncio.Event()), say("Done."))
    env = {"CODEX_HOME": str(own_home), "HOME": str(repo), "WANTED": "yes", "LARK_SECRET": "s"}
    worker = await rig.spawn("worker", "--roles", "provider", env=env)
    await rig.send("hello")
    await llm.received("hello")
    server = server_of(own_home)

    await rig.kill(worker)
    finish.set()
    await rig.spawn("worker", "--roles", "provider", env=env)

    assert (await rig.reaches("hello", "answered", turns=1)).answer == "Done."
    assert server_of(own_home) == server and len(llm.requests) == 1
    given = server.environ()
    assert given["WANTED"] == "yes"
    assert not [name for name in given if name.startswith(("TURNKEEPER", "TEMPORAL", "LARK"))]
    assert stat.S_IMODE((own_home / "turnkeeper").stat().st_mode) == 0o700


async def test_its_own_server_starts_once_and_again_on_demand(rig, llm, own_home, repo):
    await rig.start(agent={"codex": {"home": str(own_home), "cwd": str(repo)}})
    answered = await asyncio.gather(*(rig.ask("one", to=name) for name in ("alice", "bob", "eve")))
    assert [message.answer for message in answered] == ["echo: one"] * 3
    server = server_of(own_home)

    server.terminate()
    await until(lambda: not server.is_running())

    assert (await rig.ask("two")).answer == "echo: two"
    assert "one" in llm.requests[-1].texts()


async def test_a_set_up_that_cannot_work_is_named(rig, own_home, repo):
    await rig.start(agent={"codex": {"home": str(own_home), "cwd": str(repo / "gone")}})
    assert "gone, is not a folder" in (await rig.ask("one")).notice.message

    await rig.publish({"codex": {"home": str(own_home / "config.toml")}})
    assert "Could not start Codex" in (await rig.ask("two")).notice.message


async def test_a_token_opens_a_guarded_server(rig, home, monkeypatch):
    (home / "token").write_text("right" * 8)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    guard = ("--ws-auth", "capability-token", "--ws-token-file", str(home / "token"))
    async with CodexServer(home, port=port, arguments=guard) as codex:
        await rig.start(agent={"codex": {"url": codex.url, "token_env": "TEST_CODEX_TOKEN"}})
        assert "TEST_CODEX_TOKEN holds no token" in (await rig.ask("none")).notice.message
        monkeypatch.setenv("TEST_CODEX_TOKEN", "wrong")
        assert "Check token_env" in (await rig.ask("wrong")).notice.message
        monkeypatch.setenv("TEST_CODEX_TOKEN", "right" * 8)
        assert (await rig.ask("right")).answer == "echo: right"


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"url": "http://127.0.0.1:4500"}, "it must be ws://HOST:PORT"),
        ({"url": "unix://relative.sock"}, "unix:///PATH"),
        ({"url": "ws://me:secret@127.0.0.1:4500"}, "no password"),
        ({"url": "ws://127.0.0.1:4500", "home": "/srv/codex"}, "drop url"),
        ({"token_env": "TOKEN"}, "set url too"),
        ({"sandbox": "none"}, "workspace-write"),
        ({"aproval_policy": "never"}, 'Did you mean "approval_policy"'),
    ],
)
async def test_bad_settings_are_refused_at_publication(settings, complaint, tmp_path):
    with pytest.raises(UnfitSnapshot, match=complaint):
        await Agent.load(build_snapshot({"codex": settings}, tmp_path))
