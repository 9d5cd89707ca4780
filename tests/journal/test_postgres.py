"""Other people's Postgres: a schema of our own, and the real PgBouncer in transaction mode."""

import asyncio
import os
import shutil
import socket
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import pytest

from tests.support.command_line import require_program
from tests.support.models import call, hang, say
from tests.support.processes import until
from tests.support.rig import Rig
from tests.support.tenancy import tenancy
from turnkeeper.core.errors import ConfigError
from turnkeeper.core.limits import Limits
from turnkeeper.journal.database import open_journal
from turnkeeper.programs import clean_environment

ADDER = """
    def apply(ctx, config):
        @ctx.tool()
        async def add(a: int, b: int) -> int:
            "Add."
            return a + b
"""


@pytest.fixture
async def pooled(tenant):
    """The tenant's database through PgBouncer, with fewer server connections than we have."""
    program = require_program("pgbouncer")
    url = urlsplit(tenant.database)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "users").write_text(f'"{url.username}" "{url.password}"\n')
        Path(folder, "ini").write_text(
            f"[databases]\n* = host={url.hostname} port={url.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        user = "nobody" if os.getuid() == 0 else None  # it refuses root
        if user:
            shutil.chown(folder, user)
        process = await asyncio.create_subprocess_exec(
            program, "--quiet", f"{folder}/ini", user=user, env=clean_environment()
        )
        through = tenant.database.replace(f":{url.port}/", f":{port}/")

        async def answers():
            with suppress(OSError):
                await (await asyncpg.connect(through)).close()
                return True

        try:
            await until(answers)
            yield through
        finally:
            process.kill()
            await process.wait()


async def run(rig, *arguments):
    pipe = asyncio.subprocess.PIPE
    process = await rig.spawn(*arguments, stdout=pipe, stderr=pipe)
    return b"".join(await process.communicate()).decode()


async def test_everything_works_through_pgbouncer(tenant, pooled, model, tmp_path):
    behind = type(tenant)(**vars(tenant) | {"database": pooled})
    async with Rig(behind, model, tmp_path) as tk:
        await tk.start(plugins=tk.plugin("adder", ADDER))
        assert tk.journal.direct_url is None
        model.on("sum", call("add", {"a": 1, "b": 2}))
        model.on("sum", say("It ", "is ", "3."))
        model.on("hang", say("so"), hang())

        answers = await asyncio.gather(*(tk.ask(f"hi {n}", to=f"c{n}") for n in range(12)))
        assert [each.answer for each in answers] == [f"echo: hi {n}" for n in range(12)]
        assert (await tk.ask("sum")).answer == "It is 3."
        await tk.send("hang")
        await tk.event("delta", message="hang")
        await tk.command("stop")
        await (await model.received("hang")).closed.wait()
        assert (await tk.engine.delete("api", conversation="alice")).messages == 2
        assert await tk.pending() == 0
        assert "Set TURNKEEPER_DATABASE_DIRECT_URL" in await run(tk, "doctor")


async def test_a_pooler_is_never_mistaken_for_postgres(tenant, pooled):
    async with open_journal(pooled, Limits(), direct_url=tenant.database) as journal:
        assert journal.direct_url == tenant.database
    with pytest.raises(ConfigError, match="leads to a pooler"):
        async with open_journal(pooled, Limits(), direct_url=pooled):
            pass
    with pytest.raises(ConfigError, match='ALTER ROLE NAME SET search_path = "ours"'):
        async with open_journal(pooled, Limits(), schema="ours"):
            pass


async def test_a_schema_and_a_prefix_keep_to_themselves(servers, model, tmp_path):
    async with tenancy(servers, "template1") as tenant, Rig(tenant, model, tmp_path) as rig:
        rig.config["agents"]["default"] = {"plugins": rig.model_agent()}
        rig.variables = {
            "TURNKEEPER_DATABASE_SCHEMA": "user",  # a reserved word
            "TURNKEEPER_DATABASE_POOL_SIZE": "2",
            "TURNKEEPER_TASK_QUEUE_PREFIX": "blue-",
        }
        assert "The schema is now at version" in await run(rig, "migrate")
        await run(rig, "publish")
        await rig.spawn("worker")

        assert (await run(rig, "send", "hello")).startswith("echo: hello\n")

        (found,) = await rig.temporal(
            "workflow", "list", "--query", 'WorkflowType = "Turn"', "--limit", "1"
        )
        assert found["taskQueue"] == "blue-control"
        async with open_journal(tenant.database, Limits()) as journal:
            schemas = await journal.fetch("SELECT DISTINCT schemaname FROM pg_stat_user_tables")
            assert [row[0] for row in schemas] == ["user"]
