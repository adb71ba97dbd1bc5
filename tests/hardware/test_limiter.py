"""The limiter on the first GPU, which must be idle and have 24Gi. The cases of tests/limiter need cuda-bindings."""

import subprocess
import sys
import time

import pynvml
import pytest

from tests.limiter.test_compute import *  # noqa: F403
from tests.limiter.test_memory import *  # noqa: F403
from tests.support.limiter import Rig

# Above what a context takes of any GPU, so that the GPU's own figures stay within the limits.
CONTEXT_MIB = 700
TORCH = """
import torch
assert torch.cuda.get_device_properties(0).total_memory == torch.cuda.mem_get_info()[1] == 4 << 30
try:
    torch.empty(5 << 30, dtype=torch.uint8, device="cuda")
except torch.cuda.OutOfMemoryError:
    print("refused")
kept, matrix = torch.empty(2 << 30, dtype=torch.uint8, device="cuda"), torch.ones(1024, 1024, device="cuda")
matrix @ matrix
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    product = matrix @ matrix
for _ in range(1000):
    graph.replay()
print(int(product[0, 0]))
"""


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
    with RealRig(workspace, root, real[0].gpu.uuid) as rig:
        yield rig


def test_a_context_takes_no_more_than_these_tests_allow_it(rig):
    rig.client()
    print(f"a context takes {rig.taken_mib()} MiB")
    assert 0 < rig.taken_mib() <= CONTEXT_MIB


@pytest.mark.parametrize("lengths", [(0.2, 10), (10, 0.2), (2, 2)], ids=str)
def test_tenants_at_25_and_75_get_their_shares(rig, millisecond, lengths):
    clients = [rig.client(rig.share(request=percent, limit=percent)) for percent in (25, 75)]
    rig.start_arbiter()
    for client, length in zip(clients, lengths, strict=True):
        client.keep_busy(length * millisecond)
    counts = []
    for seconds in (2, 10):
        time.sleep(seconds)
        counts.append([client.kernels_done() for client in clients])
    got = [(after - before) * length / 100 for before, after, length in zip(*counts, lengths, strict=True)]
    print(f"kernels of {lengths} ms had {got} percent")
    assert got == [pytest.approx(25, abs=5), pytest.approx(75, abs=5)]


@pytest.mark.parametrize("allocator", ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_pytorch_fits_itself_into_the_share(rig, allocator):
    pytest.importorskip("torch")
    environment = rig.container(rig.share(4096, request=50, limit=50))
    environment |= {"PYTORCH_CUDA_ALLOC_CONF": allocator, "CUDA_VISIBLE_DEVICES": rig.uuids[0]}
    assert subprocess.check_output([sys.executable, "-c", TORCH], env=environment, text=True).split() == [
        "refused",
        "1024",
    ]
