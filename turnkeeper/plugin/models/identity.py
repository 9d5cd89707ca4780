"""Tells one model from another: whose quota a call draws on, and whose reasoning an entry holds."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from turnkeeper.plugin import Entry, Reasoning


@dataclass(frozen=True, kw_only=True)
class ModelId:
    api: str
    server: str
    """Stored, so it must hold no secret."""
    name: str
    key_variable: str | None = None

    @property
    def quota_key(self) -> str:
        parts = json.dumps([self.server, self.name, self.key_variable])
        return hashlib.sha256(parts.encode()).hexdigest()[:24]

    def reasoning(self, data: Any) -> Reasoning:
        return Reasoning(self._provider, self.name, data)

    def own_reasoning(self, entry: Entry) -> Any:
        """The data of an entry's reasoning if this very model made it, and otherwise None."""
        made = entry.reasoning
        is_own = made and (made.provider, made.model) == (self._provider, self.name)
        return made.data if made and is_own else None

    @property
    def _provider(self) -> str:
        # Encrypted reasoning opens only for the account that it was made for.
        return f"{self.api} {self.server} {self.key_variable or ''}".rstrip()
