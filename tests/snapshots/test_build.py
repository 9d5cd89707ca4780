import os
import shutil

import pytest

from tests.support.plugins import SHOUT, write_files
from turnkeeper.core.errors import UnfitSnapshot
from turnkeeper.snapshots.agent import Agent
from turnkeeper.snapshots.build import build_snapshot
from turnkeeper.snapshots.snapshot import MAX_BYTES, Snapshot


@pytest.fixture
def base(tmp_path):
    return write_files(tmp_path / "project", {"p/plugin.py": SHOUT})


def build(base, **settings):
    return build_snapshot({"p": {"path": "p", **settings}}, base)


def test_a_plugin_is_copied_with_the_files_that_it_links_to(base, tmp_path):
    (tmp_path / "shared.py").write_text("SHARED = 1")
    (base / "p/shared.py").symlink_to(tmp_path / "shared.py")
    assert build(base).plugins[0].source["shared.py"] == b"SHARED = 1"


def test_the_digest_does_not_depend_on_where_the_folder_lies(base, tmp_path):
    copy = shutil.copytree(base, tmp_path / "copy")
    assert build(base).digest == build(copy).digest


def test_hidden_files_caches_pipes_and_link_cycles_stay_out(base):
    unwanted = {".env": "KEY=1", ".git/config": "", "lib/__pycache__/a.pyc": ""}
    write_files(base / "p", unwanted | {"lib/a.py": ""})
    (base / "p/lib/loop").symlink_to("..")
    os.mkfifo(base / "p/pipe")
    assert set(build(base).plugins[0].source) == {"plugin.py", "lib/a.py"}


def test_a_folder_that_a_plugin_makes_later_changes_nothing(base):
    before = build(base, folder="./notes")
    (base / "notes").mkdir()
    assert build(base, folder="./notes").digest == before.digest


def test_relative_paths_are_made_absolute_and_prose_is_not(base):
    untouched = ["./run is how to start", "p", "./" + "long " * 2000, "./\0", 3]
    snapshot = build(base, cwd="./p", nested={"command": ["../project/p/plugin.py", *untouched]})
    assert snapshot.plugins[0].settings == {
        "cwd": str(base / "p"),
        "nested": {"command": [str(base / "p/plugin.py"), *untouched]},
    }


async def test_listed_files_reach_a_worker_that_never_saw_them(base):
    source = "def apply(ctx, config): ctx._registry.services['files'] = ctx.files"
    write_files(base, {"q/plugin.py": source, "a/doc/run": "#!/bin/sh", "b/doc": "second"})
    (base / "empty").mkdir()
    table = {"p": {"path": "p"}, "q": {"path": "q", "files": ["a/doc", "b/doc", "empty"]}}
    built = build_snapshot(table, base)
    shutil.rmtree(base)

    agent = await Agent.load(Snapshot.from_bytes(built.to_bytes(), built.digest))
    folder, file, empty = agent.registry.services["files"]
    assert (folder.name, file.read_text(), list(empty.iterdir())) == ("doc", "second", [])
    assert os.access(folder / "run", os.X_OK)
    await agent.aclose()


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"agent_loop": {}}, 'Did you mean "agent-loop"'),
        ({"p": True}, "must be a table"),
        ({"p": {"path": 3}}, "path must be"),
        ({"p": {"path": "nowhere"}}, "holds plugin.py"),
        ({"p": {"path": "p", "files": "notes"}}, "files must be a list"),
        ({"p": {"path": "p", "files": ["absent"]}}, "cannot read .*absent: No such file"),
    ],
)
def test_a_wrong_table_is_refused_with_the_cause(base, table, cause):
    with pytest.raises(UnfitSnapshot, match=cause):
        build_snapshot(table, base)


def test_a_file_over_the_limit_is_named(base):
    with (base / "p/weights.bin").open("wb") as file:
        file.truncate(MAX_BYTES)
    with pytest.raises(UnfitSnapshot, match=r"weights\.bin does not fit.*16 MiB"):
        build(base)
