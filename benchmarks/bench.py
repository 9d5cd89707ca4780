"""Embedded servers in a fresh home with a model that can be scripted, and the arithmetic."""

import os
import platform
import statistics
import tempfile
import timeit
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import psutil

from tests.support.models import ModelServer
from tests.support.rig import Rig
from tests.support.servers import temporary_servers
from tests.support.tenancy import tenancy


@asynccontextmanager
async def bench() -> AsyncIterator[Rig]:
    """A started rig with no workers: they are processes of their own, as in production."""
    with tempfile.TemporaryDirectory(prefix="turnkeeper-bench-") as folder:
        async with (
            temporary_servers() as servers,
            tenancy(servers.endpoints) as tenant,
            ModelServer() as model,
            Rig(tenant, model, Path(folder)) as rig,
        ):
            yield await rig.start(workers=False)


def machine() -> str:
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}, load {os.getloadavg()[0]:.1f} at the start, "
        f"pace {_pace():.0f} ns"
    )


def _pace() -> float:
    """Nanoseconds for one round of a Python loop. On a shared host this varies by the hour."""
    return min(timeit.repeat("sum(n * n for n in range(10**6))", number=1, repeat=5)) * 1000


def p95(samples: Sequence[float]) -> float:
    return statistics.quantiles(samples, n=20, method="inclusive")[-1]


def spread(seconds: Sequence[float]) -> str:
    return f"{statistics.median(seconds) * 1000:.1f} ms (p95 {p95(seconds) * 1000:.1f})"


def report(rows: Sequence[tuple[str, str, str, bool | None]]) -> int:
    """Print a Markdown table, and return 1 if a target was missed."""
    print("| Measure | Result | Target | Met |\n| --- | --- | --- | --- |")
    for measure, result, target, met in rows:
        print(
            f"| {measure} | {result} | {target} | {'' if met is None else 'yes' if met else 'NO'} |"
        )
    return int(any(met is False for *_, met in rows))
