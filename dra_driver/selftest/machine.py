"""This machine's GPUs, as all checks share them."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from dra_driver.gpu.driver.root import DriverRoot, DriverRoots
from dra_driver.gpu.nvml import sampling
from dra_driver.gpu.nvml.reader import Nvml
from dra_driver.model.api.device import LimiterCheck
from dra_driver.model.api.usage import Sample
from dra_driver.model.common.quantity import MIB
from dra_driver.model.hardware.gpu import Gpu, GpuState
from dra_driver.node.devices.gpus import Gpus, within_limit
from dra_driver.node.store.records import stored_records
from dra_driver.node.store.resets import is_noted_as_detached
from dra_driver.system.concurrency.serial_executor import SerialExecutor

_T = TypeVar("_T")

_HANG_SECONDS = 20
_IDLE_MIB = 64
"""NVML shows less than this as used on a GPU that has no context."""


class MachineUnderTest:
    def __init__(self, roots: DriverRoots, directory: Path, plugin_state: Path, *, disruptive: bool) -> None:
        """All that is written goes under `directory`. `plugin_state` is that of the node's plugin, and only read."""
        path = roots.find().path
        # The programs run beside this process, so specs must name files as it sees them, and not as the host does.
        self.root = DriverRoot(path, path)
        self.directory = directory
        self.disruptive = disruptive
        self._plugin_state = plugin_state
        nvml = within_limit(SerialExecutor(_HANG_SECONDS), "NVML", partial(Nvml, self.root, discover=False))
        self.gpus = Gpus(nvml, directory, _HANG_SECONDS)
        self.gpus.discover_all()
        self.interrupted = threading.Event()
        self.original_states: dict[str, GpuState] = {}
        """By UUID, each GPU that a check has used, as it was before."""
        self.limiter_checks: dict[str, LimiterCheck] = {}
        """By model."""
        self.leftovers: list[str] = []

    @property
    def is_simulated(self) -> bool:
        return self.root.local("simulator.state").exists()

    def ask(self, gpu: Gpu, call: Callable[[Nvml, str], _T]) -> _T:
        return self.gpus.ask(gpu.uuid, partial(call, self.gpus.nvml, gpu.uuid))

    def sample(self, gpu: Gpu) -> Sample:
        state = self.gpus.observe(gpu.uuid)
        return self.gpus.ask(gpu.uuid, partial(sampling.sample, self.gpus.nvml, state, processes=True))

    def used_mib(self, gpu: Gpu) -> int:
        return (self.sample(gpu).memory_bytes or 0) // MIB

    def why_busy(self, gpu: Gpu) -> str | None:
        """NVML may not list the processes of other PID namespaces, but it counts their memory."""
        # The plugin does not clean up after ended claims on a GPU that it has let go of.
        released = False if is_noted_as_detached(self._plugin_state, gpu.uuid) else None
        uses = (use for record in stored_records(self._plugin_state) for _, use in record.uses(released=released))
        if any(use.ref.gpu == gpu.uuid for use in uses):
            return "the node's plugin has prepared a claim on it"
        if self.ask(gpu, Nvml.busy_instances):
            return "a process runs on it"
        sample = self.sample(gpu)
        is_whole = not self.gpus.observe(gpu.uuid).mig_enabled
        amounts = [sample.memory_bytes or 0] if is_whole else sample.partitions.values()
        used_mib = max(amounts, default=0) // MIB
        # A partition's own tables take more than a GPU's.
        return f"{used_mib}Mi of its memory are in use" if used_mib > _IDLE_MIB * (1 if is_whole else 3) else None
