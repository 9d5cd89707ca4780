"""Two gateways and three workers, each started again when it ends, on servers of their own."""

import asyncio
import itertools
import os
import secrets
import signal
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass

from tests.chaos.stand_ins import TOOLS
from tests.support.processes import until
from tests.support.rig import Rig
from tests.support.tenancy import Tenant
from turnkeeper.core.limits import Limits
from turnkeeper.embedded import Servers, embedded_servers
from turnkeeper.embedded.ports import LOOPBACK, choose_port
from turnkeeper.journal.database import open_journal
from turnkeeper.journal.schema import migrate
from turnkeeper.programs import Subprocess

TURNKEEPER = (sys.executable, "-m", "turnkeeper")
ROLES = ("control,provider,readback", "provider,tools,delivery", "control,tools,delivery,readback")
# Short waits, and more attempts than any outage of the run can spend.
LIMITS = {"step_retry_window": 2, "quota_backoff": [2] * 200, "adoption_backoff": [1]}
PATIENCE = 180


class Service:
    def __init__(self, name, command, environment, folder):
        self.name, self._command, self._environment = name, command, environment
        self._folder = folder
        self.process = None

    async def supervise(self, errors):
        for life in itertools.count(1):
            self._log = self._folder / f"{self.name}-{life}.log"
            self.process = Subprocess(self._command, log=self._log, env=self._environment)
            try:
                # One that starts while a server is down gives up, as it should.
                if await self.process.wait() != -signal.SIGKILL and self._said_ready():
                    errors.append(f"{self.name} ended by itself: {self.process.complaint()}")
            finally:
                await self.process.stop(grace=0)

    def signal(self, number):
        if self.process.returncode is None:
            os.kill(self.process.pid, number)

    async def serves(self, *, after=None):
        """Wait until a process other than `after` has said that it is ready."""

        def ready():
            process = self.process
            return (
                process not in (None, after) and process.returncode is None and self._said_ready()
            )

        try:
            await until(ready, PATIENCE)
        except TimeoutError:
            raise RuntimeError(f"{self.name} did not start: {self.process.complaint()}") from None

    def _said_ready(self):
        return any(words in self._log.read_bytes() for words in (b"Worker ready", b"is ready."))


@dataclass
class Fleet:
    servers: Servers
    workers: list[Service]
    gateways: list[Service]
    urls: list[str]
    token: str


@asynccontextmanager
async def running_fleet(folder, outside, worker_command):
    async with embedded_servers(folder / "servers", free_ports=True) as servers:
        token, first = secrets.token_hex(16), choose_port()
        ports = first, choose_port(besides=[first])
        environment = await _set_up(servers.endpoints, folder, outside, token)
        (logs := folder / "logs").mkdir()
        workers = [
            Service(f"worker{n}", [*worker_command, "worker", "--roles", roles], environment, logs)
            for n, roles in enumerate(ROLES)
        ]
        gateways = [
            Service(f"gateway{n}", [*TURNKEEPER, "gateway", f"--port={port}"], environment, logs)
            for n, port in enumerate(ports)
        ]
        errors = outside.seen.errors
        supervisors = [asyncio.create_task(each.supervise(errors)) for each in workers + gateways]
        try:
            for each in workers + gateways:
                await each.serves()
            urls = [f"http://{LOOPBACK}:{port}" for port in ports]
            yield Fleet(servers, workers, gateways, urls, token)
        finally:
            for supervisor in supervisors:
                supervisor.cancel()
            await asyncio.wait(supervisors)


async def _set_up(endpoints, folder, outside, token):
    """Migrate, publish the agents and write the configuration. Returns the environment."""
    async with open_journal(endpoints.database, Limits()) as journal:
        await migrate(journal)
    tenant = Tenant(endpoints.temporal, endpoints.temporal_cli, "default", endpoints.database)
    async with Rig(tenant, outside.model, folder) as rig:
        tools = rig.plugin("tools", TOOLS)
        tools["tools"]["port"] = outside.tool_port
        await rig.start(limits=LIMITS, plugins=tools, workers=False)
        (repo := folder / "repo").mkdir()
        codex = {"url": outside.codex_link.url, "cwd": str(repo), "sandbox": "read-only"}
        await rig.publish({"codex": codex}, name="codex")
        slack = outside.slack
        rig.config["bindings"] = {"slack": slack.binding | {"allow_from": [slack.people[0]]}}
        return rig.environment(TURNKEEPER_TOKEN=token, **slack.environment)
