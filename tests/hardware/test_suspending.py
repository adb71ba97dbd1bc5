"""The limiter's cases of suspending, on a GPU. They need cuda-bindings."""

import pytest

from dra_driver.planning.idle.obstacles import why_not_this_model
from tests.hardware.rig import RealRig, measure
from tests.limiter.test_suspending import *  # noqa: F403


@pytest.fixture
def rig(root, real, workspace):
    pytest.importorskip("cuda.bindings")
    if why := why_not_this_model(real.gpu):
        pytest.skip(why)
    with RealRig(workspace, root, real.gpu.uuid, *measure(root, real.gpu.uuid)) as rig:
        yield rig
