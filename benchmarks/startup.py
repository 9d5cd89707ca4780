"""How long the commands take, and what `up` uses at rest, beside release 0.1.0."""

import asyncio
import statistics
import tempfile
import time
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import tomli_w

from benchmarks.environments import install, turnkeeper_of
from benchmarks.load import PATIENCE, TurnFailed
from benchmarks.model import prompt, stamps
from benchmarks.options import OURS, RELEASE, TITLES, Options, in_turn
from benchmarks.systems import cpu_of_tree, model_server, plain_agent, says_ready
from benchmarks.tables import Findings, note, paired, ranged
from turnkeeper.programs import Subprocess, cache_dir, clean_environment

SYSTEMS = (OURS, RELEASE)
COMMANDS = {"chat": "A warm piped `chat`", "send": "`send`"}
MAX_TIME, MAX_AT_REST = 0.6, 1
SETTLE, REST = 5, 60
"""The rest is as long as a long poll of Temporal, and four sweeps, so each counts in full."""
LOOKS = 7
GROUPS = {"own": "Python", "temporal": "Temporal", "postgres": "Postgres", "other": "Others"}


@dataclass(frozen=True)
class _User:
    """One installation, with a home and a configuration of its own."""

    system: str
    folder: Path

    @property
    def env(self) -> dict[str, str]:
        home = str(self.folder / "home")
        return clean_environment(TURNKEEPER_HOME=home, TURNKEEPER_CACHE=str(cache_dir()))

    async def time(self, command: str) -> float:
        """The seconds from the start of a command that is piped one message, until it ends."""
        pipes, began = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}, time.monotonic()
        process = await asyncio.create_subprocess_exec(
            turnkeeper_of(self.system), command, cwd=self.folder, env=self.env, **pipes
        )
        try:
            async with asyncio.timeout(PATIENCE):
                answer, said = await process.communicate(f"{prompt()}\n".encode())
        finally:
            with suppress(ProcessLookupError):
                process.kill()
        ended = time.monotonic()
        if process.returncode or not any(began < at < ended for at in stamps(answer.decode())):
            raise TurnFailed(f"{TITLES[self.system]}: {command} gave no answer: {said.decode()}")
        return ended - began

    @asynccontextmanager
    async def up(self) -> AsyncIterator[Subprocess]:
        command = [turnkeeper_of(self.system), "up", "--port", "0"]
        process = Subprocess(command, log=self.folder / "up.log", env=self.env, cwd=self.folder)
        try:
            yield process
        finally:
            await process.stop()


async def measure(options: Options) -> dict[str, Any]:
    chats, sends, settle, rest = options.size((5, 9, SETTLE, REST), (1, 1, 0, 2))
    # Like the release, with no extras. A developer's environment has more to scan and to import,
    # and would share its memory with this process.
    packages = install(OURS) if OURS in options.systems else []
    with tempfile.TemporaryDirectory(prefix="turnkeeper-bench-") as name:
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            _, url = await enter(model_server("benchmarks.model", Path(name)))
            config = tomli_w.dumps({"agents": {"default": {"plugins": plain_agent(url)}}})
            users = [_User(system, Path(name, system)) for system in options.systems]
            for user in users:
                user.folder.mkdir()
                (user.folder / "turnkeeper.toml").write_text(config)

            seconds = {"chat": await _times(users, "chat", chats)}
            ups = {user.system: await enter(user.up()) for user in users}
            for up in ups.values():
                await says_ready(up)
            seconds["send"] = await _times(users, "send", sends)
            await asyncio.sleep(settle)
            at_rest = await _at_rest({s: psutil.Process(up.pid) for s, up in ups.items()}, rest)
    return {"seconds": seconds, "at_rest": at_rest, "packages": packages}


async def _times(users: Sequence[_User], command: str, rounds: int) -> dict[str, list[float]]:
    """A first round is not counted: it makes the home, and warms the caches."""
    seconds: dict[str, list[float]] = {user.system: [] for user in users}
    for round in range(-1, rounds):
        for user in in_turn(users, round):
            took = await user.time(command)
            note(f"{TITLES[user.system]}, {command}: {took:.2f} s")
            if round >= 0:
                seconds[user.system].append(took)
    return seconds


async def _at_rest(ups: Mapping[str, psutil.Process], seconds: float) -> dict[str, Any]:
    """All rest at once, so the machine's drift is the same for each."""
    cpu, began = {system: _cpu(up) for system, up in ups.items()}, time.monotonic()
    memory: dict[str, list[dict[str, float]]] = {system: [] for system in ups}
    for _ in range(LOOKS):
        await asyncio.sleep(seconds / LOOKS)
        for system, up in ups.items():
            memory[system].append(_memory(up))
    lasted = time.monotonic() - began
    return {
        system: {
            "cores": {name: (now - cpu[system][name]) / lasted for name, now in _cpu(up).items()},
            "megabytes": memory[system],
        }
        for system, up in ups.items()
    }


def _group(child: psutil.Process) -> str:
    return child.name() if child.name() in GROUPS else "other"


def _cpu(up: psutil.Process) -> dict[str, float]:
    times = up.cpu_times()
    ended = times.children_user + times.children_system
    used = dict.fromkeys(GROUPS, 0.0) | {"own": times.user + times.system, "other": ended}
    for child in up.children():
        with suppress(psutil.NoSuchProcess):
            used[_group(child)] += cpu_of_tree(child)
    return used


def _memory(up: psutil.Process) -> dict[str, float]:
    """Proportional megabytes, in which a page that several processes share counts once."""
    used = dict.fromkeys(GROUPS, 0.0) | {"own": up.memory_full_info().pss / 1e6}
    for child in up.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            used[_group(child)] += child.memory_full_info().pss / 1e6
    return used


def _with_total(looks: Sequence[Mapping[str, float]]) -> list[float]:
    groups = [statistics.median(look[group] for look in looks) for group in GROUPS]
    return [*groups, statistics.median(sum(look.values()) for look in looks)]


def findings(result: dict[str, Any]) -> Findings:
    found, rest = Findings(), result["at_rest"]
    both, rows = len(rest) == len(SYSTEMS), []
    for command, seconds in result["seconds"].items():
        rows.append([COMMANDS[command], *(ranged(each, 2) for each in seconds.values())])
        if both:
            times = paired(seconds[OURS], seconds[RELEASE])
            rows[-1].append(ranged(times, 2, "×"))
            found.at_most(f"{COMMANDS[command]}, against 0.1.0", statistics.median(times), MAX_TIME)
    found.table(["Seconds", *(TITLES[s] for s in rest), *(["Against 0.1.0"] if both else [])], rows)

    cpu = {s: [cores * 100 for cores in _with_total([used["cores"]])] for s, used in rest.items()}
    memory = {s: _with_total(used["megabytes"]) for s, used in rest.items()}
    for what, unit, digits, figures in ("CPU", "% of a core", 2, cpu), ("Memory", "MB", 0, memory):
        found.table(
            [f"{what} of `up` at rest, {unit}", *GROUPS.values(), "In all"],
            [[TITLES[s], *(f"{each:.{digits}f}" for each in row)] for s, row in figures.items()],
        )
        if both:
            total = figures[OURS][-1] / figures[RELEASE][-1]
            found.at_most(f"{what} of `up` at rest, against 0.1.0", total, MAX_AT_REST)
    return found
