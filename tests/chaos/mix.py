"""What people do. An episode takes a person and random numbers, and sees its messages out."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tests.chaos.stand_ins import Script


async def plain(person, random):
    await person.ask()


async def burst(person, random):
    first = Script(hold="model")
    labels = [await person.say(first), await person.say(), await person.say()]
    first.release.set()
    for label in labels:
        await person.hears(label)


async def duplicate(person, random):
    await person.ask(copies=2)


async def brief_failure(person, random):
    await person.ask(Script(failures=[random.choice(["dropped", "overloaded"])]))


async def refusal(person, random):
    await person.ask(Script(failures=["refused"]))


async def reasoning(person, random):
    await person.ask(Script(thinks=True))


async def unsafe_tool(person, random):
    await person.ask(Script(calls=("unsafe",)))


async def idempotent_tool(person, random):
    await person.ask(Script(calls=("idempotent",)))


async def quota(person, random):
    """The limit is met after the tool has run, so the continuation must not start over."""
    await person.ask(Script(calls=("unsafe",), failures=["quota"]))


async def left_waiting(person, random):
    await person.hears(await person.say(Script(failures=["long quota"])), "waiting")


async def approval(person, random, verb):
    label = await person.say(Script(calls=("guarded",)))
    if await person.is_asked(label):
        await asyncio.sleep(random.uniform(0, 1))
        await person.decide(label, verb)
    await person.hears(label)


async def stop_in_approval(person, random):
    """The call is allowed after the stop, to tempt the engine."""
    label = await person.say(Script(calls=("guarded",)))
    if await person.is_asked(label):
        await person.command("stop")
        await person.decide(label, "allow")
    await person.hears(label)


async def child(person, random):
    await person.ask(Script(calls=("unsafe",), delegates=True))


async def _cut_short(person, verb, hold, queued=0):
    """Work is held until the command is acknowledged, and is then let go to tempt the engine."""
    script = Script(calls=("unsafe",), hold=hold, delegates=hold == "child")
    labels = [await person.say_and_hold(script), *[await person.say() for _ in range(queued)]]
    await person.command(verb)
    script.release.set()
    for label in labels:
        await person.hears(label)


async def stop_in_reply(person, random):
    await _cut_short(person, "stop", "model", queued=1)


async def stop_in_tool(person, random):
    await _cut_short(person, "stop", "unsafe")


async def stop_in_child(person, random):
    await _cut_short(person, "stop", "child")


async def stop_in_wait(person, random):
    label = await person.say(Script(failures=["quota"] * 100))
    await person.hears(label, "waiting")
    await person.command("stop")
    await person.hears(label)


async def stop_at_random(person, random):
    label = await person.say(Script(calls=("unsafe",)))
    await person.hears(label, random.choice(["received", "started", "tool_call", "tool_result"]))
    await asyncio.sleep(random.uniform(0, 0.2))
    await person.command("stop")
    await person.hears(label)


async def new(person, random):
    await _cut_short(person, "new", "model")
    await person.ask()


async def adoption(person, random):
    link, script = person.outside.codex_link, Script(hold="codex")
    async with person.outside.codex_in_use:
        label = await person.say_and_hold(script)
        link.cut()
        try:
            await person.hears(label, "waiting")
        finally:
            script.release.set()
            link.mend()
        await person.hears(label)


class Episode(NamedTuple):
    play: Callable
    weight: float
    messages: int
    happened: Callable
    """Whether a message's `Story` shows that this kind really took place."""
    agent: str = "default"
    """A refusal for quota holds for all who use that model, so such a kind needs its own."""
    way: str | None = None
    """`http` or one of `BOTS`, if that matters."""
    needs_upgrade: bool = False
    """The release that the fleet starts on lacks it, so it waits until that is gone."""


def _answered(story):
    return story.state == "answered"


def _held_at_stop(story, kind):
    """Such work was under way when the stop was sent, and was not over when it was acknowledged."""
    stop = story.stop
    return story.stopped_while == "started" and any(
        work.began < stop.sent and (work.ended is None or work.ended > stop.acknowledged)
        for work in (story.did(kind) if stop else [])
    )


def _decided(story, verb):
    return _answered(story) and story.decision and story.decision.verb == verb


def _answered_by(way, app):
    return Episode(plain, 0, 1, lambda s: _answered(s) and s.input.app == app, way=way)


MIX = {
    "answered over HTTP": _answered_by("http", "HTTP"),
    "answered in Slack": _answered_by("slack", "Slack"),
    "answered in Lark": _answered_by("lark", "Lark"),
    "answered in Telegram": _answered_by("telegram", "Telegram"),
    "plain": Episode(plain, 100, 1, lambda s: _answered(s) and len(s.work) == 1),
    "queued, then stopped": Episode(stop_in_reply, 1, 2, lambda s: s.stopped_while == "queued"),
    "queued, then answered": Episode(burst, 5, 3, lambda s: _answered(s) and s.events[0].queued),
    "sent more than once": Episode(duplicate, 4, 1, lambda s: s.input.sends > 1),
    "brief failure": Episode(
        brief_failure, 3, 1, lambda s: _answered(s) and s.got("dropped", "overloaded")
    ),
    "refused": Episode(refusal, 1, 1, lambda s: s.state == "failed" and s.got("refused")),
    "reasoning": Episode(
        reasoning, 2, 1, lambda s: _answered(s) and s.told("reasoning"), needs_upgrade=True
    ),
    "unsafe tool": Episode(unsafe_tool, 6, 1, lambda s: _answered(s) and s.did("unsafe")),
    "idempotent tool": Episode(
        idempotent_tool, 4, 1, lambda s: _answered(s) and s.did("idempotent")
    ),
    "approval allowed": Episode(
        partial(approval, verb="allow"), 2, 1, lambda s: _decided(s, "allow") and s.did("guarded")
    ),
    "approval denied": Episode(partial(approval, verb="deny"), 1, 1, lambda s: _decided(s, "deny")),
    "child Turn": Episode(child, 3, 1, lambda s: _answered(s) and s.got("report")),
    "quota, then answered": Episode(
        quota, 2, 1, lambda s: _answered(s) and s.got("quota"), "metered"
    ),
    "left waiting": Episode(
        left_waiting, 1, 1, lambda s: s.state == "waiting" and s.is_due_later, "spent"
    ),
    "stopped in a reply": Episode(stop_in_reply, 1, 2, lambda s: _held_at_stop(s, "model")),
    "stopped in a tool": Episode(stop_in_tool, 2, 1, lambda s: _held_at_stop(s, "unsafe")),
    "stopped in a wait": Episode(
        stop_in_wait, 1.5, 1, lambda s: s.stopped_while == "waiting", "limited"
    ),
    "stopped in an approval": Episode(
        stop_in_approval, 1, 1, lambda s: s.state == "stopped" and s.told("approval")
    ),
    "stopped in a child Turn": Episode(stop_in_child, 1, 1, lambda s: _held_at_stop(s, "child")),
    "stopped, in all": Episode(stop_at_random, 3, 1, lambda s: s.state == "stopped"),
    "ended by new": Episode(
        new, 2, 2, lambda s: s.state == "stopped" and s.stop and s.stop.verb == "new"
    ),
    "adopted": Episode(
        adoption, 0.5, 1, lambda s: any(e.adopted for e in s.told("answered")), "codex"
    ),
}
