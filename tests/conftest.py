"""A real Temporal server and Postgres for the run; a namespace and a database for each test."""

from contextlib import closing

import pytest
from hypothesis import settings

from tests.support.models import ModelServer
from tests.support.rig import Rig
from tests.support.servers import container_servers
from tests.support.shared_servers import SharedServers, local_servers
from tests.support.tenancy import tenancy

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--containers", action="store_true", help="run the shared servers under a Docker engine"
    )


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: bool(item.get_closest_marker("slow")))
    for item in items:
        if not item.get_closest_marker("slow") and "shared_servers" not in item.fixturenames:
            item.add_marker("quick")


@pytest.fixture(scope="session")
def shared_servers(pytestconfig):
    start = container_servers if pytestconfig.getoption("containers", False) else local_servers
    with closing(SharedServers(start)) as shared:
        yield shared


@pytest.fixture
def servers(shared_servers):
    return shared_servers.endpoints_for_a_test()


@pytest.fixture
async def tenant(servers):
    async with tenancy(servers) as tenant:
        yield tenant


@pytest.fixture
async def model():
    async with ModelServer() as server:
        yield server
    assert not server.refused


@pytest.fixture
async def rig(tenant, model, tmp_path):
    """A `Rig` that is not started yet, for tests that choose limits, agents or workers."""
    async with Rig(tenant, model, tmp_path) as rig:
        yield rig


@pytest.fixture
async def tk(rig):
    """A started `Rig`: the default agent on the stand-in model, and all workers in this process."""
    return await rig.start()
