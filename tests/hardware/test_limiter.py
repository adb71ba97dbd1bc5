"""The cases of tests/limiter on a GPU, which must have 24Gi. They need cuda-bindings."""

import pynvml
import pytest

from tests.limiter.test_compute import *  # noqa: F403
from tests.limiter.test_memory import *  # noqa: F403
from tests.support.limiter import Rig

# Above what a context takes of any GPU, so that the GPU's own figures stay within the limits.
CONTEXT_MIB = 700


class RealRig(Rig):
    def __init__(self, directory, root, uuid):
        super().__init__(directory, root.local(root.library_directory()), [uuid], context_mib=CONTEXT_MIB)
        pynvml.nvmlInit()
        self.callback(pynvml.nvmlShutdown)
        self._device = pynvml.nvmlDeviceGetHandleByUUID(uuid)

    def client(self, *shares, **options):
        return super().client(*shares, CUDA_VISIBLE_DEVICES=self.uuids[0], **options)

    def taken_mib(self):
        return pynvml.nvmlDeviceGetMemoryInfo(self._device, pynvml.nvmlMemory_v2).used >> 20

    def steps_per_millisecond(self):
        client = self.client()
        client.run(1e6)
        seconds = client.run(1e7)
        client.kill()
        return 1e4 / seconds


@pytest.fixture
def rig(root, real, workspace):
    pytest.importorskip("cuda.bindings")
    with RealRig(workspace, root, real.gpu.uuid) as rig:
        yield rig
