"""Every row of the admission table, end to end."""

import asyncio

import pytest

from tests.support.models import hang, hold, say
from tests.support.rig import shown_text, source
from turnkeeper.core.attachments import attachment
from turnkeeper.core.errors import BadInput, Conflict
from turnkeeper.core.inputs import IfBusy, NewMessage
from turnkeeper.journal.reads import read_message


async def test_an_idle_conversation_answers_and_remembers(tk, model):
    first = await tk.ask("one")
    await tk.ask("two")

    assert (first.state, first.answer) == ("answered", "echo: one")
    assert [turn.status for turn in first.turns] == ["completed"]
    assert first.turns[0].usage.output_tokens > 0
    assert model.requests[-1].messages == [
        ("user", "one"),
        ("assistant", "echo: one"),
        ("user", "two"),
    ]
    assert shown_text(await tk.events(), "two") == "echo: two"


@pytest.mark.parametrize("since", [None, "stop", "new", "restart"])
async def test_a_repeat_gets_the_first_outcome(tk, model, since):
    first = await tk.ask("hello", id="m1")
    if since == "restart":
        await tk.stop_workers()
        await tk.workflow().terminate()
        await tk.journal.fetch("UPDATE messages SET created_at = created_at - interval '6 hours'")
        await tk.start_workers()
    elif since:
        await tk.command(since)

    again = await tk.engine.submit(source("alice"), NewMessage("m1", "hello"))
    await tk.ask("later")

    assert again.repeat
    assert (again.message.answer, again.message.turns) == (first.answer, first.turns)
    assert len(model.requests_for("hello")) == 1


async def test_simultaneous_repeats_make_one_turn(tk, model):
    sends = [tk.engine.submit(source("alice"), NewMessage("m1", "hello")) for _ in range(10)]

    assert [sent.repeat for sent in await asyncio.gather(*sends)].count(False) == 1
    await tk.ask("later")
    assert len(model.requests_for("hello")) == 1


async def test_other_content_under_the_same_id_is_a_conflict(tk):
    await tk.ask("hello", id="m1")
    before = await tk.events()

    with pytest.raises(Conflict, match="m1"):
        await tk.send("goodbye", id="m1")

    assert await tk.events() == before
    assert (await tk.message("m1")).text == "hello"


async def test_the_queue_is_first_in_first_out_and_holds_twenty(tk, model):
    model.on("busy", hold(release := asyncio.Event()), say("done"))
    await tk.send("busy")
    await model.received("busy")
    queued = [f"q{n}" for n in range(20)]
    for text in queued:
        await tk.send(text)

    overflow = await tk.send("one too many")

    assert (overflow.state, overflow.notice.code) == ("rejected", "queue_full")
    assert "20 are queued" in (await tk.event("rejected")).text
    expected = {"gate": "busy", "session": 1, "active": "busy", "queued": queued, "waiting": []}
    assert await tk.query() == expected
    assert (await tk.status()).model_dump().items() >= expected.items()
    release.set()
    await tk.reaches("q19", "answered")
    assert [request.last_user_text for request in model.requests] == ["busy", *queued]


async def test_reject_refuses_only_while_busy(tk, model):
    model.on("busy", hold(release := asyncio.Event()), say("done"))
    await tk.send("busy")

    refused = await tk.send("no", if_busy=IfBusy.REJECT)
    release.set()
    await tk.event("answered")
    # Whoever has seen the answer is never told "busy", wherever the workflow has got to.
    taken = await tk.ask("yes", if_busy=IfBusy.REJECT)

    assert (refused.state, refused.notice.code) == ("rejected", "busy")
    assert taken.state == "answered"
    assert (await tk.send("no", if_busy=IfBusy.REJECT)).state == "rejected"


async def test_interrupt_stops_the_active_turn_and_runs_next(tk, model):
    model.on("busy", say("half"), hang())
    await tk.send("busy")
    await tk.event("delta")
    await tk.send("queued")

    await tk.send("urgent", if_busy=IfBusy.INTERRUPT)

    await tk.reaches("queued", "answered")
    stopped = await tk.message("busy")
    assert (stopped.state, stopped.partial) == ("stopped", "half")
    assert [request.last_user_text for request in model.requests] == ["busy", "urgent", "queued"]


async def test_the_sender_is_shown_the_message_as_it_is_stored(rig):
    await rig.start(workers=False)
    files = (attachment("notes.txt", "Thé.".encode()),)
    sent = NewMessage("m1", "a\0b", sender="ann", attachments=files)

    submitted = await rig.engine.submit(source("alice"), sent)

    assert submitted.message == await read_message(rig.journal, source("alice"), "m1")


async def test_with_no_worker_a_message_is_accepted_and_runs_later(rig):
    await rig.start(workers=False)

    assert (await rig.send("hello")).state == "queued"
    assert await rig.pending() == 1
    await rig.start_workers()

    assert (await rig.reaches("hello", "answered")).answer == "echo: hello"
    assert await rig.pending() == 0


@pytest.mark.parametrize("cause", ["no worker", "a long Turn"])
async def test_a_message_queued_for_a_day_expires(rig, model, cause):
    await rig.start(limits={"sweep_interval": 1}, workers=cause != "no worker")
    if cause == "a long Turn":
        model.on("busy", hang())
        await rig.send("busy")
        await model.received("busy")
    await rig.send("old")

    await rig.journal.fetch("UPDATE messages SET created_at = now() - interval '25 hours'")
    if cause == "no worker":
        await rig.start_workers()

    assert (await rig.reaches("old", "expired")).turns == []
    assert "queued for too long" in (await rig.event("expired", message="old")).text
    assert model.requests_for("old") == []


async def test_the_agent_counts_when_a_session_opens(tk, model):
    await tk.publish(tk.model_agent() | {"persona": {"text": "Be a pirate."}}, name="pirate")

    with pytest.raises(BadInput, match='Did you mean "pirate"'):
        await tk.send("hello", agent="pirat")
    first = await tk.ask("hello", agent="pirate")
    second = await tk.ask("again", agent="default")
    await tk.command("new")
    third = await tk.ask("anew")

    assert [m.agent for m in (first, second, third)] == ["pirate", "pirate", "default"]
    assert first.number == 1


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        ("你好 👩‍👩‍👧 שלום مرحبا", "你好 👩‍👩‍👧 שלום مرحبا"),
        ("a\0b\ud83d c", "a\ufffdb\ufffd c"),
        ("'; DROP TABLE messages; -- $1 %s {}", "'; DROP TABLE messages; -- $1 %s {}"),
    ],
    ids=["valid", "invalid", "sql"],
)
async def test_text_comes_back_unchanged_or_replaced(tk, sent, kept):
    message = await tk.ask(sent, id="m1", to="会话/1 ✓")

    assert (message.text, message.answer) == (kept, f"echo: {kept}")


async def test_an_emoji_cut_across_chunks_is_joined(tk, model):
    model.on("hello", say("a\ud83d", "\ude00b\0", every=0.06))

    assert (await tk.ask("hello")).answer == "a😀b\ufffd"
    events = await tk.events()
    assert shown_text(events, "hello") == "a😀b\ufffd"
    assert "reset" not in [event.type for event in events]
