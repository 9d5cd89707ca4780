import asyncio
import errno
import os
import socket
import sys

import pytest
import rattler

from tests.support.processes import all_end, descendants, python_running, until
from turnkeeper.embedded.identity import identify
from turnkeeper.programs import ProgramError, Subprocess, clean_environment, install_program


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNKEEPER_CACHE", str(tmp_path / "a cache"))
    return tmp_path / "a cache"


@pytest.fixture
def dead_mirror():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        yield f"http://me:hunter2@127.0.0.1:{unlistening.getsockname()[1]}/conda-forge"


async def test_a_killed_install_is_redone_once_and_then_needs_no_network(
    cache, dead_mirror, monkeypatch
):
    half_done = cache / "programs" / "zstd" / "bin" / "zstd"
    half_done.parent.mkdir(parents=True)
    half_done.write_text("cut short")
    said = []
    first, second = await asyncio.gather(
        *(install_program("zstd", title="Zstandard", progress=said.append) for _ in range(2))
    )
    assert first == second
    assert [line.split()[0] for line in said] == ["Fetching", "Waiting", "Downloading"]
    program = Subprocess([first / "zstd", "--version"], log=cache / "log")
    assert await program.wait() == 0

    monkeypatch.setenv("TURNKEEPER_CONDA_CHANNEL", dead_mirror)
    assert await install_program("zstd", title="Zstandard") == first


async def test_being_offline_is_one_line_without_the_mirrors_password(
    cache, dead_mirror, monkeypatch
):
    monkeypatch.setenv("TURNKEEPER_CONDA_CHANNEL", dead_mirror)
    with pytest.raises(
        ProgramError, match=r"^Could not fetch Zstandard: .*Check the net"
    ) as caught:
        await install_program("zstd", title="Zstandard")
    assert "hunter2" not in str(caught.value)


async def test_a_full_disk_is_named(cache, monkeypatch):
    async def fill(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(rattler, "solve", fill)
    with pytest.raises(ProgramError, match=r"is full\. Free some space"):
        await install_program("zstd", title="Zstandard")


async def test_an_unusable_cache_names_its_setting(cache):
    cache.write_text("a file")
    with pytest.raises(ProgramError, match="Set TURNKEEPER_CACHE"):
        await install_program("zstd", title="Zstandard")


def test_children_inherit_no_keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    environment = clean_environment(EXTRA="1")
    assert "OPENAI_API_KEY" not in environment
    assert (environment["EXTRA"], environment["PATH"]) == ("1", os.environ["PATH"])


async def test_a_child_and_its_children_die_with_a_killed_parent(tmp_path):
    script = """
import pathlib, sys, time
from turnkeeper.programs import Subprocess
child = Subprocess(["sh", "-c", "sleep 600 & echo up; wait"], log=pathlib.Path(sys.argv[1]))
while "up" not in child.output():
    time.sleep(0.01)
print(flush=True)
time.sleep(600)
"""
    async with python_running(script, tmp_path / "log") as parent:
        await parent.stdout.readline()
        family = descendants(parent.pid)
    assert len(family) == 3
    await all_end(family)


async def test_a_child_outlives_the_thread_that_started_it(tmp_path):
    async def start():
        return await asyncio.to_thread(
            Subprocess, ["sh", "-c", "sleep 0.2; echo done"], log=tmp_path / "log"
        )

    child = await asyncio.to_thread(asyncio.run, start())
    assert (await child.wait(), child.output()) == (0, "done\n")


async def test_a_child_that_ignores_the_request_to_stop_is_killed(tmp_path):
    child = Subprocess(["sh", "-c", "trap '' TERM; echo up; sleep 600"], log=tmp_path / "log")
    await until(child.output)
    family = [identify(child.pid), *descendants(child.pid)]
    await child.stop(grace=0.05)
    assert child.returncode == -9
    await all_end(family)


async def test_arguments_reach_the_child_as_they_are(tmp_path):
    text = """$(echo x) "a  b" '*';"""
    child = Subprocess(
        [sys.executable, "-c", "import sys; print(sys.argv[1])", text], log=tmp_path / "log"
    )
    await child.wait()
    assert child.output() == f"{text}\n"


async def test_a_missing_program_says_so(tmp_path):
    child = Subprocess([tmp_path / "absent"], log=tmp_path / "log")
    assert await child.wait() == 127
    assert "absent" in child.complaint()
