"""The example agent, as its own turnkeeper.toml sets it up, on the real engine."""

import asyncio
import shutil
import tomllib
from pathlib import Path

import pytest

from tests.support.models import call, hang, http_error, quota, say
from tests.support.rig import shown_text
from turnkeeper.core.wire import Role

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples/pydantic-ai-agent"
SHOP = tomllib.loads((EXAMPLE / "turnkeeper.toml").read_text())["agents"]["default"]["plugins"]


@pytest.fixture
async def ledger(rig, monkeypatch):
    """Publishes the shop, starts no worker, and gives what its tools have done."""
    path = rig.folder / "ledger"
    rig.variables = {"SHOP_MODEL_URL": rig.model.openai_url, "SHOP_LEDGER": str(path)}
    for name, value in rig.variables.items():
        monkeypatch.setenv(name, value)
    shutil.copy(EXAMPLE / "shop.py", rig.folder)
    await rig.start(agent=SHOP, workers=False)
    (rig.folder / "shop.py").unlink()  # the workers have only the snapshot
    return lambda: path.read_text().splitlines()


async def test_a_tool_runs_once_through_a_worker_kill_a_quota_wait_and_a_retry(rig, ledger):
    model, text = rig.model, "Tea, please."
    model.on(text, say("One moment."), call("order", {"item": "tea"}))
    model.on(text, say("It is "), hang())
    model.on(text, say("It is ", "ordered."))
    worker = await rig.spawn("worker", "--roles", "provider,tools")
    await rig.start_workers([Role.CONTROL])
    await rig.send(text, id="m1", sender="ada")
    await rig.event("delta", text="It is ")

    await rig.kill(worker)
    await rig.start_workers([Role.PROVIDER, Role.TOOLS])

    message = await rig.reaches("m1", "answered", turns=1)
    assert message.answer == shown_text(await rig.events(), "m1") == "It is ordered."
    assert ledger() == ["ada ordered tea"]
    _, cut_off, repeated = model.requests
    assert cut_off.messages == repeated.messages and repeated.messages[-1].text == "Ordered tea."

    for action in call("refund", {"amount": 4}), quota(), say("Paid back."):
        model.on("Undo it.", action)
    await rig.send("Undo it.", id="m2", sender="ada")
    asked = await rig.event("approval", tool="refund", arguments={"amount": 4})
    assert len(ledger()) == 1
    await rig.command("approve", approval=asked.approval, allow=True)
    await rig.event("waiting", reason="quota")
    await rig.command("retry")

    assert (await rig.reaches("m2", "answered", turns=2)).answer == "Paid back."
    assert ledger() == ["ada ordered tea", "ada got 4 back"]

    for action in call("order", {"item": "coffee"}), http_error(400, {}), say("Coffee too."):
        model.on("Coffee.", action)
    assert (await rig.ask("Coffee.", sender="ada")).state == "failed"
    shutil.copy(EXAMPLE / "shop.py", rig.folder)
    mended = await rig.publish({"pydantic-ai": SHOP["pydantic-ai"] | {"idempotent": []}})
    await rig.command("retry")

    assert (await rig.reaches("Coffee.", "answered")).turns[-1].snapshot == mended
    assert model.requests[-1].messages[-2:] == [("user", "Coffee."), ("tool", "Ordered coffee.")]
    assert ledger()[2:] == ["ada ordered coffee"]

    model.on("Slowly.", say("Well"), hang())
    await rig.send("Slowly.", id="m3")
    await rig.event("delta", text="Well")
    await rig.command("stop")
    await asyncio.wait_for(model.requests[-1].closed.wait(), 60)


def test_the_manual_quotes_the_example():
    assert (EXAMPLE / "turnkeeper.toml").read_text() in (ROOT / "docs/pydantic-ai.md").read_text()
