"""The Compose file: read by the real Compose, and run without containers."""

import asyncio
import re
from urllib.parse import urlsplit

import asyncpg
import pytest
import tomli_w
import yaml

from tests.deployment.compose import ROOT, SECRETS, Fleet, compose_config, compose_services, option
from tests.docs.manual import text_of
from tests.gateway.support import ALICE, connect, post, settled
from tests.support.models import call, hang, hold, say
from tests.support.plugins import write_files
from tests.support.servers import STOCK, own_temporal, postgres_programs, temporal_cli
from turnkeeper.cli.agents import STARTER, configured_agents
from turnkeeper.config.file import load_config
from turnkeeper.core.limits import Limits
from turnkeeper.core.wire import Role
from turnkeeper.embedded import embedded_servers
from turnkeeper.embedded.temporal import DYNAMIC_CONFIG
from turnkeeper.programs import clean_environment
from turnkeeper.snapshots.publish import prove

pytestmark = pytest.mark.slow

SERVING = ["gateway", *Role]
HOSTED = re.compile(r"\b(?:(?:gpt|claude|gemini|deepseek|kimi|grok|mistral|glm)-\w+|o\d\b)", re.I)
ADDER = """
    def apply(ctx, config):
        @ctx.tool()
        async def add(a: int, b: int) -> int:
            "Add."
            return a + b
"""


def seconds(duration):
    return sum(int(n) * {"m": 60, "s": 1}[unit] for n, unit in re.findall(r"(\d+)(\w)", duration))


async def test_the_fleet_is_private_scalable_and_given_time_to_drain():
    services = await compose_services()

    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert [n for n, s in services.items() if SECRETS["TURNKEEPER_TOKEN"] in str(s)] == ["gateway"]
    for role in Role:
        worker = services[role]
        assert option(worker, "--roles") == role
        assert not worker.keys() & {"ports", "container_name"}
        assert seconds(worker["stop_grace_period"]) >= int(option(worker, "--drain")) + 10
    assert int(option(services["tools"], "--drain")) >= Limits().tool_timeout
    for service in services.values():
        for name, needed in service.get("depends_on", {}).items():
            assert ("healthcheck" in services[name]) == (needed["condition"] == "service_healthy")
        for volume in service.get("volumes", []):
            assert volume["type"] == "volume" or (ROOT / volume["source"]).exists()


@pytest.mark.parametrize("secret", SECRETS)
async def test_no_secret_has_a_default(secret):
    result = await compose_config(**SECRETS | {secret: ""})

    assert result.status != 0
    assert f"{secret} is missing a value: set it in .env" in result.err


async def test_the_sample_agent_loads_and_its_model_is_one_that_no_maker_can_shut_down():
    config = load_config(ROOT / "deploy/config/turnkeeper.toml")
    drafts = await configured_agents(config)

    await prove(drafts["default"].snapshot)
    assert config.agents["default"].plugins["local"] == STARTER


def test_no_hosted_models_name_is_offered_by_the_deployment_or_the_command_line():
    files = [ROOT / "docker-compose.yml", ROOT / "Dockerfile", *ROOT.glob("deploy/*/*.toml")]
    files += ROOT.glob("turnkeeper/cli/*.py")
    texts = {file.name: file.read_text() for file in files} | {"manual": text_of("deployment.md")}

    assert {"turnkeeper.toml", "app.py"} <= texts.keys()
    assert not {name: found for name, text in texts.items() if (found := HOSTED.findall(text))}


def test_temporal_gets_fairness_and_only_settings_that_the_embedded_server_runs_with():
    settings = yaml.safe_load((ROOT / "deploy/temporal/dynamic-config.yaml").read_text())

    assert settings["matching.enableFairness"] == [{"value": True}]
    assert settings == {name: [{"value": DYNAMIC_CONFIG[name]}] for name in settings}


async def make_databases(url, service):
    """As the Postgres image does on a new volume."""
    (script,) = [v["source"] for v in service["volumes"] if "initdb.d" in v["target"]]
    psql = await asyncio.create_subprocess_exec(
        *(await postgres_programs() / "psql", url, "-qX", "-v", "ON_ERROR_STOP=1", "-f", script),
        env=clean_environment(**service["environment"]),
    )
    assert await psql.wait() == 0


@pytest.fixture
async def fleet(model, tmp_path):
    plugins = {
        "agent-loop": {},
        "openai": {"model": "m", "base_url": model.openai_url},
        "adder": {"path": "adder"},
    }
    config = tomli_w.dumps({"agents": {"default": {"plugins": plugins}}})
    folder = write_files(tmp_path / "config", {"turnkeeper.toml": config, "adder/plugin.py": ADDER})
    services = await compose_services(
        TURNKEEPER_CONFIG_FOLDER=str(folder), TEMPORAL_NAMESPACE="fleet"
    )
    async with (
        embedded_servers(tmp_path / "servers", free_ports=True, temporal=False) as servers,
        own_temporal(tmp_path, STOCK) as temporal,
    ):
        await make_databases(servers.endpoints.database, services["postgres"])
        postgres = urlsplit(servers.endpoints.database).netloc.partition("@")[2]
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            password = SECRETS["TEMPORAL_DB_PASSWORD"]
            await asyncpg.connect(f"postgresql://temporal@{postgres}/journal", password=password)
        addresses = {"postgres:5432": postgres, "temporal:7233": temporal}
        programs = [(await temporal_cli()).removesuffix("/temporal")]
        async with Fleet(services, tmp_path, addresses=addresses, programs=programs) as fleet:
            yield fleet


async def test_its_services_hold_a_conversation_on_a_stock_temporal_and_end_cleanly(fleet, model):
    await fleet.up(["temporal-namespace", "migrate", "publish", *SERVING])
    await fleet.up(["temporal-namespace"])  # as on each later start
    released = asyncio.Event()
    model.on("slow", hold(released), say("at last"))
    model.on("endless", say("so far"), hang())
    model.on("sum", call("add", {"a": 2, "b": 3}))
    model.on("sum", say("It is 5."))

    url = f"http://127.0.0.1:{fleet.ports['gateway']['8420']}"
    async with connect(url, SECRETS["TURNKEEPER_TOKEN"]) as api:

        async def send(*ids):
            for id in ids:
                assert (await post(api, id)).status_code == 202

        for id in "one", "two", "three":
            await send(id)
            assert (await settled(api, id))["answer"] == f"echo: {id}"

        await send("slow", "second", "third")
        await model.received("slow")
        assert (await api.get(ALICE)).json()["queued"] == ["second", "third"]
        released.set()
        assert (await settled(api, "third"))["answer"] == "echo: third"

        await send("endless", "never")
        request = await model.received("endless")
        await api.post(f"{ALICE}/stop")
        await request.closed.wait()
        assert [(await settled(api, id))["state"] for id in ("endless", "never")] == ["stopped"] * 2

        await send("sum")
        assert (await settled(api, "sum"))["answer"] == "It is 5."
        assert model.requests[-1].messages[-1] == ("tool", "5")
        assert (await api.get("/v1/health")).json()["pending_count"] == 0

    asked = [request.last_user_text for request in model.requests]
    assert asked == ["one", "two", "three", "slow", "second", "third", "endless", "sum", "sum"]
    status, findings = await fleet.exec("gateway", "turnkeeper", "doctor")
    assert status == 0, findings

    await asyncio.gather(*(fleet.processes[name].stop(grace=35) for name in SERVING))
    assert [fleet.processes[name].returncode for name in SERVING] == [0] * len(SERVING)
    assert not await fleet.is_healthy("gateway")
