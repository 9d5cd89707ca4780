"""One run of `llama-server`."""

import asyncio
import os
import re
import secrets
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from turnkeeper.plugin import StepError, Subprocess, Unavailable, clean_environment

# On Linux the solver would pick a CUDA build of gigabytes. The build for macOS brings Metal.
PACKAGE = "llama.cpp >=9000" if sys.platform == "darwin" else "llama.cpp >=9000 cpu*"

LOAD_TIMEOUT = 600


@dataclass(frozen=True, kw_only=True)
class Options:
    context_window: int
    parallel: int
    threads: int | None
    max_tokens: int | None
    temperature: float | None


class LlamaServer:
    """Listens on a loopback port of its own choice, and serves only those who know `key`."""

    def __init__(self, programs: Path, weights: Path, options: Options, log: Path) -> None:
        self.key = secrets.token_hex(24)
        self.url = ""
        self.context_window = options.context_window
        self._weights = weights
        flags = {
            "--model": weights,
            "--host": "127.0.0.1",
            "--port": 0,
            # Each conversation gets a whole window, so that one cannot crowd out another.
            "--ctx-size": options.context_window * options.parallel,
            "--parallel": options.parallel,
            "--threads": options.threads or _spare_cores(),
            "--n-predict": options.max_tokens,
            "--temp": options.temperature,
            "--cache-ram": 512,
        }
        given = [str(word) for flag in flags.items() if flag[1] is not None for word in flag]
        self.process = Subprocess(
            [programs / "llama-server", *given, "--offline", "--no-webui", "--no-slots"],
            env=clean_environment(LLAMA_API_KEY=self.key),  # arguments are public
            log=log,
        )

    async def load(self) -> None:
        """Return once it serves."""
        headers = {"Authorization": f"Bearer {self.key}"}
        http = await asyncio.to_thread(httpx.AsyncClient, headers=headers, trust_env=False)
        try:
            async with http, asyncio.timeout(LOAD_TIMEOUT):
                while not await self._has_loaded(http):
                    if self.process.returncode is not None:
                        raise self._failure()
                    await asyncio.sleep(0.05)
        except TimeoutError:
            raise Unavailable(f"llama.cpp did not load the model in {LOAD_TIMEOUT} s.") from None

    def effort(self) -> float:
        """The processor time that it has used."""
        try:
            return psutil.Process(self.process.pid).cpu_times().user
        except psutil.Error:
            return 0

    async def _has_loaded(self, http: httpx.AsyncClient) -> bool:
        with suppress(psutil.Error, httpx.HTTPError):
            process = psutil.Process(self.process.pid)
            for socket in await asyncio.to_thread(process.net_connections, "tcp4"):
                if socket.status == psutil.CONN_LISTEN:
                    self.url = f"http://127.0.0.1:{socket.laddr.port}"
                    about = (await http.get(f"{self.url}/props")).raise_for_status().json()
                    # It serves no more than the model was trained for.
                    self.context_window = about["default_generation_settings"]["n_ctx"]
                    return True
        return False

    def _failure(self) -> StepError:
        lead = f"llama.cpp cannot load {self._weights}"
        advice = "Choose a smaller model, or lower context_window or parallel"
        if self.process.returncode == -9:
            return Unavailable(f"{lead}: it was killed, perhaps for lack of memory. {advice}.")
        if re.search(r"failed to allocate|bad_alloc", self.process.output()):
            return StepError(f"{lead}: there is not enough memory. {advice}.")
        cause = self.process.complaint().rpartition("error loading model: ")[2]
        return StepError(f"{lead}: {cause}.")


def _spare_cores() -> int:
    """All cores but one. llama.cpp's threads spin for each other, so one too many is ruinous."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if sys.platform == "linux":
        cores = min(cores, len(os.sched_getaffinity(0)))
    with suppress(OSError, ValueError):  # a container's share, unless that is "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, quota // period)
    return max(1, min(cores - 1, 16))
