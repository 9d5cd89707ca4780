"""Adds a fixed passage to the system prompt."""
