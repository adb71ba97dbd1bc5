"""What the plugin would publish for simulated GPUs, without a cluster."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.gpu.nvml.links import Links
from dra_driver.gpu.nvml.reader import Nvml
from dra_driver.model.api.pool import GpuPool
from dra_driver.model.hardware.gpu import GpuState
from dra_driver.model.state.record import GpuRecord
from dra_driver.planning.gpu.policy import policy_for
from dra_driver.planning.gpu.view import GpuView
from dra_driver.sandbox.driver_root import install_driver
from dra_driver.sandbox.models import SimulatedGpu


def discover(gpus: Sequence[SimulatedGpu], node: str) -> list[GpuState]:
    """Through NVML, as the plugin does."""
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        install_driver(root, gpus, seed=node)
        with closing(Nvml(DriverRoot(root, root))) as nvml:
            states = [nvml.observe(gpu.uuid) for gpu in nvml.gpus]
            links = Links(nvml)
            links.learn(links.unknown(states))
            return links.grouped(states)


def idle_views(states: Sequence[GpuState], labels: Mapping[str, str], pools: Sequence[GpuPool]) -> list[GpuView]:
    return [GpuView(state, GpuRecord(boot_id=""), policy_for(state.gpu, labels, pools)) for state in states]
