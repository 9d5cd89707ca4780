"""The Temporal CLI's own server, on a SQLite file, with its Web UI."""

import asyncio
import json
import signal
from datetime import timedelta
from pathlib import Path
from types import MappingProxyType

from turnkeeper.embedded.ports import LOOPBACK
from turnkeeper.embedded.server import Server
from turnkeeper.programs import Subprocess, clean_environment, install_program

PACKAGE = "temporalio-cli >=1.7,<2"

DATABASE = "temporal.db"

# The server makes its tables only when the file is absent, so a kill in its first start would leave
# a file that never works. This marker stands beside a database that has not yet served anyone.
UNFINISHED = "unfinished"

# FULL is slower than NORMAL, but only it keeps an acknowledged signal through a loss of power.
PRAGMAS = ("journal_mode=WAL", "synchronous=FULL")

DYNAMIC_CONFIG = {
    # The defaults suit a cluster under load. Here they would only delay back-to-back Turns.
    "history.transferProcessorMaxPollRPS": 1000,
    "history.workflowIdReuseMinimalInterval": "0s",
    "history.timerProcessorMaxTimeShift": "50ms",
    # Fairness keys order tasks within one partition only.
    "matching.enableFairness": True,
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
    # The development server would read the search attributes' names 13 times in every Turn.
    "system.forceSearchAttributesCacheRefreshOnRead": False,
    # A new namespace or search attribute is usable within this time.
    "system.namespaceCacheRefreshInterval": "1s",
    "frontend.enableServerVersionCheck": False,
}


class Temporal(Server):
    title = "Temporal"
    # All that it has acknowledged is on disk. Asked politely, it would only wait a second for the
    # long polls of its own workers, and leave the same files.
    stop_signal = signal.SIGKILL
    usual_ports = MappingProxyType({"port": 7233, "ui_port": 8233})

    program: Path

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.ports['port']}"

    @property
    def ui(self) -> str:
        return f"http://{LOOPBACK}:{self.ports['ui_port']}"

    async def start(self, *, free_ports: bool) -> None:
        await super().start(free_ports=free_ports)
        (self.folder / UNFINISHED).unlink(missing_ok=True)

    async def prepare(self) -> None:
        self.program = await install_program(PACKAGE, title="the Temporal CLI") / "temporal"
        if (self.folder / UNFINISHED).exists():
            for part in self.folder.glob(f"{DATABASE}*"):
                part.unlink()
        elif not (self.folder / DATABASE).exists():
            (self.folder / UNFINISHED).touch()

    async def spawn(self) -> Subprocess:
        from turnkeeper.core.wire import ATTRIBUTES

        command: list[str | Path] = [
            self.program,
            "server",
            "start-dev",
            "--disable-config-file",
            "--disable-config-env",
            f"--ip={LOOPBACK}",
            f"--port={self.ports['port']}",
            f"--ui-port={self.ports['ui_port']}",
            "--log-level=error",
            # Relative, because it becomes part of a URL, where a home's ? # or % would be misread.
            f"--db-filename={DATABASE}",
            # Only for a new database, where this spares the first message a wait.
            *(f"--search-attribute={name}=Keyword" for name in ATTRIBUTES),
            *(f"--sqlite-pragma={pragma}" for pragma in PRAGMAS),
            *(f"--dynamic-config-value={k}={json.dumps(v)}" for k, v in DYNAMIC_CONFIG.items()),
        ]
        # It will not start without a user's name and home, which a container's user may lack.
        user = {"USER": "turnkeeper", "HOME": str(self.folder)}
        return Subprocess(
            command,
            log=self.log,
            cwd=self.folder,
            env=clean_environment(TEMPORAL_VERSION_CHECK_DISABLED="1", **user),
            stop_signal=self.stop_signal,
        )

    async def is_ready(self) -> bool:
        return await asyncio.to_thread(self._listens) and await self._answers()

    def _listens(self) -> bool:
        import psutil

        try:
            sockets = psutil.Process(self.pid).net_connections("tcp4")
        except psutil.Error:
            return False
        listening = {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
        return listening.issuperset(self.ports.values())

    async def _answers(self) -> bool:
        from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
        from temporalio.service import ConnectConfig, RPCError, ServiceClient

        try:
            client = await ServiceClient.connect(ConnectConfig(self.address))
            await client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace="default"), timeout=timedelta(seconds=2)
            )
        except (RPCError, RuntimeError):
            return False
        return True
