"""Plain Turns a second, and the CPU that each process spends on one."""

import asyncio
import itertools
import statistics
import time
from bisect import bisect
from datetime import UTC, datetime
from typing import Any

from benchmarks.environments import commit
from benchmarks.load import PATIENCE
from benchmarks.options import OURS, TITLES, Options, in_turn
from benchmarks.systems import Deployment, alone
from benchmarks.tables import Findings, note, paired, ranged
from tests.support.processes import until

SYSTEMS = (OURS, "floor", "harness", "dbos")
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
MIN_TIMES_FLOOR, RUNS_KEPT = 0.8, 5

Run = dict[str, Any]


async def measure(options: Options) -> dict[str, Any]:
    rounds, callers, seconds = options.size((5, 32, 12), (1, 2, 0.5))
    runs: dict[str, dict[str, list[Run]]] = {
        load: {system: [] for system in options.systems} for load in (BACK_TO_BACK, FROM_IDLE)
    }
    for round in range(rounds):
        for system in in_turn(options.systems, round):
            async with alone(options, system) as deployment:
                for load, conversations in (FROM_IDLE, 3), (BACK_TO_BACK, 1):
                    run = await _run(deployment, callers, conversations, seconds)
                    note(f"{TITLES[system]}, {load}: {run['rate']:.1f} Turns/s")
                    runs[load][system].append(run)
    result = {"callers": callers, "runs": runs, "history": options.earlier.get("history", [])}
    if {OURS, "floor"} <= set(options.systems):
        ratios = {load: _ratios(each[OURS], each["floor"]) for load, each in runs.items()}
        this = {"date": f"{datetime.now(UTC):%Y-%m-%d %H:%M}", "commit": commit(), "ratios": ratios}
        result["history"] = [*result["history"], this][-RUNS_KEPT:]
    return result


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
    return paired([run["rate"] for run in runs], [run["rate"] for run in base])


def _against_the_floor(found: Findings, history: list[dict[str, Any]]) -> None:
    """The last of `history` is this run, which alone decides."""
    loads = history[-1]["ratios"]
    rows = [
        [f"{run['date']}, at {run['commit']}", *(ranged(run["ratios"][x], 2, "×") for x in loads)]
        for run in history
    ]
    if len(history) > 1:
        medians = ([statistics.median(run["ratios"][load]) for run in history] for load in loads)
        rows.append([f"These {len(history)} runs", *(ranged(each, 2, "×") for each in medians)])
    found.table(["Turns/s against the floor", *(load.capitalize() for load in loads)], rows)
    for load, ratios in loads.items():
        met = statistics.median(ratios) >= MIN_TIMES_FLOOR
        measure = f"Turns/s against the floor, {load}"
        found.targets.append((measure, ranged(ratios, 2, "×"), f"≥ {MIN_TIMES_FLOOR}×", met))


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
        _against_the_floor(found, result["history"])
    return found
