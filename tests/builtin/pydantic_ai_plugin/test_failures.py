from datetime import UTC, datetime

import pytest

from tests.support import models as does
from turnkeeper.plugin import ContextOverflow, QuotaExceeded, StepError, Unavailable

RESET = datetime(2100, 1, 1, tzinfo=UTC)
BAD_KEY = {"error": {"message": "Incorrect API key: sk-secret", "code": "invalid_api_key"}}
CASES = {
    "quota": ([does.quota()], QuotaExceeded, {"resets_at": None}),
    "quota with a reset": ([does.quota(RESET.timestamp())], QuotaExceeded, {"resets_at": RESET}),
    "quota in the stream": ([does.say("a"), does.quota()], QuotaExceeded, {}),
    "a long rate limit": ([does.rate_limit(3 * 86400)], QuotaExceeded, {}),
    "a short rate limit": ([does.rate_limit(2)], Unavailable, {"retry_after": 2, "brief": True}),
    "overload": ([does.overloaded()], Unavailable, {"brief": True}),
    "a proxy's page": ([does.http_error(502, "<html>")], Unavailable, {}),
    "no response": ([does.drop()], Unavailable, {}),
    "a broken stream": ([does.say("half"), does.drop()], Unavailable, {}),
    "overflow": ([does.context_overflow()], ContextOverflow, {}),
    "a bad key": ([does.http_error(401, BAD_KEY)], StepError, {"code": "bad_api_key"}),
    "no such model": ([does.http_error(404, {})], StepError, {"code": "model_not_found"}),
    "a bad request": ([does.http_error(400, {})], StepError, {"code": "provider_error"}),
}


async def test_each_failure_of_the_model_is_classified_after_one_request(chat, model):
    async with chat("agent = Agent(model)") as it:
        for name, (actions, kind, fields) in CASES.items():
            it.new()
            model.on(name, *actions)
            with pytest.raises(StepError) as raised:
                await it.send(name)
                pytest.fail(name)
            error = raised.value
            assert type(error) is kind and fields.items() <= vars(error).items(), name
            assert len(model.requests_for(name)) == 1 and "sk-secret" not in error.message, name


async def test_a_stream_with_no_finish_reason_is_a_brief_failure_if_the_profile_says(chat, model):
    code = """
        profile = {"openai_chat_streaming_requires_finish_reason": True}
        agent = Agent(OpenAIChatModel("gpt-4o", provider=model.provider, profile=profile))
    """
    model.on("go", does.say("half"), does.cut())
    async with chat("agent = Agent(model)") as it:
        assert (await it.send("go")).text == "half"
    async with chat(code) as it:
        with pytest.raises(Unavailable, match="finish_reason") as raised:
            await it.send("go")
    assert raised.value.brief


async def test_of_fallback_models_the_one_back_soonest_decides(chat, model):
    code = """
        from pydantic_ai.models.fallback import FallbackModel

        agent = Agent(FallbackModel(model, model))
    """
    for text, second in ("both", does.overloaded()), ("first", does.say("fine")):
        model.on(text, does.quota())
        model.on(text, second)
    async with chat(code) as it:
        assert (await it.send("first")).text == "fine"
        with pytest.raises(Unavailable):
            await it.send("both")
