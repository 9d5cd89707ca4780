"""How many conversations a system can stream to at once, end to end through HTTP."""

import asyncio
import math
import statistics
import time
from array import array
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from benchmarks.load import Api, TurnFailed
from benchmarks.model import RATE, prompt, stamps
from benchmarks.options import OURS, RELEASE, TITLES, Options, in_turn
from benchmarks.systems import Deployment, alone
from benchmarks.tables import Findings, note

RUNGS = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
FIRST_RUNG = {OURS: 128, RELEASE: 128, "harness": 8, "dbos": 32}
"""Starting near the limit only saves time. The floor has no way to stream."""
SYSTEMS = tuple(FIRST_RUNG)
FACTORS = {RELEASE: 1.5, "harness": 8, "dbos": 2}
"""How many times as many conversations Turnkeeper should hold."""
MAX_LAG, MAX_FIRST_TOKEN = 0.25, 1.0
MIN_DELIVERED = 0.9
"""A stream that stalls has no lag to show, so the tokens are counted too."""

Ladder = list[dict[str, Any]]


@dataclass
class _Window:
    """What is seen between `opens` and `closes`, while every conversation is streaming."""

    opens: float
    closes: float
    lags: array = field(default_factory=lambda: array("d"))
    first_tokens: list[float] = field(default_factory=list)
    unanswered: dict[str, float] = field(default_factory=dict)
    """When each message that has no token yet was sent."""
    errors: list[str] = field(default_factory=list)

    def tokens_arrive(self, conversation: str, due: list[float]) -> None:
        now = time.monotonic()
        sent = self.unanswered.pop(conversation, None)
        if self.opens <= now:
            if sent is not None:
                self.first_tokens.append(now - sent)
            if now < self.closes:
                self.lags.extend([now - each for each in due])

    def overdue(self) -> list[float]:
        """The waits of messages that have missed the limit already, and are still waiting."""
        waits = (time.monotonic() - sent for sent in self.unanswered.values())
        return [wait for wait in waits if wait >= MAX_FIRST_TOKEN]


async def measure(options: Options) -> dict[str, Any]:
    """The systems take one rung each in turn, so that a drifting machine treats all alike."""
    seconds, only = options.size(20, 2), options.rung or options.size(None, 2)
    ladders: dict[str, Ladder] = {system: [] for system in options.systems}

    async def attempt(system: str, conversations: int) -> None:
        async with alone(options, system) as deployment:
            rung = await _rung(deployment, conversations, seconds)
        note(" | ".join(map(str, _row(system, rung))))
        ladders[system] = sorted([*ladders[system], rung], key=lambda each: each["conversations"])

    due, round = {system: only or FIRST_RUNG[system] for system in ladders}, 0
    while due:
        for system in in_turn(list(due), round):
            await attempt(system, due[system])
        due = {s: rung for s in due if not only and (rung := _next_rung(ladders[s]))}
        round += 1
    if not only and (deciding := _deciding_rung(ladders)):
        await attempt(OURS, deciding)
    return {"answer_seconds": seconds, "ladders": ladders}


def _next_rung(ladder: Ladder) -> int | None:
    """Climb to the first failure. If the first rung fails, go down to the first that holds."""
    if all(map(holds, ladder)):
        return min((n for n in RUNGS if n > ladder[-1]["conversations"]), default=None)
    if not any(map(holds, ladder)):
        return max((n for n in RUNGS if n < ladder[0]["conversations"]), default=None)
    return None


def _deciding_rung(ladders: dict[str, Ladder]) -> int | None:
    """The target against the release, if it lies between our last rung and our first failure."""
    if OURS not in ladders or RELEASE not in ladders:
        return None
    target = math.ceil(FACTORS[RELEASE] * _capacity(ladders[RELEASE]))
    return (
        target if _capacity(ladders[OURS]) < target < ladders[OURS][-1]["conversations"] else None
    )


