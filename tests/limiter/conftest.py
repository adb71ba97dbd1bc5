import pytest

from tests.support.limiter import SimulatedRig


@pytest.fixture
def rig(workspace):
    with SimulatedRig(workspace) as rig:
        yield rig
