import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.plugin.models import error_bodies as bodies
from turnkeeper.plugin import StepError
from turnkeeper.plugin.models import Refusal

CODES = {
    "usage_limit_exceeded": bodies.QUOTA,
    "provider_unavailable": bodies.OUTAGE,
    "context_overflow": bodies.TOO_LONG,
    "refused": bodies.FILTERED,
    "bad_api_key": bodies.BAD_KEY,
    "model_not_found": bodies.NO_MODEL,
    "provider_error": bodies.OTHER,
}


def failure_of(status, body, headers=None, key="the-key"):
    text = body if isinstance(body, str) else json.dumps(body)
    return Refusal(status, text, headers or {}).classify("http://server", "m", key)


def seconds_until(moment):
    return moment and (moment - datetime.now(UTC)).total_seconds()


@pytest.mark.parametrize(
    ("code", "case"),
    [pytest.param(code, case, id=case.source) for code, cases in CODES.items() for case in cases],
)
def test_a_providers_error_gets_its_kind_and_its_time(code, case):
    failure = failure_of(case.status, case.body, case.headers)
    assert failure.code == code
    if code == "provider_unavailable":
        assert (failure.retry_after, failure.brief) == (case.back, True)
    elif isinstance(case.back, datetime):
        assert failure.resets_at == case.back
    elif code == "usage_limit_exceeded":
        assert seconds_until(failure.resets_at) == pytest.approx(case.back, abs=10)


@pytest.mark.parametrize("status", [200, 400, 401, 403, 404, 429, 500, 503])
@pytest.mark.parametrize(
    "words",
    [
        "Quota exhausted",
        "Your team's monthly budget has been exceeded",
        "You are out of credits",
        "Insufficient account balance",
        "Daily request limit reached",
        "You have hit your spending cap",
        "Workspace has reached its budget",
        "You have exceeded your included credits",
        "This key is limited to 1000 calls / month",
        "Insufficient balance. Your plan: 60 RPM",
        "账户余额不足",
        "今日额度已用完",
    ],
)
def test_a_spent_quota_is_one_in_any_status(status, words):
    assert failure_of(status, bodies.error(words)).code == "usage_limit_exceeded"


@pytest.mark.parametrize("status", [200, 400, 403, 429, 503])
@pytest.mark.parametrize(
    "words",
    [
        "Quota exceeded: requests per minute",
        "TPM quota exceeded",
        "Limit of 60 per minute reached. Your plan has 1000 per day. Buy more credits",
        "您已达到请求数限制：1分钟内最多请求5次",
    ],
)
def test_a_limit_by_the_minute_is_brief_even_if_it_says_quota(status, words):
    assert failure_of(status, bodies.error(words)).brief


@pytest.mark.parametrize(
    ("words", "seconds"),
    [
        ("Try again in 7h12m.", 25_920),
        ("Try again in ~12 min.", 720),
        ("It resets in 2 days, 3 hours and 5 minutes.", 183_900),
        ("Your quota will reset after 1h2m3s.", 3723),
        ("Please wait 600 seconds before retrying.", 600),
        ("请在 2 小时后重试", 7200),
        ("Try again in 3 months.", None),
        ("It was reset at 2001-01-01T00:00:00Z.", None),
        ("It resets at 2100-13-45.", None),
    ],
)
def test_a_reset_time_is_read_from_words(words, seconds):
    failure = failure_of(429, bodies.error(f"Quota exceeded. {words}"))
    assert seconds_until(failure.resets_at) == pytest.approx(seconds, abs=10)


@pytest.mark.parametrize(
    "body",
    [
        bodies.routed(400, bodies.TOO_LONG_FOR_CLAUDE),
        bodies.error(f"AnthropicException - {json.dumps(bodies.TOO_LONG_FOR_CLAUDE)} and more"),
        [bodies.TOO_LONG_FOR_CLAUDE],
    ],
)
def test_a_wrapped_error_shows_its_real_cause(body):
    cause = "prompt is too long: 213462 tokens > 200000 maximum"
    assert failure_of(400, body).message == f"The prompt is too long for the model: {cause}."


@pytest.mark.parametrize("words", ["[sk-abc***xyz] 该令牌额度已用尽", "令牌the-key额度已用尽"])
def test_a_quota_error_shows_no_part_of_a_key(words):
    message = failure_of(401, bodies.error(words)).message
    assert "[key]" in message and "xyz" not in message and "the-key" not in message


@pytest.mark.parametrize("body", [{"object": "chat.completion"}, {"type": "message"}])
def test_an_answer_that_is_not_streamed_is_no_outage(body):
    assert failure_of(200, body).code == "bad_base_url"


KEYS = "error message code type detail details metadata raw headers base_resp status_code loc"
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from([*KEYS.split(), "resets_at"]), inner)
    ),
    max_leaves=12,
)


@given(st.sampled_from([200, 400, 429, 500]), ANY_JSON, st.text())
def test_any_body_gives_an_error_of_one_line(status, body, pause):
    failure = failure_of(status, body, {"retry-after": pause})
    assert isinstance(failure, StepError) and "\n" not in failure.message
