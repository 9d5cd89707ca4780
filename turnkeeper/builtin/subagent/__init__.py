"""A tool that hands a task to a child Turn."""
