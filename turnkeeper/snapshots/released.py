"""Tells an upgrade of Turnkeeper from an edit of the configuration.

Both give an agent another digest, and a snapshot does not say which of its plugins were built in.
So they are known by their source.
"""

import tomllib
from dataclasses import replace
from pathlib import Path

from turnkeeper.snapshots.build import build_snapshot, built_in_plugins
from turnkeeper.snapshots.snapshot import Plugin, Snapshot

RELEASED = tomllib.loads((Path(__file__).parents[1] / "builtin/released.toml").read_text("utf-8"))
"""The built-in plugins of each release, by their `fingerprint`."""


def fingerprint(plugin: Plugin) -> str:
    return plugin.source_digest[:16]


def same_but_for_release(one: Snapshot, other: Snapshot) -> bool:
    """Whether they differ at most in which release their built-in plugins are from."""
    today = build_snapshot({name: {} for name in built_in_plugins()}, Path())
    built_in = RELEASED | {fingerprint(plugin): plugin.name for plugin in today.plugins}

    def as_configured(plugin: Plugin) -> tuple[str | None, Plugin]:
        name = built_in.get(fingerprint(plugin))
        return name, replace(plugin, source={}) if name else plugin

    return [*map(as_configured, one.plugins)] == [*map(as_configured, other.plugins)]
