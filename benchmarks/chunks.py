"""The CPU that a model plugin spends on each streamed chunk, beside release 0.1.0."""

import asyncio
import json
import statistics
import sys
import tempfile
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from benchmarks.chunk_server import WORD
from benchmarks.environments import python_of
from benchmarks.load import PATIENCE, TurnFailed
from benchmarks.options import OURS, RELEASE, TITLES, Options, in_turn
from benchmarks.systems import model_server
from benchmarks.tables import Findings, note, paired, ranged
from turnkeeper.programs import clean_environment

SYSTEMS = (OURS, RELEASE)
APIS = {
    "chat": "`openai`, Chat Completions",
    "messages": "`anthropic`",
    "responses": "`openai`, Responses",
}
MAX_TIMES_RELEASE = 1.15
WARM_UP = 100


async def measure(options: Options) -> dict[str, Any]:
    starts, rounds, chunks = options.size((4, 4, 500), (1, 1, 20))
    cases = [
        (api, s) for api in APIS for s in options.systems if (api, s) != ("responses", RELEASE)
    ]
    cpu: dict[str, dict[str, list[float]]] = {api: {} for api, _ in cases}
    with tempfile.TemporaryDirectory(prefix="turnkeeper-bench-") as folder:
        async with model_server("benchmarks.chunk_server", Path(folder)) as (_, url):
            # One process can be a few percent faster than its twin for as long as it lives.
            for start in range(starts):
                note(f"Start {start + 1} of {starts}")
                async with AsyncExitStack() as stack:
                    enter = stack.enter_async_context
                    readers = {case: await enter(_reader(*case, url)) for case in cases}
                    for round in range(rounds):
                        for api, system in in_turn(cases, round):
                            sample = await _per_chunk(readers[api, system], chunks)
                            cpu[api].setdefault(system, []).append(sample)
    return {"chunks": chunks, "cpu": cpu}


@asynccontextmanager
async def _reader(api: str, system: str, url: str) -> AsyncIterator[Process]:
    model = {"model": "m", "base_url": url} | ({"api": api} if api == "responses" else {})
    plugins = {"agent-loop": {}, "anthropic" if api == "messages" else "openai": model}
    python = python_of(RELEASE) if system == RELEASE else sys.executable
    # As a file and with -P, or the checkout would be imported in place of the release.
    command = python, "-P", Path(__file__).with_name("chunk_reader.py"), json.dumps(plugins)
    reader = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, env=clean_environment()
    )
    try:
        await _read(reader, WARM_UP)
        yield reader
    finally:
        with suppress(ProcessLookupError):
            reader.kill()
        await reader.wait()


async def _per_chunk(reader: Process, chunks: int) -> float:
    """An answer of one chunk is taken off, which leaves out what the request itself costs."""
    await _read(reader, 1)  # after its wait, the process is cold and may have to connect again
    alone = await _read(reader, 1)
    return (await _read(reader, 1 + chunks) - alone) / chunks


async def _read(reader: Process, chunks: int) -> float:
    assert reader.stdin and reader.stdout
    reader.stdin.write(b"%d\n" % chunks)
    if not (line := await asyncio.wait_for(reader.stdout.readline(), PATIENCE)):
        raise TurnFailed("A reader ended, with the error above.")
    seconds, streamed = json.loads(line)
    if streamed.split() != (WORD * chunks).split():
        raise TurnFailed(f"An answer of {chunks} chunks streamed {streamed!r}.")
    return seconds


def findings(result: dict[str, Any]) -> Findings:
    found, rows = Findings(), []
    for api, cpu in result["cpu"].items():
        costs = [ranged([each * 1e6 for each in cpu[s]], 1) if s in cpu else "" for s in SYSTEMS]
        times = paired(cpu[OURS], cpu[RELEASE]) if len(cpu) == len(SYSTEMS) else []
        rows.append([APIS[api], *costs, ranged(times, 2, "×") if times else ""])
        if times:
            measure = f"CPU per chunk in {APIS[api]}, against 0.1.0"
            found.at_most(measure, statistics.median(times), MAX_TIMES_RELEASE)
    found.table(["CPU per chunk, µs", *(TITLES[s] for s in SYSTEMS), "Against 0.1.0"], rows)
    return found
