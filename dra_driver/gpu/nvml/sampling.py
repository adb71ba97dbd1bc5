"""What a GPU is doing, as NVML tells it."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import mean
from typing import Any, TypeVar

import pynvml

from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.gpu.nvml.reader import Nvml, instance_id, is_mps_server
from dra_driver.model.api.usage import Process, Sample
from dra_driver.model.hardware.gpu import GpuState
from dra_driver.planning.prepare.cdi import LIMITER_DIRECTORY

_T = TypeVar("_T")

_WINDOW_SECONDS = 5
# cgroupfs writes the UID with hyphens, and systemd with underscores.
_POD = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")
_SHARE_MOUNT = re.compile(rf"^(?:\S+ ){{4}}{LIMITER_DIRECTORY}/shares/([^/ ]+) ", re.MULTILINE)


def sample(nvml: Nvml, state: GpuState, *, processes: bool) -> Sample:
    """Never fails: whatever NVML does not answer is unknown."""
    handle = nvml.handle(state.gpu.uuid)
    rates = None if state.mig_enabled else _maybe(pynvml.nvmlDeviceGetUtilizationRates, handle)
    partitions = {}
    for index in range(_maybe(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0) if state.instances else ():
        device = _maybe(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, index)
        uuid = None if device is None else _maybe(pynvml.nvmlDeviceGetUUID, device)
        used = _memory_used(device) if uuid else None
        if uuid and used is not None:
            partitions[uuid] = used
    return Sample(
        memory_bytes=_memory_used(handle),
        compute_percent=rates and min(rates.gpu, 100),
        partitions=partitions,
        processes=_processes(nvml.root, handle, has_rates=rates is not None) if processes else None,
    )


def holders(nvml: Nvml, uuid: str) -> tuple[Process, ...]:
    """The GPU's processes with only their memory, which is quick. None of them if NVML does not answer."""
    return _processes(nvml.root, nvml.handle(uuid), has_rates=False) or ()


def free_memory(nvml: Nvml, uuid: str) -> int | None:
    """In bytes."""
    memory = _maybe(pynvml.nvmlDeviceGetMemoryInfo, nvml.handle(uuid), pynvml.nvmlMemory_v2)
    return None if memory is None else int(memory.free)


def _maybe(function: Callable[..., _T], *arguments: object) -> _T | None:
    with suppress(pynvml.NVMLError):
        return function(*arguments)
    return None


def _memory_used(handle: Any) -> int | None:
    """The first version of the call counts what the driver reserves for itself as used."""
    memory = _maybe(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    return None if memory is None else int(memory.used)


def _processes(root: DriverRoot, handle: Any, *, has_rates: bool) -> tuple[Process, ...] | None:
    computing = _maybe(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    if computing is None:
        return None
    drawing = _maybe(pynvml.nvmlDeviceGetGraphicsRunningProcesses, handle) or ()
    under_mps = _maybe(pynvml.nvmlDeviceGetMPSComputeRunningProcesses, handle) or ()
    found = {(each.pid, each.gpuInstanceId): each for each in (*drawing, *computing, *under_mps)}
    busy = _busy_percent(handle) if has_rates and found else None
    return tuple(
        Process(
            pod_uid=pod_of(root, pid),
            instance_id=instance_id(instance),
            memory_bytes=each.usedGpuMemory,
            compute_percent=None if busy is None else busy.get(pid, 0),
            pid=pid,
        )
        for (pid, instance), each in found.items()
        if not is_mps_server(pid)
    )


def process_samples(handle: Any, since: float) -> Sequence[Any] | None:
    """Of the processes that were active after that time of day. None if NVML does not say."""
    try:
        return list(pynvml.nvmlDeviceGetProcessUtilization(handle, int(since * 1e6)))
    except pynvml.NVMLError as error:
        return () if error.value == pynvml.NVML_ERROR_NOT_FOUND else None


def _busy_percent(handle: Any) -> dict[int, float] | None:
    """By process id."""
    samples = process_samples(handle, time.time() - _WINDOW_SECONDS)
    if samples is None:
        return None
    by_pid = defaultdict(list)
    for each in samples:
        by_pid[each.pid].append(min(each.smUtil, 100))
    return {pid: round(mean(rates), 1) for pid, rates in by_pid.items()}


def pod_of(root: DriverRoot, pid: int) -> str | None:
    """The UID in the outermost pod cgroup, since a container may name cgroups of its own as it likes."""
    match = _POD.search(_about_process(root, pid, "cgroup"))
    return match[1].replace("_", "-") if match else None


def mounted_shares(root: DriverRoot, pid: int) -> frozenset[str]:
    """The names of the shares mounted in the process's container. One with a user namespace can forge them."""
    return frozenset(_SHARE_MOUNT.findall(_about_process(root, pid, "mountinfo")))


def _about_process(root: DriverRoot, pid: int, file: str) -> str:
    name = f"/proc/{pid}/{file}"
    with suppress(OSError):
        return Path(name).read_text(errors="replace")
    with suppress(OSError):
        return root.kernel_file(name).read_text(errors="replace")
    return ""
