"""The `provider` queue: Steps, and interrupts of native turns."""
