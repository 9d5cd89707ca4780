"""Runs an existing Pydantic AI agent, with its tools as durable calls."""
