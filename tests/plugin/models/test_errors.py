from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from tests.support.models import (
    ModelServer,
    context_overflow,
    finish,
    http_error,
    overloaded,
    quota,
    rate_limit,
    say,
)
from tests.support.providers import only
from turnkeeper.plugin import ContextOverflow, StepError

QUOTA, BRIEF, OVERFLOW = "usage_limit_exceeded", "provider_unavailable", "context_overflow"


async def failure_of(provider, *actions, **settings):
    with pytest.raises(StepError) as failure:
        await provider.answer(*actions, **settings)
    assert "\n" not in failure.value.message
    assert len(provider.server.requests) <= 1
    return failure.value


def error(status, message="", headers=None, **fields):
    return http_error(status, {"error": {"message": message, **fields}}, headers)


@pytest.mark.parametrize("before", [[], [say("half")]], ids=["response", "mid-stream"])
@pytest.mark.parametrize(
    ("action", "code"),
    [
        (quota(), QUOTA),
        (rate_limit(), BRIEF),
        (overloaded(), BRIEF),
        (context_overflow(), OVERFLOW),
        (error(400, "bad\nfield", type="invalid_request_error"), "provider_error"),
    ],
)
async def test_an_error_means_the_same_before_and_after_a_200(provider, before, action, code):
    assert (await failure_of(provider, *before, action)).code == code


@only("openai")  # Both plugins share one classifier.
@pytest.mark.parametrize(
    ("action", "code"),
    [
        (error(429, code="slow_down"), BRIEF),
        (error(429, code="insufficient_quota"), QUOTA),
        (error(400, "You have reached your specified API usage limits."), QUOTA),
        (error(400, "Your credit balance is too low."), QUOTA),
        (error(429, "This would exceed your spend limit.", type="rate_limit_error"), QUOTA),
        (error(429, "Near your spend limit.", {"retry-after": "5"}), BRIEF),
        (error(429, headers={"retry-after": "soon"}), BRIEF),
        (error(429, type="usage_limit_reached", resets_at=1e99), QUOTA),
        (error(400, type="exceed_context_size_error", code=400), OVERFLOW),
        (error(413, type="request_too_large"), OVERFLOW),
        (error(500, "image input is not supported"), "provider_error"),
        (error(403, "Not in your region."), "provider_error"),
        (error(200, "Upstream is busy.", code=429), BRIEF),
        (http_error(404, {"error": "model 'm' not found"}), "model_not_found"),
        (http_error(502, "<html>Bad Gateway</html>"), BRIEF),
        (http_error(500, [None]), BRIEF),
        (http_error(200, "<html>A home page</html>"), "bad_base_url"),
        (http_error(301, "", {"location": "/elsewhere"}), "bad_base_url"),
    ],
)
async def test_an_error_is_classified_by_its_body(provider, action, code):
    assert (await failure_of(provider, action)).code == code


async def test_a_short_rate_limit_gives_its_pause(provider):
    failure = await failure_of(provider, rate_limit(60))
    assert (failure.code, failure.retry_after, failure.brief) == (BRIEF, 60, True)


@pytest.mark.parametrize("as_date", [False, True])
async def test_a_rate_limit_of_three_days_is_a_quota_wait(provider, as_date):
    then = datetime.now(UTC) + timedelta(days=3)
    pause = format_datetime(then, usegmt=True) if as_date else 3 * 86400
    failure = await failure_of(provider, rate_limit(pause))
    assert failure.code == QUOTA
    assert abs(failure.resets_at - then) < timedelta(minutes=5)


async def test_a_long_outage_is_not_retried(provider):
    failure = await failure_of(provider, error(503, headers={"retry-after": "3600"}))
    assert (failure.code, failure.brief) == (BRIEF, False)


@only("openai")
async def test_a_quota_error_gives_its_reset_time(provider):
    failure = await failure_of(provider, quota(resets_at=2_000_000_000))
    assert failure.resets_at == datetime.fromtimestamp(2_000_000_000, UTC)


@only("anthropic")
async def test_a_context_that_fills_in_mid_answer_is_an_overflow(provider):
    failure = await failure_of(provider, say("half"), finish("model_context_window_exceeded"))
    assert isinstance(failure, ContextOverflow)


@pytest.mark.parametrize("status", [401, 403, 429, 500])
async def test_no_error_repeats_the_key(provider, monkeypatch, status):
    monkeypatch.setenv("MY_KEY", "sk-wrong")
    failure = await failure_of(provider, error(status, "Key sk-wrong."), api_key_env="MY_KEY")
    assert "sk-wrong" not in failure.message


async def test_a_server_that_wants_a_key_names_the_setting(provider):
    provider.server.api_key = "sk-right"
    failure = await failure_of(provider)
    assert failure.code == "bad_api_key"
    assert "api_key_env" in failure.message


async def test_a_wrong_model_is_named(provider):
    provider.server.models = ["other"]
    assert 'has no model "m"' in (await failure_of(provider)).message


async def test_a_wrong_path_is_named_without_its_query(provider):
    failure = await failure_of(provider, base_url=f"{provider.url}/wrong?token=secret")
    assert failure.code == "bad_base_url"
    assert f"{provider.url}/wrong/" in failure.message
    assert "secret" not in failure.message


async def test_a_server_that_is_down_is_named(provider):
    async with ModelServer() as gone:
        pass
    failure = await failure_of(provider, base_url=gone.anthropic_url)
    assert failure.code == BRIEF
    assert f"Cannot connect to {gone.anthropic_url}/" in failure.message
