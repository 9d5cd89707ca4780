"""The MCP project's reference Git server, through the real engine."""

import subprocess
import sys

from tests.support.models import call
from turnkeeper.programs import clean_environment


async def test_an_agent_finds_the_git_tools_and_commits_once_it_is_allowed(bench, tmp_path):
    def git(*arguments):
        command = ["git", "-C", repository, *arguments]
        return subprocess.check_output(command, env=clean_environment(HOME=repository), text=True)

    repository = str(tmp_path / "repository")
    (tmp_path / "repository").mkdir()
    (tmp_path / "repository" / "notes.txt").write_text("milk")
    git("init", "--quiet")
    git("config", "user.name", "Test")
    git("config", "user.email", "test@example.invalid")
    git("commit", "--quiet", "--allow-empty", "--message", "Begin")
    server = {
        "command": [sys.executable, "-m", "mcp_server_git", "--repository", repository],
        "env": {"HOME": repository},
        "approval": ["git_commit"],
        "deferred": ["git_commit"],
        "start_wait": 60,
    }
    plugins = {"mcp": {"servers": {"git": server}}, "tool-search": {}}
    rig = await bench.start(wire="anthropic", plugins=plugins)
    here = {"repo_path": repository}
    bench.script(
        "go",
        [call("git__git_status", here), call("git__git_show", here | {"revision": "nowhere"})],
        call("git__git_add", here | {"files": ["notes.txt"]}),
        call("tool_search", {"query": "commit"}),
        call("git__git_commit", here | {"message": "Keep the notes"}),
    )

    await rig.send("go")
    await bench.approvals()
    assert git("log", "--format=%s") == "Begin\n"
    await bench.types("/approve", id="1")

    await rig.reaches("go", "answered")
    assert git("log", "--format=%s") == "Keep the notes\nBegin\n"
    assert "notes.txt" in bench.results()[0]
    failed = [e.text for e in await rig.events() if e.type == "tool_result" and not e.ok]
    assert len(failed) == 1 and "nowhere" in failed[0]
