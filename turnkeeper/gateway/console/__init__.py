"""The console: its files, and signing in to it."""

from turnkeeper.gateway.console.routes import router, sign_in_link

__all__ = ["router", "sign_in_link"]
