"""Lets an agent install plugins into itself. They run with the worker's rights."""
