"""A release's folder is written before the release, and never after."""

import tomllib
from pathlib import Path

import pytest

from tests.upgrades import record
from tests.upgrades.agents import AGENTS
from tests.upgrades.releases import RELEASED, Release


@pytest.mark.parametrize("version", RELEASED)
async def test_the_recorder_refuses_a_released_version_before_any_work(version, monkeypatch):
    monkeypatch.setattr(record, "temporary_servers", lambda *_, **__: pytest.fail("it began"))

    with pytest.raises(SystemExit, match=f"{version} is released.*Raise the version"):
        await record.main(Release(version))


@pytest.mark.parametrize("version", RELEASED)
def test_each_released_version_has_a_folder_of_its_schema(version):
    assert max(map(int, Release(version).migrations())) == RELEASED[version]["schema"]


def test_the_version_in_the_making_is_not_a_released_one():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())

    assert project["project"]["version"] not in RELEASED


async def test_the_recorder_refuses_to_leave_out_a_built_in_plugin(monkeypatch):
    monkeypatch.setattr(record, "temporary_servers", lambda *_, **__: pytest.fail("it began"))
    monkeypatch.delitem(AGENTS, "persona")

    with pytest.raises(SystemExit, match=r"No recorded agent has .*persona"):
        await record.main(Release("99.0.0"))
