"""Noticing the shares that stay over their memory limits, and telling their pods."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.gpu.nvml import sampling
from dra_driver.kube.events import REMINDER_SECONDS, NodeEvents
from dra_driver.model.api.usage import GpuUsage, Overrun, Sample
from dra_driver.model.common.quantity import MIB
from dra_driver.model.state.tenant import Measurement
from dra_driver.node.config.settings import Settings
from dra_driver.planning.metrics.attribution import DeviceTenant, GpuTenants
from dra_driver.planning.metrics.overruns import measurements, overruns
from dra_driver.system.clock import Clock

_LASTING_POLLS = 3


@dataclass
class _OngoingOverrun:
    since: float
    first_sample: Sample
    """A GPU whose NVML hangs keeps showing its last one, which proves nothing lasting."""
    told_at: float = -math.inf


class OverrunDetector:
    def __init__(self, settings: Settings, events: NodeEvents, clock: Clock) -> None:
        self._clock = clock
        self._lasting_seconds = _LASTING_POLLS * settings.poll_seconds
        self._events = events
        self._ongoing: dict[str, dict[str, _OngoingOverrun]] = {}
        """By GPU and share."""

    def mark(
        self, usage: GpuUsage, gpu: GpuTenants, sample: Sample, ledgers: Mapping[str, int], root: DriverRoot
    ) -> GpuUsage:
        """`usage` with each share's excess and lasting overrun. `ledgers` are bytes by the key of each tenancy."""
        processes = sample.processes or ()
        memory = gpu.memory_of(processes, partial(sampling.mounted_shares, root))
        lasting = self._lasting(gpu, overruns(gpu, memory), sample)
        measured = measurements(memory)
        joint = {name for each in memory if len(each.shares) > 1 for name in each.shares}
        is_clear = sample.processes is not None and all(it.pod_uid and it.memory_bytes is not None for it in processes)
        tenants = dict(usage.tenants)
        for name, share in gpu.limited.items():
            key = share.tenancy.key
            excess_mib = max(0, measured.get(name, Measurement()).bytes - ledgers.get(key, 0)) // MIB
            is_known = name not in joint and (is_clear or name in measured)
            marks = {"excess_mib": excess_mib if is_known else None, "overrun": lasting.get(name)}
            tenants[key] = tenants[key].model_copy(update=marks)
        return usage.model_copy(update={"tenants": tenants})

    def _lasting(self, gpu: GpuTenants, found: Mapping[str, Overrun], sample: Sample) -> dict[str, Overrun]:
        now = self._clock.monotonic()
        before = self._ongoing.get(gpu.gpu, {})
        ongoing = self._ongoing[gpu.gpu] = {}
        lasting = {}
        for name, overrun in found.items():
            state = ongoing[name] = before.get(name) or _OngoingOverrun(now, sample)
            if now >= state.since + self._lasting_seconds and sample is not state.first_sample:
                lasting[name] = overrun
                if now >= state.told_at + REMINDER_SECONDS:
                    state.told_at = now
                    self._tell(gpu.limited[name], overrun)
        return lasting

    def _tell(self, share: DeviceTenant, overrun: Overrun) -> None:
        tenancy = share.tenancy
        message = (
            f"claim {tenancy.claim} is {overrun.memory_mib}Mi over its memory limit of {share.limit_mib}Mi on "
            f"{tenancy.device}, by NVML's figures, and pod {overrun.pod} holds most; "
            "book more memory, since its neighbours may not get theirs"
        )
        self._events.report_to_pods("GPUMemoryOverrun", message, (tenancy.namespace, tenancy.claim), frozenset())
