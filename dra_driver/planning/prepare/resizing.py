"""A GPU's record with the limits that its GPUDevice gives its claims."""

from collections.abc import Mapping
from math import ceil

from dra_driver.model.api.device import ClaimLimits
from dra_driver.model.state.record import GpuRecord, PreparedDevice, ShareBounds

_UNCHANGED = ClaimLimits()


def with_limits(record: GpuRecord, limits: Mapping[str, ClaimLimits]) -> GpuRecord:
    """`limits` are by claim UID. A claim that has none goes back to those that it was prepared with."""
    return record.with_uses(lambda uid, use: _resized(use, limits.get(uid, _UNCHANGED)))


def _resized(use: PreparedDevice, limits: ClaimLimits) -> PreparedDevice:
    initial = use.initial_bounds or use.bounds
    if not (initial and use.bounds) or (limits is _UNCHANGED and not use.initial_bounds):
        return use
    bounds = _bounds(initial, limits)
    if bounds == use.bounds:
        return use
    highest = max(use.highest_limit_mib or 0, use.bounds.memory_mib or 0, bounds.memory_mib or 0)
    changes = {"initial_bounds": None if bounds == initial else initial, "highest_limit_mib": highest or None}
    return use.model_copy(update={"bounds": bounds, **changes})


def _bounds(initial: ShareBounds, limits: ClaimLimits) -> ShareBounds:
    """What is not enforced stays so, since a running limiter would not begin to."""
    changes: dict[str, object] = {"qos": limits.qos or initial.qos}
    if initial.memory_mib and limits.memory_limit_mib:
        changes["memory_mib"] = limits.memory_limit_mib
    if initial.compute_limit and limits.compute_limit_percent:
        limit = ceil(limits.compute_limit_percent)
        changes |= {"compute_limit": limit, "compute_request": min(initial.compute_request, limit)}
    return initial.model_copy(update=changes)
