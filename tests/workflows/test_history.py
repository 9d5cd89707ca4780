"""What Temporal holds: small, free of anything said, and easy to find."""

from tests.support.models import call, hang, http_error, overloaded, say
from tests.support.processes import until

NOTES = """
    def apply(ctx, config):
        @ctx.tool()
        async def note(text: str) -> str:
            raise ValueError("SECRET exception")
"""


async def closed_runs(tk, count):
    async def closed():
        return len(runs := (await tk.histories())[:-1]) >= count and runs

    return await until(closed)


async def test_history_holds_nothing_that_was_said(rig, model):
    await rig.start(plugins=rig.plugin("notes", NOTES) | {"persona": {"text": "SECRET prompt"}})
    model.on("SECRET text", http_error(503, "SECRET outage"))
    model.on("SECRET text", say("SECRET aside"), call("note", {"text": "SECRET argument"}))
    model.on("SECRET text", say("SECRET answer"))
    model.on("SECRET failure", http_error(400, "SECRET cause"))

    assert (await rig.ask("SECRET text", id="m1", sender="SECRET")).answer == "SECRET answer"
    assert (await rig.ask("SECRET failure", id="m2")).state == "failed"

    runs = await closed_runs(rig, 2)
    stored = b"".join(event.SerializeToString() for run in runs for event in run.events)
    assert b'"m1"' in stored
    assert b"SECRET" not in stored


async def test_a_turn_has_the_same_short_history_whatever_its_answer_or_number(rig, model):
    tk = await rig.start(limits={"sweep_interval": 10**7})  # its wake would lengthen a history
    model.on("long", say(*["token "] * 20_000))
    model.on("retried", overloaded())
    model.on("retried", say("at last"))
    for n, text in enumerate(["first", "short", "long", "retried"], 1):
        await tk.ask(text)
        runs = await closed_runs(tk, n)
        await tk.query()  # the next run is idle before its message comes

    assert len({len(run.events) for run in runs[1:]}) == 1
    assert max(len(run.events) for run in runs) <= 16
    short, long = (sum(event.ByteSize() for event in run.events) for run in runs[1:3])
    assert abs(long - short) < 200


async def test_conversations_are_found_by_gate_binding_and_agent(tk, model):
    model.on("slow", hang())
    await tk.ask("quick", to="bob")
    await tk.send("slow")

    async def listed(gate):
        query = (
            f'TurnkeeperGate = "{gate}" AND ExecutionStatus = "Running" '
            'AND TurnkeeperBinding = "api" AND TurnkeeperAgent = "default"'
        )
        return sorted([run.id async for run in tk.client.list_workflows(query)])

    async def sorted_out(busy, idle):
        return (await listed("busy"), await listed("idle")) == (busy, idle)

    await until(lambda: sorted_out(["turn/api/alice"], ["turn/api/bob"]))
    await tk.command("stop")
    await until(lambda: sorted_out([], ["turn/api/alice", "turn/api/bob"]))
