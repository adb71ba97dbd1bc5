"""GPUs of which NVML does not tell everything."""

import pynvml
import pytest

from tests.support.manifests import time_slicing

INFORMATIONAL = ("Brand", "Architecture", "NumGpuCores", "EncoderCapacity", "AddressingMode")


def test_a_failed_informational_query_drops_no_gpu(make_node):
    node = make_node("l4:2", start=False)
    for query in INFORMATIONAL:
        node.machine.inject(f"nvmlDeviceGet{query}", code=pynvml.NVML_ERROR_UNKNOWN, gpu=0, times=1000)
    node.start()
    brands = {name: device["attributes"]["brand"]["string"] for name, device in node.offered().items()}
    assert (brands, node.taints()) == ({"gpu-0": "Unknown", "gpu-1": "Nvidia"}, {})
    logged = node.events("NVML does not answer a query that the GPU can do without")
    assert {entry["query"] for entry in logged} == {f"nvmlDeviceGet{query}" for query in INFORMATIONAL}
    node.prepare(node.allocate("gpu-0", config=[time_slicing("Long")]))


@pytest.mark.parametrize("code", [pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_NOT_SUPPORTED])
def test_a_vgpu_guest_that_may_not_list_placements_offers_the_mig_device_that_it_has(make_node, code):
    node = make_node("a100-40+mig:1", start=False)
    node.smi("mig -i 0 -cgi 2g.10gb:2 -C")
    with node.machine.locked() as machine:
        machine.gpus[0].virtualization = pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU
    for call in ("nvmlDeviceGetGpuInstancePossiblePlacements_v2", "nvmlDeviceGetGpuInstances"):
        node.machine.inject(call, code=code, times=1_000_000)
    node.start()
    assert list(node.offered()) == ["gpu-0-mig-2g10gb-14-2"]
    claim = node.allocate("gpu-0-mig-2g10gb-14-2")
    assert sum("nvidia-caps" in path for path in node.prepare(claim)["deviceNodes"]) == 2
    node.unprepare(claim)
    assert node.partitions() == [("2g.10gb", 2)]
