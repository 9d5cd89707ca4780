"""Plain Turns a second, and the CPU that each process spends on one."""

import asyncio
import itertools
import statistics
import time
from bisect import bisect
from typing import Any

from benchmarks.load import PATIENCE
from benchmarks.options import OURS, TITLES, Options
from benchmarks.systems import Deployment, alone
from benchmarks.tables import Findings, note
from tests.support.processes import until

BACK_TO_BACK, FROM_IDLE = "back to back", "from idle"
PROCESSES = {
    "temporal": "Temporal",
    "postgres": "Postgres",
    "worker": "Worker",
    "gateway": "Gateway",
    "model": "Model",
    "load": "Load generator",
}
SIZED = ("temporal", "postgres", "worker", "gateway")
UTILISATION = 0.6

Run = dict[str, Any]


async def measure(options: Options) -> dict[str, Any]:
    rounds, callers, seconds = options.size((5, 32, 12), (1, 2, 0.5))
    runs: dict[str, dict[str, list[Run]]] = {
        load: {system: [] for system in options.systems} for load in (BACK_TO_BACK, FROM_IDLE)
    }
    for round in range(rounds):
        # So that a machine that drifts favours no system.
        for system in options.systems[:: -1 if round % 2 else 1]:
            async with alone(options, system) as deployment:
                for load, conversations in (FROM_IDLE, 3), (BACK_TO_BACK, 1):
                    run = await _run(deployment, callers, conversations, seconds)
                    note(f"{TITLES[system]}, {load}: {run['rate']:.1f} Turns/s")
                    runs[load][system].append(run)
    return {"callers": callers, "runs": runs}


async def _run(deployment: Deployment, callers: int, conversations: int, seconds: float) -> Run:
    """Each caller goes round its own `conversations`, and is timed while all are under way.

    A caller's clock starts and stops at one of its answers, so no Turn is counted in part.
    """
    answers: list[list[float]] = [[] for _ in range(callers)]
    timing = True

    async def call(caller: int) -> None:
        for n in itertools.cycle(range(conversations)):
            if not timing:
                return
            await deployment.api.turn(f"c{caller}-{n}")
            answers[caller].append(time.monotonic())

    async with asyncio.TaskGroup() as group:
        for caller in range(callers):
            group.create_task(call(caller))
        await until(lambda: all(len(times) > conversations for times in answers), PATIENCE)
        cpu, opens = deployment.cpu(), time.monotonic()
        await asyncio.sleep(seconds)
        cpu, closes = deployment.cpu_since(cpu), time.monotonic()
        await until(lambda: all(times[-1] > closes for times in answers), PATIENCE)
        timing = False
    rate = sum(_rate(times, opens, closes) for times in answers)
    turns = rate * (closes - opens)
    return {"rate": rate, "cpu_per_turn": {name: used / turns for name, used in cpu.items()}}


def _rate(answers: list[float], opens: float, closes: float) -> float:
    """From the last answer before the window to the first after it."""
    first, last = bisect(answers, opens) - 1, bisect(answers, closes)
    return (last - first) / (answers[last] - answers[first])


def median_rate(runs: list[Run]) -> float:
    return statistics.median(run["rate"] for run in runs)


def _cpu_per_turn(runs: list[Run], process: str) -> float:
    return statistics.median(run["cpu_per_turn"][process] for run in runs)


def _ratios(runs: list[Run], base: list[Run]) -> list[float]:
    """Round by round, since the runs of one round are the closest in time."""
    return [run["rate"] / other["rate"] for run, other in zip(runs, base, strict=True)]


def findings(result: dict[str, Any]) -> Findings:
    found, loads = Findings(), result["runs"]
    rows = [(load, name, runs) for load in loads for name, runs in loads[load].items()]
    found.table(
        ["System", "Load", f"Turns/s with {result['callers']} callers", "Each run"],
        [
            [
                TITLES[name],
                load,
                f"{median_rate(runs):.1f}",
                ", ".join(f"{run['rate']:.1f}" for run in runs),
            ]
            for load, name, runs in rows
        ],
    )
    found.table(
        ["CPU per Turn, ms", "Load", *PROCESSES.values()],
        [
            [TITLES[name], load, *(f"{_cpu_per_turn(runs, p) * 1000:.1f}" for p in PROCESSES)]
            for load, name, runs in rows
        ],
    )
    if ours := loads[FROM_IDLE].get(OURS):
        cores = [_cpu_per_turn(ours, each) / UTILISATION for each in SIZED]
        found.table(
            [f"Cores at {UTILISATION:.0%} use", *(PROCESSES[each] for each in SIZED)],
            [[f"{rate:,} Turns/s", *(f"{rate * c:.1f}" for c in cores)] for rate in (100, 1_000)],
        )
    if ours and "floor" in loads[FROM_IDLE]:
        ratios = {load: _ratios(runs[OURS], runs["floor"]) for load, runs in loads.items()}
        found.table(
            ["Load", "Against the floor", "Each round"],
            [
                [load, f"{statistics.median(each):.2f}×", ", ".join(f"{r:.2f}" for r in each)]
                for load, each in ratios.items()
            ],
        )
        times = statistics.median(ratios[BACK_TO_BACK])
        found.targets.append(("Turns/s against the floor", f"{times:.2f}×", "≥ 0.8×", times >= 0.8))
    return found
