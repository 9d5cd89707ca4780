"""A journal from `pg_dump` is enough: on a Temporal that knows nothing, or whose runs are ended."""

import asyncio
from dataclasses import replace

import pytest

from tests.activities.tools.support import Bench
from tests.support.models import call, hang, quota, say
from tests.support.rig import Rig
from tests.support.servers import postgres_programs
from tests.support.tenancy import tenancy
from turnkeeper.programs import clean_environment

LIMITS = {"sweep_interval": 1, "quota_backoff": [3600]}


async def run(program, *arguments):
    process = await asyncio.create_subprocess_exec(
        await postgres_programs() / program, *arguments, env=clean_environment()
    )
    assert await process.wait() == 0


@pytest.mark.parametrize("temporal", ["lost", "ahead", "ahead and running"])
async def test_a_restored_journal_finishes_its_open_work(servers, rig, model, tmp_path, temporal):
    bench = Bench(rig)
    await bench.start(limits=LIMITS)
    model.on("running", call("work", {"label": "once"}))
    model.on("running", say("half"), hang())
    model.on("running", say("finished"))
    model.on("waiting", quota())
    await rig.ask("remembered", to="idle")
    await rig.send("running")
    await rig.send("queued")
    await model.received("running", count=2)
    await rig.ask("waiting", to="poor")

    await run("pg_dump", "--format=custom", f"--file={tmp_path}/dump", rig.tenant.database)
    await rig.ask("forgotten", to="idle")
    await rig.query(to="idle")
    await rig.stop_workers()
    model.on("waiting", say("paid for"))

    async with tenancy(servers, "template0") as tenant:
        await run("pg_restore", "--no-owner", f"--dbname={tenant.database}", f"{tmp_path}/dump")
        if temporal != "lost":
            tenant = replace(tenant, namespace=rig.tenant.namespace)
        if temporal == "ahead":
            for name in "idle", "poor", "alice":
                await rig.workflow(name).terminate()
        async with Rig(tenant, model, tmp_path) as restored:
            await Bench(restored).start(limits=LIMITS)

            await restored.reaches("queued", "answered")
            assert (await restored.message("running")).answer == "finished"
            assert bench.noted() == ["once"]

            assert (await restored.ask("later", to="idle")).answer == "echo: later"
            asked = [text for role, text in model.requests[-1].messages if role == "user"]
            assert asked == ["remembered", "later"]

            # Its model has served the others.
            assert (await restored.reaches("waiting", "answered", to="poor")).answer == "paid for"
