"""NVML's and CUDA's answers, compared with nvidia-smi's and with the simulator's."""

import subprocess
from contextlib import closing

import pytest

from dra_driver.gpu.nvml.reader import Nvml
from dra_driver.gpu.nvml.sampling import sample
from tests.hardware.recording import record
from tests.hardware.replay import replay


def test_the_simulator_answers_as_this_gpu_does(root, real, workspace):
    found = replay(record(root.path, real.gpu.name), workspace)
    if found is None:
        pytest.skip(f"the simulator has no {real.gpu.product_name}")
    assert not found, f"real, then simulated: {found}"


def test_usage_agrees_with_nvidia_smi(root, real):
    if root.local("simulator.state").exists():
        pytest.skip("needs NVIDIA's nvidia-smi")
    query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits", f"--id={real.gpu.uuid}"]
    used_mib = int(subprocess.check_output([root.program("nvidia-smi"), *query], text=True))
    with closing(Nvml(root)) as nvml:
        found = sample(nvml, real, processes=True)
    assert (found.compute_percent is None, found.processes) == (False, ())
    assert abs(found.memory_bytes / 2**20 - used_mib) < 64
