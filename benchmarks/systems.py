"""Starts a system as it would be deployed: a worker process, and an HTTP process before it."""

import secrets
import signal
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import psutil

from benchmarks.environments import python_of
from benchmarks.load import Api, connect
from benchmarks.options import OURS, Options
from tests.support.processes import until
from tests.support.rig import TURNKEEPER, Rig
from tests.support.servers import temporary_servers
from tests.support.tenancy import Tenant, tenancy
from turnkeeper.embedded.ports import LOOPBACK, choose_port
from turnkeeper.embedded.servers import Servers
from turnkeeper.programs import Subprocess, clean_environment

ROOT = Path(__file__).parent.parent
START_TIMEOUT = 180


@dataclass(frozen=True)
class Testbed:
    """Fresh servers and the model, which several systems can share."""

    options: Options
    folder: Path
    servers: Servers
    model: Subprocess
    model_url: str


@dataclass(frozen=True)
class Deployment:
    api: Api
    tenant: Tenant
    port: int
    token: str
    pids: Mapping[str, int]

    def cpu(self) -> dict[str, float]:
        """The CPU seconds that each process has used so far, with its children."""
        own = psutil.Process().cpu_times()
        used = {name: _cpu_of_tree(psutil.Process(pid)) for name, pid in self.pids.items()}
        return used | {"load": own.user + own.system}

    def cpu_since(self, before: Mapping[str, float]) -> dict[str, float]:
        return {name: seconds - before[name] for name, seconds in self.cpu().items()}

    def memory(self, process: str) -> float:
        """Resident megabytes."""
        return psutil.Process(self.pids[process]).memory_info().rss / 1e6


def _cpu_of_tree(root: psutil.Process) -> float:
    total = 0.0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


@asynccontextmanager
async def _running(
    command: Sequence[str | Path], log: Path, env: Mapping[str, str]
) -> AsyncIterator[Subprocess]:
    process = Subprocess(command, log=log, env=env, cwd=ROOT, stop_signal=signal.SIGKILL)
    try:
        yield process
    except Exception as error:
        if output := process.output().strip():
            error.add_note(f"--- {log.name}\n{output[-3_000:]}")
        raise
    finally:
        await process.stop()


def _alive(process: Subprocess) -> Subprocess:
    if process.returncode is not None:
        raise RuntimeError(f"A process ended as it started: {process.complaint()}")
    return process


async def _says_ready(process: Subprocess) -> None:
    await until(lambda: "ready" in _alive(process).output(), START_TIMEOUT)


async def _serves(process: Subprocess, api: Api) -> None:
    async def answers() -> bool:
        _alive(process)
        with suppress(aiohttp.ClientConnectionError):
            await api.call("GET", "/livez")
            return True
        return False

    await until(answers, START_TIMEOUT)


@asynccontextmanager
async def open_testbed(options: Options) -> AsyncIterator[Testbed]:
    with tempfile.TemporaryDirectory(prefix="turnkeeper-bench-") as name:
        folder, port = Path(name), choose_port()
        command = [sys.executable, "-m", "benchmarks.model", str(port)]
        async with (
            _running(command, folder / "model.log", clean_environment()) as model,
            temporary_servers() as servers,
        ):
            await _says_ready(model)
            yield Testbed(options, folder, servers, model, f"http://{LOOPBACK}:{port}/v1")


@asynccontextmanager
async def deploy(testbed: Testbed, system: str) -> AsyncIterator[Deployment]:
    """Run `system` in a namespace and a database of its own. It has answered one Turn by then."""
    folder, port, token = testbed.folder / system, choose_port(), secrets.token_hex(16)
    folder.mkdir()
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        tenant = await enter(tenancy(testbed.servers.endpoints))
        if system == OURS:
            # The rig is closed before the load begins, or it would hear every notification.
            async with Rig(tenant, SimpleNamespace(openai_url=testbed.model_url), folder) as rig:
                await rig.start(workers=False)
                env = rig.environment(TURNKEEPER_TOKEN=token)
            program, address = [TURNKEEPER], ["--port", str(port)]
        else:
            tuning = {
                "BENCH_MODEL_URL": testbed.model_url,
                "BENCH_BATCH": str(testbed.options.peer_batch),
            }
            env = clean_environment(**tenant.environment | tuning)
            program, address = [python_of(system), "-m", f"benchmarks.peers.{system}"], [str(port)]
        worker = await enter(_running([*program, "worker"], folder / "worker.log", env))
        gateway = await enter(
            _running([*program, "gateway", *address], folder / "gateway.log", env)
        )
        api = await enter(connect(f"http://{LOOPBACK}:{port}", token))
        await _says_ready(worker)
        await _serves(gateway, api)
        await api.turn("warm-up")
        pids = {
            "temporal": testbed.servers.temporal.pid,
            "postgres": testbed.servers.postgres.pid,
            "worker": worker.pid,
            "gateway": gateway.pid,
            "model": testbed.model.pid,
        }
        yield Deployment(api, tenant, port, token, pids)


@asynccontextmanager
async def alone(options: Options, system: str) -> AsyncIterator[Deployment]:
    """One system on fresh servers, with nothing else running."""
    async with open_testbed(options) as testbed, deploy(testbed, system) as deployment:
        yield deployment
