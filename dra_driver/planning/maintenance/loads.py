"""For how long each GPU has been busy or idle."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from dra_driver.model.api.maintenance.settings import RebalancingThreshold
from dra_driver.model.api.usage import GpuUsage, Reading

_ACTIVE_PERCENT = 5  # moving a tenant that uses less would relieve nobody


class Load(NamedTuple):
    busy_seconds: float | None = None
    """None unless its tenants are waiting for each other now."""
    idle_seconds: float | None = None
    tenants: Mapping[str, Reading] = MappingProxyType({})
    """By claim UID, those that compete."""


def competing_tenants(usage: GpuUsage) -> dict[str, Reading]:
    """By claim UID. Empty unless several were seen to compute, which under MIG and MPS none is."""
    active = {key: each for key, each in usage.tenants.items() if (each.compute_percent or 0) >= _ACTIVE_PERCENT}
    by_claim: dict[str, Reading] = {key.partition("/")[0]: each for key, each in active.items()}
    return by_claim if len(by_claim) > 1 else {}


def next_load(
    load: Load, seconds: float, percent: float | None, tenants: Mapping[str, Reading], threshold: RebalancingThreshold
) -> Load:
    """By a reading that came `seconds` after the last. A GPU whose use is unknown is neither busy nor idle."""
    if percent is not None and percent >= threshold.busy_percent and tenants:
        return Load(busy_seconds=0 if load.busy_seconds is None else load.busy_seconds + seconds, tenants=tenants)
    if percent is not None and percent <= threshold.idle_percent:
        return Load(idle_seconds=0 if load.idle_seconds is None else load.idle_seconds + seconds)
    return Load()
