"""One run of one check on one GPU."""

import os
from contextlib import ExitStack
from typing import Any

from dra_driver.model.common.quantity import MIB
from dra_driver.model.hardware.gpu import ComputeMode, Gpu, GpuState
from dra_driver.selftest.machine import MachineUnderTest
from dra_driver.selftest.outcome import SkippedError
from dra_driver.selftest.plugin import Plugin
from dra_driver.selftest.processes import TimeLimit

SHARE_MIB = 4096
_HOST_PID_NAMESPACE = "pid:[4026531836]"


class CheckRun(ExitStack):
    """The plugins, claims and processes that a check starts through it end with it."""

    def __init__(self, machine: MachineUnderTest, gpu: Gpu, limit: TimeLimit) -> None:
        super().__init__()
        self.machine = machine
        self.gpu = gpu
        self.limit = limit

    @property
    def state(self) -> GpuState:
        return self.machine.gpus.observe(self.gpu.uuid)

    def plugin(self, *, may_change: bool = False, **pool: Any) -> Plugin:
        """Starts a node plugin with that GPUPool spec. Plugins of one run do not see each other's claims."""
        may_change = may_change and self.machine.disruptive
        plugin = self.enter_context(Plugin(self.machine, self.gpu, pool, self.limit, may_change=may_change))
        plugin.start()
        return plugin

    def need_whole_gpu(self) -> None:
        state = self.state
        if state.mig_enabled:
            raise SkippedError("the GPU is in MIG mode")
        if state.compute_mode is ComputeMode.PROHIBITED:
            raise SkippedError("the GPU's compute mode is PROHIBITED")

    def need_shares(self) -> int:
        """Returns the MiB that shares can book."""
        self.need_whole_gpu()
        mode = self.state.compute_mode
        if mode is not ComputeMode.DEFAULT:
            raise SkippedError(f"the GPU's compute mode is {mode.name}, which a share would change")
        if not self.gpu.usable_mib:
            raise SkippedError("NVML does not report the GPU's memory")
        if self.gpu.usable_mib <= SHARE_MIB:
            raise SkippedError(f"the GPU has no more than the {SHARE_MIB}Mi of the share that is tried")
        return self.gpu.usable_mib

    def listed_mib(self, pid: int) -> int | None:
        """What NVML lists for the process. None if NVML may know it by a number of another PID namespace."""
        listed = [each for each in self.machine.sample(self.gpu).processes or () if each.pid == pid]
        if not listed and not self.machine.is_simulated and os.readlink("/proc/self/ns/pid") != _HOST_PID_NAMESPACE:
            return None
        return sum(each.memory_bytes or 0 for each in listed) // MIB

    def need_listed(self, pid: int) -> int:
        """Returns the MiB that NVML lists for the process."""
        mib = self.listed_mib(pid)
        if mib is None:
            raise SkippedError("NVML does not list the self-test's processes; run it in the host's PID namespace")
        return mib
