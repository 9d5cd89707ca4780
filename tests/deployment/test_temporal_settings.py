"""Temporal's standard settings, as a secured cluster sees them, and a server's stock ones."""

from asyncio.subprocess import PIPE
from dataclasses import replace

import pytest
import trustme

from tests.support.command_line import finish
from tests.support.rig import Rig
from tests.support.servers import STOCK, own_temporal
from tests.support.tls import TlsProxy

KEY = "a-key-for-tests"


@pytest.fixture
async def proxy(rig):
    """The rig's processes reach Temporal only through it."""
    authority = trustme.CA()
    client = authority.issue_cert("fleet.test")
    authority.cert_pem.write_to_path(rig.folder / "ca.pem")
    client.cert_chain_pems[0].write_to_path(rig.folder / "client.pem")
    client.private_key_pem.write_to_path(rig.folder / "client.key")
    async with TlsProxy(rig.tenant.temporal, authority, "temporal.test") as proxy:
        rig.variables = {
            "TEMPORAL_ADDRESS": proxy.address,
            "TEMPORAL_API_KEY": KEY,
            "TEMPORAL_TLS_SERVER_NAME": "temporal.test",
            "TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(rig.folder / "ca.pem"),
            "TEMPORAL_TLS_CLIENT_CERT_PATH": str(rig.folder / "client.pem"),
            "TEMPORAL_TLS_CLIENT_KEY_PATH": str(rig.folder / "client.key"),
        }
        await rig.start(workers=False)
        yield proxy


async def run(rig, *arguments, **variables):
    process = await rig.spawn(*arguments, env=variables, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    return await finish(process)


async def test_every_call_of_a_turn_has_the_certificate_the_key_and_the_namespace(rig, proxy):
    await rig.spawn("worker")

    assert (await run(rig, "send", "hello")).out == "echo: hello\n"

    methods = {call[":path"].rpartition("/")[2] for call in proxy.calls}
    assert methods >= {"SignalWithStartWorkflowExecution", "PollActivityTaskQueue"}
    assert {(c["client"], c.get("authorization")) for c in proxy.calls} == {
        ("fleet.test", f"Bearer {KEY}")
    }
    # A few calls, such as GetSystemInfo, belong to no namespace.
    assert {c.get("temporal-namespace") for c in proxy.calls} - {None, ""} == {rig.tenant.namespace}


async def test_a_wrong_authority_gets_one_clear_line_and_never_the_key(rig, proxy):
    trustme.CA().cert_pem.write_to_path(rig.folder / "ca.pem")

    result = await run(rig, "worker")

    line = f"Temporal at {proxy.address} cannot be reached: its TLS certificate was not accepted.\n"
    assert (result.status, result.out, result.err) == (1, "", line)
    assert proxy.calls == []


async def test_a_message_outwaits_search_attributes_that_the_server_has_yet_to_learn(
    tenant, model, tmp_path
):
    settings = STOCK | {"system.namespaceCacheRefreshInterval": "4s"}
    async with (
        own_temporal(tmp_path, settings) as address,
        Rig(replace(tenant, temporal=address, namespace="default"), model, tmp_path) as rig,
    ):
        await rig.start(workers=False)
        await rig.send("early")
        attributes = (await rig.workflow().describe()).search_attributes
        assert attributes["TurnkeeperBinding"] == ["api"]
