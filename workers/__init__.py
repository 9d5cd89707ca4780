"""The worker process, its queues and its monitor."""
