"""docker-compose.yml as Compose reads it, and its services as plain processes."""

import asyncio
import json
import re
import sys
from asyncio.subprocess import PIPE, STDOUT
from contextlib import AsyncExitStack
from pathlib import Path

from tests.support.command_line import finish
from tests.support.processes import until
from turnkeeper.embedded.ports import LOOPBACK, choose_port
from turnkeeper.programs import Subprocess, clean_environment, install_program

ROOT = Path(__file__).parents[2]
SECRETS = {
    "POSTGRES_PASSWORD": "for-the-superuser",
    "JOURNAL_PASSWORD": "for/the@journal:'#",
    "TEMPORAL_DB_PASSWORD": "for-temporal",
    "TURNKEEPER_TOKEN": "for-the-api",
}


async def compose_config(**variables):
    """`docker-compose config`, which needs no engine. The developer's own secrets stay unread."""
    program = await install_program("docker-compose >=2.35", title="Compose") / "docker-compose"
    process = await asyncio.create_subprocess_exec(
        *(program, "--file", ROOT / "docker-compose.yml", "--env-file", "/dev/null"),
        *("config", "--format", "json", "--no-env-resolution"),
        env=clean_environment(**variables),
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
    )
    return await finish(process)


async def compose_services(**variables):
    result = await compose_config(**SECRETS | variables)
    assert (result.status, result.err) == (0, "")
    return json.loads(result.out)["services"]


def option(service, name):
    return service["command"][service["command"].index(name) + 1]


class Fleet:
    """Runs what the file says. Only what a container would map is changed: places and ports."""

    def __init__(self, services, folder, *, addresses, programs):
        self.services, self._folder, self._addresses = services, folder, addresses
        self._path = ":".join(
            map(str, [Path(sys.executable).parent, *programs, "/usr/bin", "/bin"])
        )
        dockerfile = (ROOT / "Dockerfile").read_text()
        self._entrypoint = json.loads(re.search(r"^ENTRYPOINT (.*)", dockerfile, re.M)[1])
        self.processes, self.ports = {}, {}
        self._stack = AsyncExitStack()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def up(self, names):
        """Start these services, each after those among them that it depends on."""

        async def start(name):
            service = self.services[name]
            await asyncio.gather(*(tasks[n] for n in service["depends_on"] if n in tasks))
            process = self._start(name)
            if "healthcheck" in service:
                await self._healthy(name)
            else:
                assert await process.wait() == 0, process.output()

        async with asyncio.TaskGroup() as group:
            tasks = {name: group.create_task(start(name)) for name in names}

    async def is_healthy(self, name):
        kind, *command = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        return (await self.exec(name, *command))[0] == 0

    async def exec(self, name, *command):
        """The status and output of a command with a service's environment."""
        process = await asyncio.create_subprocess_exec(
            *(self._mapped(name, word) for word in command),
            env=self._environment(name),
            stdout=PIPE,
            stderr=STDOUT,
        )
        output, _ = await process.communicate()
        return process.returncode, output.decode()

    def _start(self, name):
        service = self.services[name]
        self.ports[name] = {}
        for inside in re.findall(r"port (\d+)", " ".join(service["command"])):
            taken = [port for ports in self.ports.values() for port in ports.values()]
            self.ports[name][inside] = choose_port(besides=taken)
        command = [*(self._entrypoint if "build" in service else []), *service["command"]]
        process = self.processes[name] = Subprocess(
            [self._mapped(name, word) for word in command],
            log=self._folder / f"{name}.log",
            env=self._environment(name),
            cwd=self._folder,
        )
        self._stack.push_async_callback(process.stop)
        return process

    async def _healthy(self, name):
        process = self.processes[name]
        # Each check starts Python, so none is tried before the process says that it is ready.
        await until(lambda: process.returncode is not None or "ready" in process.output(), 150)
        assert process.returncode is None, process.output()
        await until(lambda: self.is_healthy(name))

    def _environment(self, name):
        given = {k: self._mapped(name, v) for k, v in self.services[name]["environment"].items()}
        return clean_environment(PATH=self._path, HOME=str(self._folder), **given)

    def _mapped(self, name, text):
        mounts = {volume["target"]: volume["source"] for volume in self.services[name]["volumes"]}
        outside = {"0.0.0.0": LOOPBACK} | self._addresses | mounts | self.ports[name]
        return re.sub("|".join(map(re.escape, outside)), lambda m: str(outside[m[0]]), text)
