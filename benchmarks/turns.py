"""What one Turn costs on an idle system: latency beside the peers, history, stop and recovery."""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack
from typing import Any

from benchmarks.bench import bench, spread
from benchmarks.load import Probe, latencies
from benchmarks.options import OURS, TITLES, Options
from benchmarks.systems import POLLS, deploy, open_testbed
from benchmarks.tables import Findings, ratio
from tests.support.models import hang, say
from tests.support.rig import Rig

SYSTEMS = (OURS, "floor", "harness", "dbos")
FIRST = "first"


async def measure(options: Options) -> dict[str, Any]:
    latency = await _latency(options, [name for name in options.systems if name != POLLS])
    latency |= await _latency(options, [name for name in options.systems if name == POLLS])
    return {"latency": latency} | (await _control(options) if OURS in options.systems else {})


async def _latency(options: Options, systems: list[str]) -> dict[str, Any]:
    if not systems:
        return {}
    rounds, conversations = options.size((60, 8), (2, 1))
    async with open_testbed(options) as testbed, AsyncExitStack() as stack:
        probes: dict[str, Probe] = {}
        for system in systems:
            api = (await stack.enter_async_context(deploy(testbed, system))).api
            probes[system] = api, lambda round: f"open{round % conversations}"
            if system == OURS:
                probes[FIRST] = api, lambda round: f"new{round}"
        return await latencies(probes, rounds, warm_up=conversations)


async def _control(options: Options) -> dict[str, Any]:
    """These need a model that can be scripted, and have no counterpart among the peers."""
    stops, kills = options.size((30, 5), (2, 1))
    async with bench() as rig:
        worker = await rig.spawn("worker", stderr=asyncio.subprocess.DEVNULL)
        for n in range(3):
            await rig.ask(f"plain {n}", to="plain")
            await asyncio.sleep(1)  # or the next signal would land in this run, and lengthen it
        result = {
            "history_events": max(len(run.events) for run in await rig.histories("plain")),
            "stop": [await _stop_latency(rig, f"stop {n}") for n in range(stops)],
            "recovery": [],
        }
        for n in range(kills):
            text = f"kill {n}"
            rig.model.on(text, say("begun"), hang())
            rig.model.on(text, say("done"))
            await rig.send(text)
            await rig.event("delta", message=text)
            began = time.monotonic()
            await rig.kill(worker)
            worker = await rig.spawn("worker", stderr=asyncio.subprocess.DEVNULL)
            await rig.reaches(text, "answered")
            result["recovery"].append(time.monotonic() - began)
    return result


async def _stop_latency(rig: Rig, text: str) -> float:
    rig.model.on(text, say("begun"), hang())
    await rig.send(text, to="stops")
    await rig.event("delta", message=text, to="stops")
    request = await rig.model.received(text)
    began = time.monotonic()
    await rig.command("stop", to="stops")
    await request.closed.wait()
    return request.closed_at - began


def findings(result: dict[str, Any]) -> Findings:
    found, latency = Findings(), result["latency"]
    titles = TITLES | {FIRST: "Turnkeeper, a conversation's first message"}
    found.table(
        ["System", "To the model", "To the answer"],
        [[titles[name], spread(s["model"]), spread(s["answer"])] for name, s in latency.items()],
    )
    if OURS not in latency:
        return found
    if "floor" in latency:
        times = ratio(latency[OURS]["model"], latency["floor"]["model"])
        found.at_most("Latency to the model, against the floor", times, 1.2)
    events, stops, slowest = result["history_events"], result["stop"], max(result["recovery"])
    prompt_stop = statistics.median(stops) < 0.1
    kills = len(result["recovery"])
    found.targets += [
        ("History events of a plain Turn", str(events), "≤ 16", events <= 16),
        ("Stop to closed provider connection", spread(stops), "< 100 ms", prompt_stop),
        (f"Kill to answer, slowest of {kills}", f"{slowest:.1f} s", "< 10 s", slowest < 10),
    ]
    return found