async def _rung(deployment: Deployment, conversations: int, seconds: int) -> dict[str, Any]:
    """Starts are spread over one answer's length, and the next such length is measured."""
    began = time.monotonic()
    window = _Window(began + seconds, began + 2 * seconds)
    talks = [
        asyncio.create_task(
            _converse(deployment.api, f"c{n}", seconds * n / conversations, seconds * RATE, window)
        )
        for n in range(conversations)
    ]
    try:
        await asyncio.sleep(window.opens - time.monotonic())
        cpu = deployment.cpu()
        await asyncio.sleep(window.closes - time.monotonic())
        cores = {name: used / seconds for name, used in deployment.cpu_since(cpu).items()}
        first_tokens = window.first_tokens + window.overdue()
    finally:
        for talk in talks:
            talk.cancel()
        ends = await asyncio.gather(*talks, return_exceptions=True)
    if faults := [end for end in ends if isinstance(end, Exception)]:
        raise faults[0]
    return {
        "conversations": conversations,
        "lag_percentiles": _percentiles(window.lags),
        "first_token_percentiles": _percentiles(first_tokens),
        "first_tokens": first_tokens,
        "delivered": len(window.lags) / (conversations * seconds * RATE),
        "errors": window.errors,
        "cores": cores,
    }


async def _converse(api: Api, name: str, delay: float, tokens: int, window: _Window) -> None:
    await asyncio.sleep(delay)
    try:
        async with api.events(name) as events, asyncio.TaskGroup() as sends:
            while True:
                window.unanswered[name], received = time.monotonic(), 0
                # A token may well arrive before the reply to its POST.
                sends.create_task(api.send(name, prompt(tokens)))
                async for event in events:
                    if event["type"] == "delta":
                        due = stamps(event["text"])
                        window.tokens_arrive(name, due)
                        received += len(due)
                    elif event["type"] in ("answered", "failed", "waiting"):
                        break
                if received != tokens:
                    raise TurnFailed(f"A Turn streamed {received} tokens, not {tokens}.")
    except* (TurnFailed, aiohttp.ClientError, TimeoutError) as failure:
        window.errors.append(repr(failure.exceptions[0]))


def _percentiles(samples: array | list[float]) -> dict[str, float] | None:
    if len(samples) < 2:
        return dict.fromkeys(("p50", "p95", "p99"), samples[0]) if samples else None
    cuts = statistics.quantiles(samples, n=100, method="inclusive")
    return {f"p{n}": cuts[n - 1] for n in (50, 95, 99)}


def p95_of(rung: dict[str, Any], measure: str) -> float:
    percentiles = rung[f"{measure}_percentiles"]
    return percentiles["p95"] if percentiles else math.inf


def holds(rung: dict[str, Any]) -> bool:
    return (
        p95_of(rung, "lag") < MAX_LAG
        and p95_of(rung, "first_token") < MAX_FIRST_TOKEN
        and rung["delivered"] >= MIN_DELIVERED
        and not rung["errors"]
    )


def _row(system: str, rung: dict[str, Any]) -> list[object]:
    cores, errors = rung["cores"], rung["errors"]
    return [
        TITLES[system],
        rung["conversations"],
        f"{p95_of(rung, 'lag') * 1000:,.0f} ms",
        f"{p95_of(rung, 'first_token') * 1000:,.0f} ms",
        f"{rung['delivered']:.0%}",
        f"{sum(cores.values()):.2f} ({cores['model'] + cores['load']:.2f})",
        "yes" if holds(rung) else f"no, {len(errors)} failed" if errors else "no",
    ]


def _capacity(ladder: Ladder) -> int:
    return max((rung["conversations"] for rung in ladder if holds(rung)), default=0)


def findings(result: dict[str, Any]) -> Findings:
    found, ladders = Findings(), result["ladders"]
    head = ["System", "Conversations", "p95 token lag", "p95 first token", "Tokens delivered"]
    found.table(
        [*head, "Cores (model and load)", "Holds"],
        [_row(system, rung) for system, ladder in ladders.items() for rung in ladder],
    )
    if OURS not in ladders:
        return found
    ours = _capacity(ladders[OURS])
    found.targets.append(("Streaming conversations", str(ours), "≥ 64", ours >= 64))
    for peer, factor in FACTORS.items():
        if peer in ladders:
            theirs = _capacity(ladders[peer])
            times = f"{ours / theirs:.2f}×" if theirs else "it held no rung"
            met = ours >= factor * theirs if theirs else None
            found.targets.append((f"The same, against {TITLES[peer]}", times, f"≥ {factor}×", met))
    return found
