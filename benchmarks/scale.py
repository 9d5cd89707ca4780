"""Whether a Turn's latency and a process's memory stay flat as everything else grows."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

import asyncpg

from benchmarks.bench import spread
from benchmarks.filling import open_idle, store
from benchmarks.load import Probe, latencies
from benchmarks.model import prompt
from benchmarks.options import OURS, Options
from benchmarks.systems import Deployment, alone
from benchmarks.tables import Findings, Target, note, ratio
from tests.support.processes import until
from tests.support.tenancy import Tenant
from turnkeeper.embedded.ports import LOOPBACK

SYSTEMS = (OURS,)
MESSAGES_EACH = 10
MAX_GROWTH, MAX_WORKER_MB = 0.2, 300
TOKENS, TOKEN_BYTES = 20, 100_000
SUBJECTS = {"idle": "idle conversations", "stored": "stored messages"}
PROBES = {"active": "in use", "dormant": "dormant"}


async def measure(options: Options) -> dict[str, Any]:
    idle = options.size((1_000, 10_000), (10, 30))
    stored = options.size((100_000, 1_000_000), (100, 1_000))
    return {
        "idle": await _growing(options, idle, 1, open_idle),
        "stored": await _growing(
            options, stored, MESSAGES_EACH, partial(store, messages=MESSAGES_EACH)
        ),
        "long": await _long_conversation(options),
        "stalled": await _stalled_subscribers(options),
    }


async def _growing(
    options: Options,
    sizes: tuple[int, int],
    per_conversation: int,
    fill: Callable[[Tenant, str, range], Awaitable[None]],
) -> list[dict[str, Any]]:
    """A deployment of each size, side by side, so that a drifting machine treats both alike."""
    rounds, warm_up, rest = options.size((60, 3, 30), (2, 1, 0.1))
    deployments: dict[int, Deployment] = {}
    probes: dict[str, Probe] = {}
    async with AsyncExitStack() as stack:
        for size in reversed(sizes):
            deployment = deployments[size] = await stack.enter_async_context(alone(options, OURS))
            began, count = time.monotonic(), size // per_conversation
            await fill(deployment.tenant, "old", range(count))
            note(f"Filled to {size:,} in {time.monotonic() - began:.0f} s")
            stride = count // (rounds + warm_up)
            probes[f"active {size}"] = (deployment.api, lambda _: "active")
            probes[f"dormant {size}"] = (deployment.api, lambda n, k=stride: f"old{n * k}")
        latency = await latencies(probes, rounds, warm_up)
        # Work in the background would slow both sides alike, so it is measured by itself.
        resting = await asyncio.gather(*(_cores_at_rest(deployments[size], rest) for size in sizes))
        return [
            {
                "size": size,
                "latency": {probe: latency[f"{probe} {size}"] for probe in PROBES},
                "health": [await _health_latency(deployments[size]) for _ in range(rounds)],
                "worker_mb": deployments[size].memory("worker"),
                "cores_at_rest": cores,
            }
            for size, cores in zip(sizes, resting, strict=True)
        ]


async def _cores_at_rest(deployment: Deployment, seconds: float) -> float:
    before = deployment.cpu()
    await asyncio.sleep(seconds)
    used = deployment.cpu_since(before)
    return sum(used[process] for process in deployment.pids) / seconds


async def _health_latency(deployment: Deployment) -> float:
    began = time.monotonic()
    await deployment.api.call("GET", "/v1/health")
    return time.monotonic() - began


async def _long_conversation(options: Options) -> dict[str, Any]:
    """Each Turn is a run of its own, so a conversation's length is all in the journal."""
    length, rounds = options.size((2_000, 15), (20, 2))
    async with alone(options, OURS) as deployment:
        await store(deployment.tenant, "long", range(1), messages=length - 2)
        probes: dict[str, Probe] = {
            "first": (deployment.api, lambda round: f"new{round}"),
            "late": (deployment.api, lambda _: "long0"),
        }
        return {"length": length, "latency": await latencies(probes, rounds, warm_up=1)}


