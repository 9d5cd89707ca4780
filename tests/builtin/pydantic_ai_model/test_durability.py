"""The plugin on the real engine, where reasoning goes through the journal between Steps."""

from tests.support.clouds import Says


async def test_signatures_outlast_a_quota_wait(rig, cloud):
    cloud.script = [Says(thought="Hm.", calls=[("missing", {})]), cloud.QUOTA, Says("Done.")]
    await rig.start(agent={"agent-loop": {}, "cloud": {"use": "pydantic-ai-model", **cloud.table}})
    await rig.send("go", id="m1")
    await rig.event("waiting", reason="quota")
    assert len(cloud.requests) == 2
    await rig.command("retry")

    assert (await rig.reaches("m1", "answered")).answer == "Done."
    assert cloud.requests[2] == cloud.requests[1]
    assert cloud.signatures_in(cloud.requests[2]) == list(cloud.signed)[:1]
    await rig.event("reasoning")
