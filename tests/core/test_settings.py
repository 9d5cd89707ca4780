import pytest
from pydantic import BaseModel

from turnkeeper.core.errors import ConfigError
from turnkeeper.core.limits import Limits
from turnkeeper.core.settings import parse_settings


class Server(BaseModel):
    command: str
    port: int = 0


class Settings(BaseModel):
    servers: dict[str, Server | None] = {}


def complaint(model, values):
    with pytest.raises(ConfigError) as caught:
        parse_settings(model, values, where="top")
    return str(caught.value)


def test_a_misspelt_key_gets_the_nearest_one_at_its_own_depth():
    assert complaint(Settings, {"servers": {"git": {"comand": "x"}}}) == (
        'top.servers.git.comand is not a setting. Did you mean "command"?'
    )


def test_a_key_that_is_like_none_gets_them_all():
    assert complaint(Server, {"zzz": 1}).endswith("Choose from: command, port.")


def test_a_missing_key_is_named():
    assert complaint(Server, {}) == "top.command is missing."


def test_a_wrong_value_is_not_repeated_since_it_may_be_a_secret():
    line = complaint(Server, {"command": "x", "port": "sk-secret"})
    assert line.startswith("top.port: ") and "sk-secret" not in line


@pytest.mark.parametrize(
    "values",
    [
        {"max_queued": 0},
        {"max_queued": True},
        {"max_steps": 10**30},
        {"turn_timeout": float("nan")},
        {"turn_timeout": float("inf")},
        {"queue_expiry": "60"},
        {"quota_backoff": [60, -1]},
        {"adoption_backoff": []},
    ],
)
def test_a_limit_that_makes_no_sense_is_named(values):
    assert complaint(Limits, values).startswith(f"top.{next(iter(values))}")


def test_the_default_quota_backoff_starts_at_a_minute_and_outlasts_a_week():
    backoff = parse_settings(Limits, {}).quota_backoff
    assert backoff[:3] == (60, 120, 240)
    assert sum(backoff) > 7 * 86_400
