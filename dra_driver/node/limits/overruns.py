"""Noticing the shares that stay over their memory limits, and telling their pods."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.gpu.nvml import sampling
from dra_driver.kube.events import NodeEvents
from dra_driver.model.api.usage import GpuUsage, Overrun, Sample
from dra_driver.model.common.quantity import MIB
from dra_driver.model.state.tenant import Measurement
from dra_driver.node.config.settings import Settings
from dra_driver.planning.metrics.overruns import GpuTenants, LimitedShare, measurements, overruns

_LASTING_POLLS = 3
_REMINDER_SECONDS = 1800  # the API server keeps an Event for an hour


@dataclass
class _OngoingOverrun:
    since: float
    first_sample: Sample
    """A GPU whose NVML hangs keeps showing its last one, which proves nothing lasting."""
    told_at: float = -math.inf


class OverrunDetector:
    def __init__(self, settings: Settings, events: NodeEvents) -> None:
        self._lasting_seconds = _LASTING_POLLS * settings.poll_seconds
        self._events = events
        self._spells: dict[str, dict[str, _OngoingOverrun]] = {}
        """By GPU and share."""

    def mark(
        self, usage: GpuUsage, holders: GpuTenants, sample: Sample, ledgers: Mapping[str, int], root: DriverRoot
    ) -> GpuUsage:
        """`usage` with each share's excess and lasting overrun. `ledgers` are bytes by the key of each tenancy."""
        processes = sample.processes or ()
        loads = holders.loads(processes, partial(sampling.mounted_shares, root))
        lasting = self._lasting(holders, overruns(holders, loads), sample)
        measured = measurements(loads)
        joint = {name for load in loads if len(load.shares) > 1 for name in load.shares}
        is_clear = sample.processes is not None and all(it.pod_uid and it.memory_bytes is not None for it in processes)
        tenants = dict(usage.tenants)
        for name, share in holders.shares.items():
            key = share.tenancy.key
            excess_mib = max(0, measured.get(name, Measurement()).bytes - ledgers.get(key, 0)) // MIB
            is_known = name not in joint and (is_clear or name in measured)
            marks = {"excess_mib": excess_mib if is_known else None, "overrun": lasting.get(name)}
            tenants[key] = tenants[key].model_copy(update=marks)
        return usage.model_copy(update={"tenants": tenants})

    def _lasting(self, holders: GpuTenants, found: Mapping[str, Overrun], sample: Sample) -> dict[str, Overrun]:
        now = time.monotonic()
        before = self._spells.get(holders.gpu, {})
        spells = self._spells[holders.gpu] = {}
        lasting = {}
        for name, overrun in found.items():
            spell = spells[name] = before.get(name) or _OngoingOverrun(now, sample)
            if now >= spell.since + self._lasting_seconds and sample is not spell.first_sample:
                lasting[name] = overrun
                if now >= spell.told_at + _REMINDER_SECONDS:
                    spell.told_at = now
                    self._tell(holders.shares[name], overrun)
        return lasting

    def _tell(self, share: LimitedShare, overrun: Overrun) -> None:
        tenancy = share.tenancy
        message = (
            f"claim {tenancy.claim} is {overrun.memory_mib}Mi over its memory limit of {share.limit_mib}Mi on "
            f"{tenancy.device}, by NVML's figures, and pod {overrun.pod} holds most; "
            "book more memory, since its neighbours may not get theirs"
        )
        self._events.report_to_pods("GPUMemoryOverrun", message, (tenancy.namespace, tenancy.claim), frozenset())
