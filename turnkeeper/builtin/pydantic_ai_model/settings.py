import re
from typing import Any

from pydantic import Field, field_validator

from turnkeeper.plugin.models import ModelSettings


class Settings(ModelSettings):
    base_url: str = ""
    provider: dict[str, Any] = Field(default_factory=dict)
    """Arguments for Pydantic AI's provider class, such as Bedrock's `region_name`."""
    model_settings: dict[str, Any] = Field(default_factory=dict)

    @field_validator("model")
    @classmethod
    def _names_its_provider(cls, text: str) -> str:
        if not re.fullmatch(r"[a-z][\w/-]*:.+", text):
            raise ValueError('must look like "provider:model", such as "google:…" or "bedrock:…"')
        return text

    @field_validator("provider")
    @classmethod
    def _holds_no_secret(cls, table: dict[str, Any]) -> dict[str, Any]:
        if any(re.search("key|secret|token|password", name) for name in table):
            raise ValueError("must not hold a key, since it is stored; use api_key_env")
        return table
