import json

import pytest

from tests.support.models import say
from tests.support.providers import only
from turnkeeper.core.errors import UnfitSnapshot
from turnkeeper.plugin import MODEL, REACT, Answer, Attachment, Entry, Request, StepError, ToolCall
from turnkeeper.testing import Chat

IMAGE = Attachment("cat.png", "image/png", b"\x89PNG")


async def request_for(provider, entries, **settings):
    async def react(turn):
        await turn.require(MODEL).complete(turn, Request(system="Be brief.", entries=entries))
        return Answer("sent")

    plugins = provider.plugins(**settings)
    async with Chat(plugins, setup=lambda ctx: ctx.provide(REACT, react)) as chat:
        await chat.send("hi")
    return provider.server.requests[-1]


async def test_settings_reach_the_request(provider):
    settings = {"max_tokens": 9, "temperature": 0, "extra_body": {"top_p": 0.5, "stream": False}}
    request = await request_for(provider, [Entry("user", "hi")], **settings)
    expected = {"model": "m", "max_tokens": 9, "temperature": 0, "top_p": 0.5, "stream": True}
    assert request.body.items() >= expected.items()
    assert request.system == "Be brief."


async def test_a_transcript_from_any_source_is_made_acceptable(provider):
    ids = ["functions.add:0", "", "same", "same", "x" * 80, "call00000"]
    step = [
        Entry("assistant", " ", calls=tuple(ToolCall("no.such tool", "{oops", id) for id in ids)),
        *(Entry("tool", "", call_id=id, ok=False) for id in ids),
    ]
    entries = [
        Entry("assistant", "left over by a cut"),
        Entry("user", "stopped"),
        Entry("assistant", "\n"),
        Entry("user", " "),
        *step,
        *step,
        Entry("user", "lone \ud800"),
        Entry("user", "last"),
    ]
    request = await request_for(provider, entries)
    assert request.last_user_text == "last"
    assert [role for role, _ in request.messages].count("tool") == 12


@only("openai")
@pytest.mark.parametrize(("alternate", "messages"), [(False, 3), (True, 2)])
async def test_user_messages_in_a_row_are_joined_on_request(provider, alternate, messages):
    entries = [Entry("user", "one"), Entry("user", "two")]
    request = await request_for(provider, entries, alternate_roles=alternate)
    assert len(request.body["messages"]) == messages
    assert request.messages == [("user", "one"), ("user", "two")]


async def test_attachments_are_sent_before_the_text(provider):
    files = (IMAGE, Attachment("a.txt", "text/plain", "中文".encode()))
    request = await request_for(provider, [Entry("user", "look", attachments=files)])
    image, file, text = request.body["messages"][-1]["content"]
    assert "image/png" in json.dumps(image)
    assert "iVBORw==" in json.dumps(image)
    assert (file["text"], text["text"]) == ('<file name="a.txt">\n中文\n</file>', "look")


@pytest.mark.parametrize(
    ("image", "images"), [(IMAGE, False), (Attachment("cat.svg", "image/svg+xml", b"<svg/>"), True)]
)
async def test_an_image_that_the_model_cannot_take_becomes_a_note(provider, image, images):
    request = await request_for(provider, [Entry("user", "", attachments=(image,))], images=images)
    assert f'"{image.name}" is attached, but you cannot see it' in request.last_user_text


async def test_the_key_comes_from_the_named_variable(provider, monkeypatch):
    provider.server.api_key = "sk-right"
    monkeypatch.setenv("MY_KEY", "sk-right\n")
    assert (await provider.answer(say("in"), api_key_env="MY_KEY")).text == "in"


async def test_the_makers_key_is_never_sent_to_another_server(provider, monkeypatch):
    monkeypatch.setenv(f"{provider.name.upper()}_API_KEY", "sk-paid")
    await provider.answer(say("ok"))
    assert "sk-paid" not in str(provider.server.requests[0].headers)


async def test_the_makers_server_needs_the_usual_variable(provider):
    async with Chat({"agent-loop": {}, provider.name: {"model": "m"}}) as chat:
        with pytest.raises(StepError, match=f"{provider.name.upper()}_API_KEY is not set"):
            await chat.prepare()


@pytest.mark.parametrize("value", [" ", "sk-\u201cquoted\u201d", "sk-two\nlines"])
async def test_an_unusable_key_is_reported_early_and_in_the_step(provider, monkeypatch, value):
    monkeypatch.setenv("MY_KEY", value)
    async with provider.chat(api_key_env="MY_KEY") as chat:
        for attempt in (chat.prepare(), chat.send("hi")):
            with pytest.raises(StepError, match=r"^MY_KEY") as failure:
                await attempt
            assert "sk-" not in failure.value.message
    assert provider.server.requests == []


@only("anthropic")
async def test_the_anthropic_url_may_end_in_its_version(provider):
    assert (await provider.answer(say("ok"), base_url=f"{provider.url}/v1/")).text == "ok"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"base_url": "localhost:11434"}, "starts with http://"),
        ({"base_url": "http://127.0.0.1:99999"}, "base_url"),
        ({"base_url": "http://127.0.0.1/v1\n"}, "base_url"),
        ({"base_url": "http://me:secret@127.0.0.1"}, "must not hold a password"),
        ({"api_key_env": "sk-secret"}, "not the key itself"),
        ({"api_key_env": "gsk_secret0123456789abcdefghij"}, "not the key itself"),
        ({"api_key": "sk-secret"}, 'Did you mean "api_key_env"'),
        ({"max_tokens": 0}, "max_tokens"),
    ],
)
async def test_a_wrong_setting_is_refused_without_repeating_a_secret(provider, settings, cause):
    with pytest.raises(UnfitSnapshot, match=cause) as refusal:
        await provider.answer(**settings)
    assert "secret" not in str(refusal.value)
