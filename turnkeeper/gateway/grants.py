"""Tokens that allow less than the API's own, and expire.

Each is a grant, signed with a key that derives from the API's token. Nothing is stored, so every
gateway with that token honours them, and changing it revokes them all.
"""

import base64
import hashlib
import hmac
import time
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from turnkeeper.core.errors import ConfigError
from turnkeeper.gateway.problems import Refusal

PREFIX = "tk1."
"""Lets scanners and log filters know a token when they see one."""

Right = Literal["send", "stop", "new", "retry", "adopt", "approve"]


class Owner(BaseModel):
    """Whoever shows the API's own token."""

    kind: Literal["owner"] = "owner"


class Expiring(BaseModel):
    expires: float
    """In seconds since the epoch."""


class SignIn(Expiring):
    """A sign-in link. All it can do is open a session in the console."""

    kind: Literal["sign_in"] = "sign_in"


class Operator(Expiring):
    """A session in the console."""

    kind: Literal["operator"] = "operator"


class Guest(Expiring):
    """A conversation token."""

    kind: Literal["guest"] = "guest"
    binding: str
    conversation: str
    sender: str | None
    agent: str
    rights: list[Right]


Grant = Owner | SignIn | Operator | Guest
_SIGNED = TypeAdapter[Grant](Annotated[SignIn | Operator | Guest, Field(discriminator="kind")])


class Keys:
    def __init__(self, token: str) -> None:
        if not token or token != token.strip() or not token.isprintable():
            raise ConfigError(
                "TURNKEEPER_TOKEN must be printable text, not empty, with no space at either end."
            )
        self._digest = hashlib.sha256(token.encode()).digest()
        # Grants are signed with a key made from the API's token, so whoever holds one can test
        # guesses at that token offline. scrypt makes each guess slow.
        self._key = hashlib.scrypt(token.encode(), salt=b"turnkeeper grants", n=2**13, r=8, p=1)

    def sign(self, grant: SignIn | Operator | Guest) -> str:
        claims = _encode(grant.model_dump_json().encode())
        return f"{PREFIX}{claims.decode()}.{self._seal(claims).decode()}"

    def read(self, token: bytes) -> Grant:
        # Compare digests, which have one length, so that timing does not reveal the token's length.
        if hmac.compare_digest(hashlib.sha256(token).digest(), self._digest):
            return Owner()
        claims, _, seal = token.removeprefix(PREFIX.encode()).partition(b".")
        if not token.startswith(PREFIX.encode()) or not hmac.compare_digest(
            seal, self._seal(claims)
        ):
            raise unauthorized()
        try:
            grant = _SIGNED.validate_json(base64.urlsafe_b64decode(claims + b"=="))
        except ValidationError:  # made by another version
            raise unauthorized() from None
        check_expiry(grant)
        return grant

    def _seal(self, claims: bytes) -> bytes:
        return _encode(hmac.digest(self._key, claims, "sha256"))


_CHALLENGE = {"WWW-Authenticate": "Bearer"}


def check_expiry(grant: Grant) -> None:
    if isinstance(grant, Expiring) and grant.expires <= time.time():
        raise Refusal("token_expired", "The token has expired. Get a new one.", _CHALLENGE)


def unauthorized(
    detail: str = 'The token is missing or wrong. Send the header "Authorization: Bearer TOKEN".',
) -> Refusal:
    return Refusal("unauthorized", detail, _CHALLENGE)


def _encode(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
