"""Tells an upgrade of Turnkeeper from an edit of the configuration.

Both give an agent another digest, and a snapshot does not say which of its plugins were built in.
So they are known by their source.
"""

from dataclasses import replace
from pathlib import Path

from turnkeeper.snapshots.build import build_snapshot, built_in_plugins
from turnkeeper.snapshots.snapshot import Plugin, Snapshot

RELEASED = {
    # 0.1.0
    "0b0ccdc2c3ce3a2f": "agent-loop",
    "cc0527f4eea29d45": "anthropic",
    "af1745c33745928a": "codex",
    "67c2d4c70fdd9791": "compaction",
    "3a11a298f5f2b5e4": "local",
    "14bf0b37fc45efcb": "mcp",
    "a17b56c2baa3f4bd": "openai",
    "b790b7a500cc2595": "persona",
    "24f0f4cb18ef3069": "pydantic-ai",
    "35616db8097d793a": "self-update",
    "ce77b6b6305562c5": "skills",
    "952a773bac5481f3": "subagent",
    "4705e395b95c7e8d": "tool-search",
}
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
