import pytest

from tests.activities.tools.support import Bench


@pytest.fixture
def bench(rig):
    return Bench(rig)
