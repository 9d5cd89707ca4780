"""Someone who follows the manual in a home folder of their own, and changes only addresses."""

import asyncio
import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, STDOUT

from tests.docs.ledger import Write
from tests.support.command_line import require_program
from tests.support.servers import postgres_programs
from turnkeeper.embedded.endpoints import read_endpoints

# A person would type a line into `chat`, and end a worker once it has said that it is ready.
PERSON = """
    set -euo pipefail
    shopt -s expand_aliases
    turnkeeper() {
        if [[ $1 == chat && ! -p /dev/stdin ]]; then
            command turnkeeper "$@" <<< Hello
        elif [[ $1 == worker ]]; then
            exec 3< <(exec turnkeeper "$@" 2>&1)
            grep -m1 ready <&3 && kill $! && wait $!
        else
            command turnkeeper "$@"
        fi
    }
"""


class Reader:
    def __init__(self, cli, model, node_modules):
        self.cli, self.folder = cli, cli.folder
        self.addresses = {"http://127.0.0.1:11434/v1": model.openai_url}
        self.variables = {"anthropic_url": model.anthropic_url}
        self.interpreters = {
            "sh": ["bash", "-c"],
            "python": [sys.executable, "-c"],
            "js": [require_program("node"), "--input-type=module", "--eval"],
        }
        require_program("curl")
        require_program("jq")
        (self.folder / ".curlrc").write_text('fail\nsilent\nshow-error\nwrite-out = "\\n"\n')
        (self.folder / "node_modules").symlink_to(node_modules)
        # A newcomer has set no variable, so the examples must find the default home.
        del cli.environment["TURNKEEPER_HOME"]
        cli.environment["HOME"] = str(self.folder)
        cli.home = self.folder / ".local/share/turnkeeper"

    async def up(self, *arguments):
        await self.cli.up(*arguments)
        endpoints = read_endpoints(self.cli.home)
        self.addresses["http://127.0.0.1:8420"] = endpoints.gateway
        path = Path(sys.executable).parent, await postgres_programs(), os.environ["PATH"]
        self.variables |= {
            "url": endpoints.gateway,
            "token": (self.cli.home / "token").read_text().strip(),
            "database": endpoints.database,
            "PATH": os.pathsep.join(map(str, path)),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # as if pytest alone were installed
        }
        return endpoints

    async def follow(self, step):
        if isinstance(step, Write):
            path = self.folder / step.to
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as file:
                file.write(self._here(step.text))
            return
        status, output = await self._run(step.block.language, self._program(step))
        assert status == 0, f"{step.block} failed:\n{output}"
        for pattern in step.shows, *_promised_output(step.text):
            assert re.search(pattern, output, re.S), f"{step.block} lacks {pattern}:\n{output}"

    def _program(self, step):
        text = step.text
        for old, new in step.swap.items():
            assert text.count(old) == 1, f"{step.block} must hold {old!r} once"
            text = text.replace(old, new)
        given = [each if isinstance(each, str) else each.text for each in step.given]
        return self._here("\n".join([PERSON * (step.block.language == "sh"), *given, text]))

    def _here(self, text):
        for theirs, ours in self.addresses.items():
            text = text.replace(theirs, ours)
        return text

    async def _run(self, language, program):
        # A file and not a pipe, which a curl that still follows the events would hold open.
        with (log := self.folder / "output.log").open("wb") as output:
            process = await asyncio.create_subprocess_exec(
                *self.interpreters[language],
                program,
                cwd=self.folder,
                env=self.cli.environment | self.variables,
                stdin=DEVNULL,
                stdout=output,
                stderr=STDOUT,
                start_new_session=True,
            )
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 60)
            return process.returncode, log.read_text()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


def _promised_output(text):
    """A comment line of JSON shows a reply, with … for what varies."""
    return [re.escape(line).replace("…", '[^"]+') for line in re.findall(r"^# (\{.*)", text, re.M)]
