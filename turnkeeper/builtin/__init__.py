"""The built-in plugins. They are loaded from snapshots like any other, and never imported."""
