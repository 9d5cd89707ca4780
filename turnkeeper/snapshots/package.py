"""One plugin's files, unpacked to disk and imported under a name of their own."""

import importlib
import importlib.util
import shutil
import sys
import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path
from types import FrameType, ModuleType

from turnkeeper.snapshots.snapshot import Plugin

_LISTED_AS = "__plugin_name__"


class Package:
    """Each load gets a new package, so two versions of a plugin share no module state."""

    def __init__(self, plugin: Plugin) -> None:
        self.plugin = plugin
        self._name = f"turnkeeper_plugin_{uuid.uuid4().hex}"
        self._root = Path(tempfile.gettempdir(), self._name)
        self.source = self._root / "source"
        self.files = tuple(self._root / "files" / path for path in plugin.listed)

    def import_entry(self) -> ModuleType:
        """Write the files and import `plugin.py`. This blocks, so call it in a thread."""
        self._root.mkdir(mode=0o700)
        _write(self.source, {"__init__.py": b"", **self.plugin.source})
        _write(self._root / "files", self.plugin.included)
        for listed in self.files:
            if not listed.exists():  # An empty folder.
                listed.mkdir(parents=True)
        spec = importlib.util.spec_from_file_location(self._name, self.source / "__init__.py")
        assert spec and spec.loader
        sys.modules[self._name] = package = importlib.util.module_from_spec(spec)
        vars(package)[_LISTED_AS] = self.plugin.name
        spec.loader.exec_module(package)
        return importlib.import_module(".plugin", self._name)

    def plain(self, text: str) -> str:
        """`text` without the temporary names, which would mean nothing to the plugin's author."""
        return text.replace(f"{self.source}/", "").replace(self._name, self.plugin.name)

    def remove(self) -> None:
        for name in list(sys.modules):
            if name.partition(".")[0] == self._name:
                sys.modules.pop(name, None)
        for folder in list(sys.path_importer_cache):
            if self._name in str(folder):
                sys.path_importer_cache.pop(folder, None)
        shutil.rmtree(self._root, ignore_errors=True)


def plugin_running_in(frame: FrameType | None) -> str | None:
    """The name of the innermost plugin on a stack."""
    while frame:
        package = sys.modules.get(frame.f_globals.get("__name__", "").partition(".")[0])
        if package and (name := vars(package).get(_LISTED_AS)):
            return str(name)
        frame = frame.f_back
    return None


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        # A snapshot keeps no modes, which differ between checkouts; scripts should still run.
        if data.startswith(b"#!"):
            path.chmod(0o700)
