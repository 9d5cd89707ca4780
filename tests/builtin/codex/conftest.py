import pytest

from tests.support.codex import CodexProxy, CodexServer, make_home
from tests.support.codex_model import ResponsesServer


@pytest.fixture
async def llm():
    """The model behind Codex."""
    server = ResponsesServer()
    await server.start()
    yield server
    await server.stop()


@pytest.fixture
def home(llm, tmp_path):
    return make_home(tmp_path / "codex", llm)


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "repo").mkdir()
    return tmp_path / "repo"


@pytest.fixture
async def codex(home):
    async with CodexServer(home) as server:
        yield server


@pytest.fixture
async def wire(codex):
    async with CodexProxy(codex) as proxy:
        yield proxy


@pytest.fixture
def agent(wire, repo):
    """The plugins of an agent that is Codex. Its own sandbox may not run inside a container."""
    usual = {"url": wire.url, "cwd": str(repo), "sandbox": "danger-full-access"}
    return lambda **settings: {"codex": usual | settings}


@pytest.fixture
def start(agent, rig):
    """Start the rig. By default a lost Codex fails a Turn at once, and only `adopt` reads."""

    async def start(*, limits=None, workers=True, plugins=None, **settings):
        limits = {"step_retry_window": 0, "adoption_backoff": [3600]} | (limits or {})
        await rig.start(limits=limits, agent=agent(**settings) | (plugins or {}), workers=workers)

    return start
