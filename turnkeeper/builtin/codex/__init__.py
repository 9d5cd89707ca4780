"""Codex as a native agent, reached through its app-server."""