async def _stalled_subscribers(options: Options) -> dict[str, Any]:
    """The gateway's memory with one subscriber from the start, then one that joins at the end."""
    answers = options.size(32, 2)
    async with alone(options, OURS) as deployment:
        db = await asyncpg.connect(deployment.tenant.database)
        # Not through the gateway, whose memory would then hold each answer for another reason.
        query = "SELECT state = 'answered' FROM messages WHERE id = $1"
        try:
            before, during = deployment.memory("gateway"), []
            async with _not_reading(deployment, "large"):
                for _ in range(answers):
                    id = await deployment.api.send("large", prompt(TOKENS, TOKEN_BYTES))
                    await until(partial(db.fetchval, query, id))
                    # Or each prompt would carry all the answers before it.
                    await deployment.api.call("POST", "/v1/conversations/large/new")
                    during.append(deployment.memory("gateway"))
                async with _not_reading(deployment, "large"):
                    late = []
                    for _ in range(30):
                        await asyncio.sleep(0.1)
                        late.append(deployment.memory("gateway"))
        finally:
            await db.close()
    streamed = answers * TOKENS * TOKEN_BYTES / 1e6
    return {"streamed_mb": streamed, "before_mb": before, "during_mb": during, "late_mb": late}


@asynccontextmanager
async def _not_reading(deployment: Deployment, conversation: str) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    request = (
        f"GET /v1/conversations/{conversation}/events HTTP/1.1\r\n"
        f"Host: {LOOPBACK}\r\nAuthorization: Bearer {deployment.token}\r\n\r\n"
    )
    with socket.socket() as sock:
        sock.setblocking(False)
        # A small buffer, so that the kernel does not take the stream off the gateway's hands.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
        await loop.sock_connect(sock, (LOOPBACK, deployment.port))
        await loop.sock_sendall(sock, request.encode())
        if (status := await loop.sock_recv(sock, 12)) != b"HTTP/1.1 200":
            raise RuntimeError(f"The gateway refused the subscriber: {status!r}")
        yield


def findings(result: dict[str, Any]) -> Findings:
    found = Findings()
    found.table(
        ["With", *(f"Turn, {kind}" for kind in PROBES.values()), "`health`", "Worker", "At rest"],
        [
            [
                f"{point['size']:,} {subject}",
                *(spread(point["latency"][probe]["answer"]) for probe in PROBES),
                spread(point["health"]),
                f"{point['worker_mb']:.0f} MB",
                f"{point['cores_at_rest']:.2f} cores",
            ]
            for key, subject in SUBJECTS.items()
            for point in result[key]
        ],
    )
    titles = {"first": "The first", "late": f"From the {result['long']['length']:,}th"}
    found.table(
        ["Turn of a conversation", "To the model", "To the answer"],
        [
            [titles[name], spread(samples["model"]), spread(samples["answer"])]
            for name, samples in result["long"]["latency"].items()
        ],
    )
    stalled = result["stalled"]
    peaks = (stalled["before_mb"], max(stalled["during_mb"]), max(stalled["late_mb"]))
    found.table(
        ["Gateway before the stream", "With a stalled subscriber", "With a late one too"],
        [[f"{megabytes:.0f} MB" for megabytes in peaks]],
    )
    for key, subject in SUBJECTS.items():
        found.targets += _flatness(subject, *result[key])
    peak = max(point["worker_mb"] for key in SUBJECTS for point in result[key])
    found.targets.append(
        ("A worker's memory", f"{peak:.0f} MB", f"< {MAX_WORKER_MB} MB", peak < MAX_WORKER_MB)
    )
    found.targets += _boundedness(stalled)
    return found


def _flatness(subject: str, small: dict[str, Any], large: dict[str, Any]) -> list[Target]:
    ratios = {
        f"Turn, {kind}": ratio(large["latency"][probe]["answer"], small["latency"][probe]["answer"])
        for probe, kind in PROBES.items()
    }
    ratios["Worker's memory"] = large["worker_mb"] / small["worker_mb"]
    span, limit = f"{small['size']:,} to {large['size']:,} {subject}", f"< +{MAX_GROWTH:.0%}"
    return [
        (f"{measure}: {span}", f"{times - 1:+.0%}", limit, times - 1 < MAX_GROWTH)
        for measure, times in ratios.items()
    ]


def _boundedness(stalled: dict[str, Any]) -> list[Target]:
    streamed, during = stalled["streamed_mb"], stalled["during_mb"]
    growths = {
        # The first answers show what one page of events costs, and the rest whether it adds up.
        "stalls during": max(during) - during[len(during) // 4],
        "joins and stalls after": max(stalled["late_mb"]) - during[-1],
    }
    return [
        (
            f"Gateway's memory: a subscriber {when} {streamed:.0f} MB of answers",
            f"{growth:+.0f} MB",
            f"< +{streamed / 4:.0f} MB",
            growth < streamed / 4,
        )
        for when, growth in growths.items()
    ]
