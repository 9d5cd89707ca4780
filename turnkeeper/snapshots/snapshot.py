"""An immutable version of an agent, and the bytes in which it is stored."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

from turnkeeper.core.errors import UnfitSnapshot

FORMAT = 1
"""Stored snapshots must open forever: a new format adds a reader and removes none."""

MAX_BYTES = 16 * 2**20
"""How much one agent's plugins may hold, in source, settings and included files."""

TOO_LARGE = f"an agent's plugins and their files may hold at most {MAX_BYTES // 2**20} MiB"


@dataclass(frozen=True)
class Plugin:
    """One plugin of a snapshot. Files are keyed by relative POSIX path."""

    name: str
    settings_json: str = field(repr=False)
    source: Mapping[str, bytes] = field(repr=False)
    included: Mapping[str, bytes] = field(repr=False)
    listed: tuple[str, ...]
    """The files and folders of `included` that the plugin is handed as `ctx.files`."""

    @classmethod
    def of(
        cls,
        name: str,
        source: Mapping[str, str | bytes],
        settings: Mapping[str, Any],
        *,
        included: Mapping[str, bytes] = MappingProxyType({}),
        listed: tuple[str, ...] = (),
    ) -> "Plugin":
        """Check and copy the parts of a plugin. Raises `UnfitSnapshot`."""
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise UnfitSnapshot(f"the plugin name {name!r} must be 1 to 64 letters, digits, _ or -")
        if "plugin.py" not in source:
            raise UnfitSnapshot(f'plugin "{name}" has no plugin.py')
        try:
            encoded = _canonical(dict(settings))
        except (TypeError, ValueError) as error:
            raise UnfitSnapshot(f'plugin "{name}": its settings are not JSON: {error}') from None
        return cls(name, encoded, _frozen(name, source), _frozen(name, included), listed)

    @property
    def settings(self) -> dict[str, Any]:
        """A fresh copy of the settings."""
        return dict(json.loads(self.settings_json))

    @property
    def source_digest(self) -> str:
        return hashlib.sha256(_canonical(_to_base64(self.source)).encode()).hexdigest()

    @property
    def size(self) -> int:
        files = [*self.source.values(), *self.included.values()]
        return len(self.settings_json) + sum(map(len, files))


@dataclass(frozen=True)
class Snapshot:
    """An agent's plugins, in the order in which they load."""

    plugins: tuple[Plugin, ...] = ()

    @cached_property
    def digest(self) -> str:
        """The snapshot's name: the SHA-256 of `to_bytes()`, in hex."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def to_bytes(self) -> bytes:
        return self._encoded

    @cached_property
    def _encoded(self) -> bytes:
        plugins = [
            {
                "name": plugin.name,
                "settings": plugin.settings,
                "source": _to_base64(plugin.source),
                "included": _to_base64(plugin.included),
                "listed": plugin.listed,
            }
            for plugin in self.plugins
        ]
        return _canonical({"format": FORMAT, "plugins": plugins}).encode()

    @classmethod
    def from_bytes(cls, data: bytes, digest: str) -> "Snapshot":
        """Open a stored snapshot. Raises `UnfitSnapshot` unless `data` is what `digest` names."""
        if hashlib.sha256(data).hexdigest() != digest:
            raise UnfitSnapshot(f"snapshot {digest[:12]} was altered: it does not match its digest")
        try:
            stored = json.loads(data)
            if stored["format"] != FORMAT:
                raise UnfitSnapshot(
                    f"snapshot {digest[:12]} has format {stored['format']}, which this version "
                    "cannot read. Upgrade Turnkeeper."
                )
            return cls(tuple(map(_read_plugin, stored["plugins"])))
        except (KeyError, TypeError, ValueError):
            raise UnfitSnapshot(f"what is stored as {digest[:12]} is not a snapshot") from None

    def with_plugin(
        self, name: str, files: Mapping[str, str | bytes], settings: Mapping[str, Any]
    ) -> "Snapshot":
        """Add a plugin at the end, or replace one, which keeps its place and included files."""
        plugin = Plugin.of(name, files, settings)
        plugins = {each.name: each for each in self.plugins}
        if old := plugins.get(name):
            plugin = replace(plugin, included=old.included, listed=old.listed)
        plugins[name] = plugin
        if sum(each.size for each in plugins.values()) > MAX_BYTES:
            raise UnfitSnapshot(f'plugin "{name}" is too large: {TOO_LARGE}')
        return Snapshot(tuple(plugins.values()))


def _canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)


def _frozen(plugin: str, files: Mapping[str, str | bytes]) -> Mapping[str, bytes]:
    for path in files:
        # Loading writes these to disk, and an agent that updates itself chooses the names.
        if re.search(r"[\\\0]|^\w:", path) or {"", ".", ".."} & set(path.split("/")):
            raise UnfitSnapshot(f'plugin "{plugin}": {path!r} is not a path inside its folder')
    return MappingProxyType(
        {
            path: data.encode(errors="replace") if isinstance(data, str) else bytes(data)
            for path, data in files.items()
        }
    )


def _to_base64(files: Mapping[str, bytes]) -> dict[str, str]:
    return {path: base64.b64encode(data).decode() for path, data in files.items()}


def _from_base64(files: Mapping[str, str]) -> dict[str, bytes]:
    return {path: base64.b64decode(text) for path, text in files.items()}


def _read_plugin(stored: Mapping[str, Any]) -> Plugin:
    return Plugin.of(
        stored["name"],
        _from_base64(stored["source"]),
        stored["settings"],
        included=_from_base64(stored["included"]),
        listed=tuple(stored["listed"]),
    )
