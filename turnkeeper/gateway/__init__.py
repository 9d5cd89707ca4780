"""The HTTP API and the console, as docs/http.md and docs/console.md describe them."""

from turnkeeper.gateway.console import sign_in_link
from turnkeeper.gateway.server import bind, serve_gateway

__all__ = ["bind", "serve_gateway", "sign_in_link"]
