import pytest

from tests.tools.support import Bench


@pytest.fixture
def bench(rig):
    return Bench(rig)
