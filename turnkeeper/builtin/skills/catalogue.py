"""Finds skills in folders, and reads their front matter."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import webencodings
import yaml

MAIN = "SKILL.md"

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_LONGEST_DESCRIPTION = 1024


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    instructions: str
    files: dict[str, Path]
    """All that may be read, by its path within the skill's folder."""


def find_skills(roots: Sequence[Path]) -> dict[str, Skill]:
    """Raises `ValueError`, naming the file, if a skill is malformed."""
    skills: dict[str, Skill] = {}
    places: dict[str, Path] = {}
    for root in roots:
        if not (mains := list(_mains(root))):
            raise ValueError(f"{root.name} holds no {MAIN}. Each skill is a folder with one")
        for main in mains:
            place = main.relative_to(root.parent)
            try:
                skill = _read(main, default_name=place.parent.name)
            except ValueError as fault:
                raise ValueError(f"{place}: {fault}") from None
            if skill.name in skills:
                raise ValueError(f'{places[skill.name]} and {place} are both named "{skill.name}"')
            skills[skill.name], places[skill.name] = skill, place
    return skills


def read_text(path: Path) -> str:
    """UTF-8, or what a byte order mark says, with any kind of line end."""
    text, _ = webencodings.decode(path.read_bytes(), "utf-8", "strict")
    return re.sub(r"\r\n?", "\n", text)


def _mains(path: Path) -> Iterator[Path]:
    if (path / MAIN).is_file():
        yield path / MAIN
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            yield from _mains(child)
    elif path.name == MAIN:
        yield path
    elif path.name.lower() == MAIN.lower():
        raise ValueError(f"{path.parent.name}/{path.name} must be spelt {MAIN}")


def _read(main: Path, default_name: str) -> Skill:
    try:
        text = read_text(main)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
    if not (front := _FRONT_MATTER.match(text)):
        raise ValueError("it must open with a name and a description between two lines of ---")
    try:
        # The base loader leaves `name: 2024` and `description: no` as the text that they are.
        fields = yaml.load(front[1], yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 2}" if mark else "its front matter"
        raise ValueError(f'{where} is not valid YAML. Quote a value that holds ": "') from None
    fields = fields if isinstance(fields, dict) else {}
    name, description = fields.get("name", default_name), fields.get("description")
    if not isinstance(name, str) or not re.fullmatch(r"\S.{0,63}", name):
        raise ValueError("its name must be one line of 1 to 64 characters")
    if not isinstance(description, str) or not description.strip():
        raise ValueError("it needs a description, which tells the model when to use it")
    if len(description) > _LONGEST_DESCRIPTION:
        raise ValueError(f"its description is over {_LONGEST_DESCRIPTION} characters")
    paths = sorted(path for path in main.parent.rglob("*") if path.is_file() and path != main)
    return Skill(
        name=name,
        description=" ".join(description.split()),
        instructions=text[front.end() :].strip(),
        files={path.relative_to(main.parent).as_posix(): path for path in paths},
    )
