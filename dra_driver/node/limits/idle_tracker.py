"""Since when each tenant has been idle. A restart of the plugin starts the count afresh."""

from collections.abc import Mapping, Set
from datetime import datetime, timedelta
from typing import NamedTuple

from dra_driver.model.api.usage import GpuActivity, GpuUsage, Sample
from dra_driver.model.state.tenant import ShareReport
from dra_driver.planning.idle.idleness import last_use
from dra_driver.planning.metrics.attribution import GpuTenants
from dra_driver.system.clock import Clock


class _LastUse(NamedTuple):
    at: float
    since: datetime
    """The same moment, by the time of day."""
    pods: Mapping[str, str]


class IdleTracker:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._last: dict[str, dict[str, _LastUse]] = {}
        """By GPU, and by the key of each tenancy whose use is known."""

    def mark(
        self,
        usage: GpuUsage,
        gpu: GpuTenants,
        readings: tuple[Sample, GpuActivity | None],
        reports: Mapping[str, ShareReport],
        pending: Set[str],
    ) -> GpuUsage:
        """`usage` with the tenants' idleness. `reports` are by share. `pending` has the UIDs of pods yet to start."""
        sample, activity = readings
        before = self._last.get(gpu.gpu, {})
        known = self._last[gpu.gpu] = {}
        tenants = dict(usage.tenants)
        for tenant in gpu.tenants:
            key = tenant.tenancy.key
            used_at = last_use(tenant, sample, activity, reports.get(tenant.share)) if activity else None
            if not activity or used_at is None or tenant.tenancy.fault:
                continue
            last = before.get(key)
            if not last or last.pods != tenant.pods or not pending.isdisjoint(tenant.pods.values()):
                last = self._at(activity.read_at, tenant.pods)
            known[key] = last = self._at(used_at, tenant.pods) if used_at > last.at else last
            idleness = {"idle_since": last.since, "idle_seconds": max(0, int(activity.read_at - last.at))}
            tenants[key] = tenants[key].model_copy(update=idleness)
        return usage.model_copy(update={"tenants": tenants})

    def _at(self, moment: float, pods: Mapping[str, str]) -> _LastUse:
        since = self._clock.now() - timedelta(seconds=self._clock.monotonic() - moment)
        return _LastUse(moment, since.replace(microsecond=0), pods)
