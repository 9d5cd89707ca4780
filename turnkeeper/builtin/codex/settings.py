"""The plugin's settings. What is left unset is up to Codex's own configuration."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, field_validator, model_validator

from turnkeeper.plugin import StepError

Text = Annotated[str, Field(min_length=1)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Settings(BaseModel):
    url: str | None = None
    token_env: Variable | None = None
    home: Text | None = None
    pass_env: list[Variable] = []

    cwd: Text | None = None
    model: Text | None = None
    effort: Text | None = None
    sandbox: Literal["read-only", "workspace-write", "danger-full-access"] | None = None
    approval_policy: Literal["untrusted", "on-request", "never"] | None = None
    config: dict[str, Any] = {}

    timeout: float = Field(default=30, gt=0, le=3_600)
    orphan_wait: float = Field(default=10, ge=0, le=3_600)

    @field_validator("url")
    @classmethod
    def _is_an_address(cls, url: str) -> str:
        parts = urlsplit(url)
        if "@" in parts.netloc:
            raise ValueError("it must hold no password; name a token's variable in token_env")
        is_tcp = parts.scheme in ("ws", "wss") and parts.hostname and parts.port != 0
        if not (is_tcp or re.fullmatch(r"unix:///.+", url)):
            raise ValueError("it must be ws://HOST:PORT, wss://HOST:PORT or unix:///PATH")
        return url

    @model_validator(mode="after")
    def _is_for_one_kind_of_server(self) -> Self:
        if self.url and (self.home or self.pass_env):
            raise ValueError("home and pass_env are for a server that Turnkeeper starts; drop url")
        if self.token_env and not self.url:
            raise ValueError("token_env is for a server of your own; set url too")
        return self

    def token(self) -> str | None:
        if self.token_env is None:
            return None
        token = os.environ.get(self.token_env, "").strip()
        if not re.fullmatch(r"[ -~]+", token):
            raise StepError(
                f"{self.token_env} holds no token. Set it where Turnkeeper's workers run.",
                code="bad_api_key",
            )
        return token

    def folder(self) -> str | None:
        """Where Codex works. With `url` that may be another machine, so it is left as typed."""
        if self.url:
            return self.cwd
        folder = Path(self.cwd or ".").expanduser().absolute()
        if not folder.is_dir():
            raise StepError(f"The codex plugin's cwd, {folder}, is not a folder.")
        return str(folder)
