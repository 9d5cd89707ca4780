from tests.support.makers import serve
from tests.support.providers import provider

__all__ = ["provider", "serve"]
