"""Imports the agent's own modules: from the snapshot if they travel in it, else the worker's.

A worker may hold two snapshots with different versions of one module. So the snapshot's modules
get names below this plugin's own, and their absolute imports of each other are led there.
"""

import builtins
import importlib
import sys
import traceback
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from turnkeeper.plugin import StepError

_ROOT = f"{__package__}.files"


class Source:
    """A finder for the files and folders that the `files` setting lists, each a top-level name."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files
        self._names = {file.stem for file in files if file.is_dir() or file.suffix == ".py"}
        self._builtins = vars(builtins) | {"__import__": self._import}
        sys.modules[_ROOT] = root = ModuleType(_ROOT)
        root.__path__ = [str(file.parent) for file in files]
        sys.meta_path.insert(0, self)

    def close(self) -> None:
        sys.meta_path.remove(self)

    def find(self, reference: str) -> Any:
        """The object that `module:name` names."""
        module, name = reference.split(":")
        try:
            return getattr(importlib.import_module(self._placed(module)), name)
        except Exception as error:
            raise StepError(f"{reference} cannot be loaded: {self._cause(error)}") from error

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{_ROOT}.") else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self._builtins)
        return spec

    def _placed(self, module: str) -> str:
        return f"{_ROOT}.{module}" if module.partition(".")[0] in self._names else module

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        placed = name if level else self._placed(name)
        module = builtins.__import__(placed, globals, locals, fromlist, level)
        if placed == name or fromlist:
            return module
        return sys.modules[self._placed(name.partition(".")[0])]  # `import a.b` binds `a`

    def _cause(self, error: Exception) -> str:
        cause = f"{type(error).__name__}: {error}".replace(f"{_ROOT}.", "").rstrip(".")
        places = [
            f" ({Path(frame.filename).relative_to(file.parent)}:{frame.lineno})"
            for frame in traceback.extract_tb(error.__traceback__)
            for file in self._files
            if Path(frame.filename).is_relative_to(file)
        ]
        missing = isinstance(error, ModuleNotFoundError)
        advice = " List it in `files`, or install it for the workers." if missing else ""
        return f"{cause}{places[-1] if places else ''}.{advice}"


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, own_builtins: dict[str, Any]) -> None:
        super().__init__(name, path)
        self._builtins = own_builtins

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)
