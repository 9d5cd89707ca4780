"""The tree is as docs/contributing.md describes it."""

import pkgutil
import re
import tomllib

from tests.docs.manual import ROOT

PACKAGE = ROOT / "turnkeeper"


def test_the_only_symlinks_lead_to_the_three_top_level_folders():
    folders = {PACKAGE / name: ROOT / name for name in ("activities", "workers", "workflows")}
    paths = [path for top in (PACKAGE, *folders.values()) for path in top.rglob("*")]
    links = {path: path.resolve() for path in paths if path.is_symlink()}
    assert links == {link: folder.resolve() for link, folder in folders.items()}


def test_every_top_level_module_has_its_place_in_the_import_layers():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())
    contracts = {each["type"]: each for each in config["tool"]["importlinter"]["contracts"]}
    placed = re.findall(r"turnkeeper\.(\w+)", " ".join(contracts["layers"]["layers"]))
    modules = {module.name for module in pkgutil.iter_modules([str(PACKAGE)])}
    assert sorted(placed) == sorted(modules - {"__main__"})
