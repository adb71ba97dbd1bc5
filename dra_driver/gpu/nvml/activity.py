"""Whose work a GPU has run. Each reading covers all the time since the last, so that no short burst is missed."""

import time
from contextlib import suppress
from typing import Any, NamedTuple

import pynvml

from dra_driver.gpu.nvml.reader import Nvml
from dra_driver.gpu.nvml.sampling import pod_of, process_samples
from dra_driver.model.api.usage import GpuActivity
from dra_driver.model.hardware.gpu import GpuState

_LONGEST_GAP_SECONDS = 30  # NVML keeps only its latest samples
_OVERLAP_SECONDS = 1
_KEPT_SECONDS = 600
_SHORTEST_GPM_SECONDS = 0.2
_MEDIA_METRICS = [
    getattr(pynvml, f"NVML_GPM_METRIC_{engine}_{number}_UTIL")
    for engine, count in (("NVDEC", 8), ("NVJPG", 8), ("NVOFA", 2), ("NVENC", 4))
    for number in range(count)
]


class _Instance(NamedTuple):
    sample: Any
    taken_at: float
    worked_at: float


class ActivityReader:
    """For one GPU and one thread."""

    def __init__(self, nvml: Nvml) -> None:
        self._nvml = nvml
        self._last: GpuActivity | None = None
        self._instances: dict[int, _Instance] = {}

    def read(self, state: GpuState, now: float, *, of_instances: bool) -> GpuActivity:
        """Never fails. Only `of_instances` does it use GPU Performance Monitoring, which Hopper and later have."""
        handle = self._nvml.handle(state.gpu.uuid)
        last = self._last
        is_continuous = last and now - last.read_at <= _LONGEST_GAP_SECONDS and not state.mig_enabled
        pods = self._working_pods(handle, now - last.read_at) if last and is_continuous else None
        by_pod = {pod: at for pod, at in last.by_pod.items() if at > now - _KEPT_SECONDS} if last else {}
        self._follow_instances(handle, {each.id for each in state.instances if of_instances}, now)
        self._last = GpuActivity(
            read_at=now,
            unknown_at=last.unknown_at if last and pods is not None else now,
            by_pod=by_pod | dict.fromkeys(pods or (), now),
            by_instance={number: each.worked_at for number, each in self._instances.items()},
        )
        return self._last

    def _working_pods(self, handle: Any, seconds: float) -> set[str | None] | None:
        """Work that NVML puts down to no process counts as that of an unknown one."""
        samples = process_samples(handle, time.time() - seconds - _OVERLAP_SECONDS)
        with suppress(pynvml.NVMLError):
            if samples is not None:
                pods = {pod_of(self._nvml.root, each.pid) for each in samples if each.pid}
                return pods or ({None} if pynvml.nvmlDeviceGetUtilizationRates(handle).gpu else set())
        return None

    def _follow_instances(self, handle: Any, wanted: set[int], now: float) -> None:
        for number in wanted | self._instances.keys():
            before = self._instances.get(number)
            if number in wanted and before and now - before.taken_at < _SHORTEST_GPM_SECONDS:
                continue
            self._instances.pop(number, None)
            with suppress(pynvml.NVMLError):
                if number in wanted:
                    self._instances[number] = _next_sample(handle, number, before, now)
            if before:
                pynvml.nvmlGpmSampleFree(before.sample)


def _next_sample(handle: Any, number: int, before: _Instance | None, now: float) -> _Instance:
    sample = pynvml.nvmlGpmSampleAlloc()
    try:
        pynvml.nvmlGpmMigSampleGet(handle, number, sample)
        return _Instance(sample, now, before.worked_at if before and _was_idle(before.sample, sample) else now)
    except pynvml.NVMLError:
        pynvml.nvmlGpmSampleFree(sample)
        raise


def _was_idle(first: Any, second: Any) -> bool:
    """An instance has only some of the media engines."""
    ids = (pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL, *_MEDIA_METRICS)
    asked = pynvml.c_nvmlGpmMetricsGet_t(pynvml.NVML_GPM_METRICS_GET_VERSION, len(ids), first, second)
    for index, metric_id in enumerate(ids):
        asked.metrics[index].metricId = metric_id
    pynvml.nvmlGpmMetricsGet(asked)
    known = {it.metricId: it.value for it in asked.metrics[: len(ids)] if it.nvmlReturn == pynvml.NVML_SUCCESS}
    return pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL in known and not any(known.values())
