import shutil

import pytest

from tests.support.plugins import write_files
from turnkeeper.core.errors import UnfitSnapshot
from turnkeeper.plugin import Result, ToolCall
from turnkeeper.testing import Chat, ScriptedModel

SKILLS = {
    "skills/refund/SKILL.md": "---\nname: refund\ndescription: >\n  Refund\n  an order.\n---\nAsk.",
    "skills/refund/forms/eu.md": "Fourteen days.",
    "skills/refund/long.md": "a" * 20_000 + "the end",
    "skills/team/旅行/SKILL.md": "\ufeff---\r\ndescription: 订票\r\n---\r\nBook early.",
    "skills/README.md": "Not a skill.",
}


def chat_in(folder, model, files=("skills",)):
    return Chat({"agent-loop": {}, "skills": {"files": files}}, model=model, base=folder)


async def read(folder, **arguments):
    async with chat_in(folder, ScriptedModel(ToolCall("read_skill", arguments), "done")) as chat:
        [result] = (await chat.send("go")).results
    return result


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path, SKILLS)


async def test_the_prompt_lists_skills_and_the_snapshot_holds_their_text(folder):
    model = ScriptedModel(ToolCall("read_skill", {"name": "refund"}), "done")
    chat = chat_in(folder, model)
    shutil.rmtree(folder / "skills")
    async with chat:
        reply = await chat.send("go")

    assert model.requests[0].system.endswith("\n- refund: Refund an order.\n- 旅行: 订票")
    assert reply.results == [Result("Ask.\n\nIts other files: forms/eu.md, long.md")]


async def test_other_files_are_read_on_demand_and_in_pages(folder):
    assert await read(folder, name="refund", file="./forms/eu.md") == Result("Fourteen days.")
    assert "offset=20000" in (await read(folder, name="refund", file="long.md")).text
    assert await read(folder, name="refund", file="long.md", offset=20_000) == Result("the end")


@pytest.mark.parametrize("file", ["../README.md", "{}/skills/README.md", "forms", "a\0b"])
async def test_nothing_outside_a_skill_is_read(folder, file):
    result = await read(folder, name="refund", file=file.format(folder))
    assert not result.ok and "has no such file" in result.text


async def test_a_wrong_name_or_a_binary_file_goes_back_to_the_model(folder):
    (folder / "skills/refund/logo.png").write_bytes(b"\x89PNG")
    assert "Choose from: refund, 旅行" in (await read(folder, name="refunds")).text
    assert "is not text" in (await read(folder, name="refund", file="logo.png")).text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# Title", "it must open with a name and a description"),
        ("---\nname: bad\nNo end.", "it must open with"),
        ("---\nname: bad\n---\n", "it needs a description"),
        ("---\n- a list\n---\n", "it needs a description"),
        ("---\nname: [a]\ndescription: d\n---\n", "its name must be one line"),
        ("---\nname: bad\ndescription: Use: often\n---\n", "line 3 is not valid YAML"),
        (f"---\ndescription: {'d' * 2000}\n---\n", "its description is over 1024"),
        ("---\nname: refund\ndescription: d\n---\n", 'both named "refund"'),
    ],
)
async def test_a_malformed_skill_is_refused_by_its_path(folder, text, cause):
    write_files(folder, {"skills/bad/SKILL.md": text})
    with pytest.raises(UnfitSnapshot, match=f"skills/bad/SKILL.md.*{cause}"):
        await read(folder)


@pytest.mark.parametrize(
    ("files", "cause"),
    [([], "name the folder"), (["empty"], "empty holds no SKILL.md"), (["a"], "must be spelt")],
)
async def test_a_setting_that_finds_no_skill_is_refused(tmp_path, files, cause):
    write_files(tmp_path, {"empty/notes.md": "", "a/skill.md": ""})
    with pytest.raises(UnfitSnapshot, match=cause):
        async with chat_in(tmp_path, ScriptedModel(), files):
            pass


async def test_a_skill_that_powershell_wrote_is_read(folder):
    skill = folder / "skills/refund"
    (skill / "SKILL.md").write_text("---\r\ndescription: Refund\r\n---\r\nDéjà", "utf-16")
    (skill / "forms/eu.md").write_text("十四\r\n天", "utf-16")

    assert (await read(folder, name="refund")).text.startswith("Déjà")
    assert await read(folder, name="refund", file="forms/eu.md") == Result("十四\n天")
