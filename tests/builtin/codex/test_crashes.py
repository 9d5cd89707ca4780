"""Wherever a worker dies, Codex gets the prompt at most once."""

import asyncio

from tests.support.codex_model import hang, hold, say
from tests.support.rig import shown_text, source
from turnkeeper.core.wire import Role


async def test_workers_killed_around_turn_start_never_send_twice(start, rig, llm, codex, wire):
    """One worker dies with five conversations, each at another point."""
    await start(workers=False, timeout=3600, limits={"max_crashes": 100})
    await rig.start_workers([Role.CONTROL])
    worker = await rig.spawn("worker", "--roles", "provider")
    # A slow worker misses heartbeats, and its Steps are retried. Those must not attach too early.
    attaching = wire.hold("thread/resume")
    finish, go_on = asyncio.Event(), asyncio.Event()
    llm.on("finishes", hold(finish), say("Done meanwhile."))
    llm.on("streams", say("Half ", go_on, "and half."))
    await rig.send("finishes", to="finishes")
    await llm.received("finishes")
    finishing = wire.thread
    await rig.send("streams", to="streams")
    await rig.event("delta", to="streams")
    held = {}
    for text in ("arrives late", "never arrives"):
        held[text] = wire.hold("turn/start", input=[{"type": "text", "text": text}])
        await rig.send(text, to=text)
        await held[text].reached()
    before = wire.hold("thread/start")
    await rig.send("unsent", to="unsent")
    await before.reached()

    await rig.kill(worker)
    for event in (before.release, held["arrives late"].release, finish):
        event.set()
    await codex.shows(finishing, "completed")
    await llm.received("arrives late")
    attached = wire.hold("thread/turns/list", threadId=wire.sent("turn/start")[1]["threadId"])
    attached.release.set()
    attaching.release.set()
    await rig.start_workers([Role.PROVIDER])
    await attached.reached()
    go_on.set()

    expected = {
        "unsent": "echo: unsent",
        "arrives late": "echo: arrives late",
        "streams": "Half and half.",
        "finishes": "Done meanwhile.",
    }
    for text, answer in expected.items():
        message = await rig.reaches(text, "answered", to=text, turns=1)
        events = await rig.events(to=text)
        assert message.answer == shown_text(events, text) == answer
        assert [event.type for event in events].count("answered") == 1
    lost = await rig.reaches("never arrives", "failed", to="never arrives")
    assert lost.notice.code == "native_work_lost" and "/retry" in lost.notice.message
    assert sorted(wire.inputs) == sorted(expected)

    held["never arrives"].matches = lambda _: False
    await rig.command("retry", to="never arrives")
    retried = await rig.reaches("never arrives", "answered", to="never arrives")
    assert retried.answer == "echo: never arrives"


async def test_an_answer_that_codex_gives_during_a_restart_arrives_once(
    start, rig, llm, codex, wire
):
    await start()
    llm.on("hello", hold(finish := asyncio.Event()), say("Done."))
    await rig.send("hello")
    await llm.received("hello")

    await rig.stop_workers()
    finish.set()
    await codex.shows(wire.thread, "completed")
    await codex.restart()
    await rig.start_workers()

    await rig.reaches("hello", "answered", turns=1)
    assert [e.text for e in await rig.events() if e.type == "answered"] == ["Done."]
    assert wire.inputs == ["hello"]


async def test_a_step_attaches_again_and_takes_the_answer_that_comes_as_it_looks(
    start, rig, llm, codex, wire
):
    await start(limits={"step_retry_window": 600})
    llm.on("hello", hold(finish := asyncio.Event()), say("Done."))
    await rig.send("hello")
    await llm.received("hello")

    def as_it_ends(result):
        """Codex reads the turns, then the thread's status. An end in between looks like this."""
        if "data" in result:
            wire.rewrite = lambda result: result
            result["data"][0] |= {"status": "interrupted", "completedAt": None}
        return result

    wire.cut()
    looking, wire.rewrite = wire.hold("thread/turns/list"), as_it_ends
    wire.mend()
    await looking.reached()
    finish.set()
    await codex.shows(wire.thread, "completed")
    looking.release.set()

    message = await rig.engine.wait(source("alice"), "hello", 60)
    assert (message.answer, len(message.turns), wire.inputs) == ("Done.", 1, ["hello"])


async def test_a_step_whose_server_died_fails_and_sends_nothing_again(start, rig, llm, codex, wire):
    await start(limits={"step_retry_window": 600})
    llm.on("hello", hang())
    await rig.send("hello")
    await llm.received("hello")

    wire.cut()
    await codex.restart()
    wire.mend()

    message = await rig.reaches("hello", "failed", turns=1)
    assert (message.notice.code, wire.inputs) == ("native_work_lost", ["hello"])
