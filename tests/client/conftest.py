import pytest

from tests.gateway.support import GUARDED_TOOL, TOKEN
from turnkeeper import AsyncClient
from turnkeeper.embedded.endpoints import Endpoints, write_endpoints
from turnkeeper.gateway import serve_gateway


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A home of the test's own, so that no client finds a gateway of this machine."""
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("TURNKEEPER_HOME", str(home))
    monkeypatch.delenv("TURNKEEPER_TOKEN", raising=False)
    return home


@pytest.fixture
def announce(home):
    """Leaves in the home what `turnkeeper up` does."""

    def write(url):
        (home / "token").write_text(f"{TOKEN}\n")
        write_endpoints(home, Endpoints(None, None, gateway=url))

    return write


@pytest.fixture
async def client(rig, announce):
    """Of a gateway with workers, whose agent has the guarded tool `launch`."""
    await rig.start(plugins=rig.plugin("guarded", GUARDED_TOOL))
    async with serve_gateway(rig.engine, token=TOKEN) as url:
        announce(url)
        async with AsyncClient() as client:
            yield client
