"""Settings from the environment: where things are, as opposed to what the agents are."""

import os
import re
from pathlib import Path
from typing import Literal

import platformdirs
from pydantic import BaseModel, Field, SecretStr, field_validator

from turnkeeper.core.errors import ConfigError
from turnkeeper.core.settings import parse_settings


class Settings(BaseModel):
    """Each field is the variable `TURNKEEPER_` followed by its name in capitals."""

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("turnkeeper"))
    config: Path | None = None
    token: SecretStr | None = None
    database_url: SecretStr | None = None
    database_direct_url: SecretStr | None = None
    database_schema: str | None = None
    database_pool_size: int = Field(default=10, ge=2, le=1_000)
    task_queue_prefix: str = Field(default="turnkeeper-", max_length=100)
    cors_origins: tuple[str, ...] = ()
    temporal_ui: str | None = None
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "warning"

    @field_validator("home", "config")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        # Path.expanduser would raise for an unknown user.
        return path and Path(os.path.expanduser(path)).absolute()  # noqa: PTH111

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr) -> SecretStr:
        text = token.get_secret_value().strip()
        if not re.fullmatch(r"[!-~]+", text):
            raise ValueError("must be printable ASCII with no spaces")
        return SecretStr(text)

    @field_validator("database_schema")
    @classmethod
    def _plain_identifier(cls, name: str) -> str:
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", name):
            raise ValueError("must be up to 63 small letters, digits or _, with no digit first")
        return name

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _origins(cls, text: str) -> list[str]:
        origins = [word.lower().removesuffix("/") for word in text.replace(",", " ").split()]
        for origin in origins:
            if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*?#@]+", origin):
                raise ValueError(f'"{origin}" is not an origin, such as https://app.example')
        return origins

    @field_validator("temporal_ui")
    @classmethod
    def _web_address(cls, url: str) -> str:
        if not re.fullmatch(r"https?://[^\s/]\S*", url):
            raise ValueError("must be an address that starts with http:// or https://")
        return url.rstrip("/")

    @field_validator("log_format", "log_level", mode="before")
    @classmethod
    def _any_case(cls, word: str) -> str:
        return word.strip().lower()

    @property
    def external_temporal(self) -> bool:
        """Whether Temporal's own variables name a server."""
        return bool(os.environ.get("TEMPORAL_ADDRESS") or os.environ.get("TEMPORAL_PROFILE"))


def load_settings() -> Settings:
    """A variable that is set but empty counts as not set."""
    values = {name: os.environ.get(f"TURNKEEPER_{name.upper()}") for name in Settings.model_fields}
    try:
        return parse_settings(Settings, {name: value for name, value in values.items() if value})
    except ConfigError as error:
        name, _, cause = str(error).partition(":")
        raise ConfigError(f"TURNKEEPER_{name.upper()}:{cause}") from None
