"""On a machine with real GPUs, compares them with the simulator. Only reads."""

import subprocess
from pathlib import Path

import pytest

from dra_driver.gpu.device_nodes import DeviceNodes
from dra_driver.gpu.installation import Installation
from dra_driver.gpu.nvml import Nvml
from dra_driver.gpu.nvml_usage import sample
from dra_driver.sandbox.models import models
from tests.support.gpus import states


def test_discovery_agrees_with_nvidia_smi(root, real):
    query = [root.program("nvidia-smi"), "--query-gpu=index,uuid,name", "--format=csv,noheader"]
    found = [f"{state.gpu.index}, {state.gpu.uuid}, {state.gpu.product_name}" for state in real]
    assert found == subprocess.check_output(query, text=True).splitlines()


def test_the_drivers_files_are_found(root, real):
    names = {name for library in Installation(root).files().libraries for name in library.names}
    assert {"libcuda.so.1", "libnvidia-ml.so.1", "libnvidia-ptxjitcompiler.so.1"} <= names
    assert all(Path(DeviceNodes(root).of_gpu(state.gpu)[0].host_path).is_char_device() for state in real)


def test_the_simulated_model_is_like_the_real_one(real):
    def traits(gpu):
        # Memory is left out, since it moves with the driver's version.
        profiles = {(p.name, p.id, p.compute_slices, p.resources[1:], frozenset(p.slots)) for p in gpu.profiles}
        return gpu.architecture, gpu.brand, gpu.compute_capability, gpu.supports_mig, gpu.cuda_cores, profiles

    by_name = {model["name"]: key for key, model in models().items()}
    known = [state for state in real if state.gpu.product_name in by_name]
    if not known:
        pytest.skip("the simulator has none of this machine's models")
    for state in known:
        (simulated,) = states(by_name[state.gpu.product_name] + "+mig" * state.mig_enabled)
        assert traits(simulated.gpu) == traits(state.gpu)


def test_usage_agrees_with_nvidia_smi(root, request):
    nvml = Nvml(root)
    request.addfinalizer(nvml.close)
    query = [root.program("nvidia-smi"), "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    for gpu, used in zip(nvml.gpus, subprocess.check_output(query, text=True).split(), strict=True):
        state = nvml.observe(gpu.uuid)
        found = sample(nvml, state, processes=True)
        assert (found.compute_percent is None, found.processes is None) == (state.mig_enabled, False)
        assert abs(found.memory_bytes / 2**20 - int(used)) < 64
