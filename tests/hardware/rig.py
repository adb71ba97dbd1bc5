"""The limiter's test rig on a real GPU."""

import tempfile
from functools import cache
from pathlib import Path

import pynvml

from tests.support.limiter import Rig

# Beyond what a bare context takes, as on the simulator, so that the GPU's own figures stay within the limits.
CONTEXT_ROOM_MIB = 64


class RealRig(Rig):
    def __init__(self, directory, root, uuid, context_mib=0, steps=None):
        super().__init__(directory, root.local(root.library_directory()), [uuid], context_mib=context_mib)
        self._steps = steps
        pynvml.nvmlInit()
        self.callback(pynvml.nvmlShutdown)
        self._device = pynvml.nvmlDeviceGetHandleByUUID(uuid)

    def client(self, *shares, **options):
        return super().client(*shares, CUDA_VISIBLE_DEVICES=self.uuids[0], **options)

    def taken_mib(self):
        return pynvml.nvmlDeviceGetMemoryInfo(self._device, pynvml.nvmlMemory_v2).used >> 20

    def steps_per_millisecond(self):
        return self._steps


@cache
def measure(root, uuid):
    """The MiB to charge for a context, and the kernel's steps in a millisecond."""
    with tempfile.TemporaryDirectory() as directory, RealRig(Path(directory), root, uuid) as rig:
        client = rig.client()
        client.run(1e7)
        context_mib = -(-rig.taken_mib() // 16) * 16
        return context_mib + CONTEXT_ROOM_MIB, 1e4 / client.run(1e7)
