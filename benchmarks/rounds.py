"""What a round of model call and tool call costs, and whether that grows within a Turn."""

import asyncio
import itertools
import secrets
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from typing import Any

import psutil

from benchmarks.load import PAUSE, TurnFailed
from benchmarks.model import rounds_prompt, stamps
from benchmarks.options import OURS, TITLES, Options, in_turn
from benchmarks.systems import POLLS, Deployment, deploy, open_testbed
from benchmarks.tables import Findings, note, paired, ranged, ratio
from benchmarks.throughput import PROCESSES, SIZED

SYSTEMS = (OURS, "floor", "pydantic-ai", "dbos", "langgraph")
ROUNDS, LONG = 20, 102
FIRST, HUNDREDTH = slice(0, 5), slice(97, 102)
"""Rounds 1 to 5, and 98 to 102. A single round is mostly noise."""
MAX_TIMES_FLOOR, MAX_GROWTH = 1.25, 1.3

Sample = dict[str, Any]


async def measure(options: Options) -> dict[str, Any]:
    warm_up, passes, long_turns = options.size((1, 11, 5), (0, 1, 1))
    samples: dict[str, list[Sample]] = {system: [] for system in options.systems}
    async with open_testbed(options) as testbed, AsyncExitStack() as stack:
        enter = stack.enter_async_context
        deployed = {s: await enter(deploy(testbed, s, tools=True)) for s in options.systems}
        if POLLS in deployed:
            psutil.Process(deployed[POLLS].pids["worker"]).suspend()

        for number in range(-warm_up, passes):
            for system in in_turn(options.systems, number):
                with _awake(system, deployed[system]):
                    sample = await _turn(deployed[system], ROUNDS)
                note(f"{TITLES[system]}: {_mean_round(sample) * 1000:.1f} ms a round")
                if number >= 0:
                    samples[system].append(sample)
        long = [await _turn(deployed[OURS], LONG) for _ in range(long_turns) if OURS in deployed]
    return {"turns": samples, "long_turns": long}


@contextmanager
def _awake(system: str, deployment: Deployment) -> Iterator[None]:
    """A worker that polls runs only for its own samples, or it would slow the others'."""
    worker = psutil.Process(deployment.pids["worker"])
    worker.resume()
    yield
    if system == POLLS:
        worker.suspend()


async def _turn(deployment: Deployment, rounds: int) -> Sample:
    """One Turn in a new conversation. A round lasts from one request at the model to the next."""
    name = secrets.token_hex(4)
    cpu, began = deployment.cpu(), time.monotonic()
    requests = stamps(await deployment.api.ask(name, rounds_prompt(name, rounds)))
    seconds = time.monotonic() - began
    if len(requests) != rounds + 1:
        raise TurnFailed(f"A Turn of {rounds} rounds called the model {len(requests)} times.")
    await asyncio.sleep(PAUSE)  # what follows the answer is this Turn's work too
    return {
        "seconds": seconds,
        "rounds": [round(after - before, 5) for before, after in itertools.pairwise(requests)],
        "cpu": deployment.cpu_since(cpu),
    }


def _mean_round(sample: Sample) -> float:
    """The mean, since a median would hide a stall that comes every few rounds."""
    return statistics.mean(sample["rounds"])


def _cpu_per_round(samples: list[Sample], processes: Sequence[str]) -> str:
    """Summed over all Turns, since the system counts CPU in steps of 10 ms."""
    used = sum(sample["cpu"][process] for sample in samples for process in processes)
    return f"{used / (len(samples) * ROUNDS) * 1000:.1f}"


def findings(result: dict[str, Any]) -> Findings:
    found, turns = Findings(), result["turns"]
    means = {system: [_mean_round(each) for each in samples] for system, samples in turns.items()}
    times = {
        s: paired(means[s], means["floor"]) for s in means if s != "floor" and "floor" in means
    }
    found.table(
        ["System", "A round, ms", "Against the floor", f"A Turn of {ROUNDS} rounds, s"],
        [
            [
                TITLES[system],
                ranged([mean * 1000 for mean in means[system]], 1),
                ranged(times[system], 2, "×") if system in times else "",
                ranged([sample["seconds"] for sample in samples], 2),
            ]
            for system, samples in turns.items()
        ],
    )
    found.table(
        ["CPU per round, ms", *(PROCESSES[each] for each in SIZED), "In all"],
        [
            [TITLES[system], *(_cpu_per_round(samples, each) for each in (*zip(SIZED), SIZED))]
            for system, samples in turns.items()
        ],
    )
    if OURS in times:
        found.at_most("A round, against the floor", statistics.median(times[OURS]), MAX_TIMES_FLOOR)
    if long := [sample["rounds"] for sample in result["long_turns"]]:
        first, last = ([each for turn in long for each in turn[at]] for at in (FIRST, HUNDREDTH))
        found.table(
            ["Turnkeeper's rounds", "A round, ms"],
            [
                [f"{at.start + 1} to {at.stop}", ranged([each * 1000 for each in seconds], 1)]
                for at, seconds in ((FIRST, first), (HUNDREDTH, last))
            ],
        )
        found.at_most("The hundredth round, against the first", ratio(last, first), MAX_GROWTH)
    return found
