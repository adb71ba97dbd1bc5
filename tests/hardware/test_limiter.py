"""The cases of tests/limiter on a GPU, which must have 24Gi. They need cuda-bindings."""

import pytest

from tests.hardware.rig import RealRig, measure
from tests.limiter.test_compute import *  # noqa: F403
from tests.limiter.test_memory import *  # noqa: F403


@pytest.fixture
def rig(root, real, workspace):
    pytest.importorskip("cuda.bindings")
    with RealRig(workspace, root, real.gpu.uuid, *measure(root, real.gpu.uuid)) as rig:
        yield rig
