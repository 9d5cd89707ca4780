from tests.gateway.support import ALICE, post, read_until, subscribe
from tests.support.models import hang, say
from tests.support.processes import until
from tests.support.rig import shown_text
from turnkeeper.core.events import LoggedEvent, parse_event
from turnkeeper.gateway import streams


async def test_a_stream_gives_every_event_once_from_wherever_it_starts(api, model):
    answer = "two\nlines\r\n\ndata: 你好\u2028\x85🙂"
    model.on("m1", say(answer))
    async with subscribe(api) as stream:
        await post(api, "m1")
        live = await read_until(stream, "answered")
    assert [event["id"] for event in live] == list(range(1, len(live) + 1))
    assert [event["type"] for event in live[:3]] == ["received", "started", "delta"]
    assert shown_text([parse_event(event) for event in live], "m1") == answer

    for query, headers, start in [
        ("", {}, 0),
        ("?after=1", {}, 1),
        ("?after=1", {"Last-Event-ID": "2"}, 2),
        ("?after=1", {"Last-Event-ID": ""}, 1),
        ("?after=1&from_message=m1", {}, 0),
        ("?from_message=m1", {"Last-Event-ID": "2"}, 2),
    ]:
        async with subscribe(api, f"{ALICE}/events{query}", headers=headers) as stream:
            assert await read_until(stream, "answered") == live[start:]


async def test_an_event_stays_on_one_line_for_any_line_reader(lone_api):
    await post(lone_api, "m1", text := "a\u2028b\u2029c\x85d\x0ce\rf")
    async with lone_api.stream("GET", f"{ALICE}/events") as response:
        lines = response.aiter_lines()
        assert await anext(lines) == "id: 1"
        assert (
            LoggedEvent.model_validate_json((await anext(lines)).removeprefix("data: ")).text
            == text
        )


async def test_the_transcript_says_where_to_pick_up_a_running_answer(api, tk, model):
    await tk.ask("old")
    model.on("slow", say("half"), hang())
    await post(api, "slow")
    await tk.event("delta", message="slow")
    after = (await api.get(f"{ALICE}/messages")).json()["last_event_id"]
    async with subscribe(api, f"{ALICE}/events?after={after}") as stream:
        events = await read_until(stream, "delta")
    assert [(e["type"], e["message"]) for e in events] == [("started", "slow"), ("delta", "slow")]


async def test_a_quiet_stream_gets_pings_that_are_no_events(lone_api, monkeypatch):
    monkeypatch.setattr(streams, "PING_INTERVAL", 0.01)
    await post(lone_api, "m1")
    async with subscribe(lone_api) as stream, lone_api.stream("GET", f"{ALICE}/events") as raw:
        await read_until(stream, "received")
        lines, pings = raw.aiter_lines(), 0
        while pings < 5:
            pings += await anext(lines) == ": ping"
        await post(lone_api, "m2")
        assert [event["message"] for event in await read_until(stream, "received")] == ["m2"]


async def test_a_subscriber_who_leaves_is_forgotten(lone_api, rig):
    async with subscribe(lone_api):
        await until(lambda: rig.engine.hints._watchers)
    await until(lambda: not rig.engine.hints._watchers)
