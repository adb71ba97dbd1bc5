"""Every difference between Kubernetes versions and gates, scheduler bugs included, decided in one place."""

from dataclasses import dataclass
from typing import Literal

from dra_driver.model.common.decoding import decode
from dra_driver.model.kube.cluster import CONSUMABLE_CAPACITY, DEVICE_TAINTS, PARTITIONABLE_DEVICES, Features, Version
from dra_driver.model.state.applied_config import SchedulerFeatures

MAX_DEVICES = 128
MAX_DEVICES_WITH_COUNTERS = 64  # from 1.35, and with taints too
MAX_COUNTERS_IN_SLICE = 32  # on 1.34
MAX_CONSUMED_COUNTERS_IN_SLICE = 1024  # on 1.34
MAX_COUNTER_SETS_IN_SLICE = 8  # from 1.35
MAX_DEVICES_IN_CLAIM = 32
MAX_ATTRIBUTES_AND_CAPACITIES = 32

# Before 1.36.3 a device that a constraint rejects keeps its counters for the rest of the search. Slots draw 1 each on
# counters this large, so that a claim for several slots of one GPU never finds them used up.
ROOMY_COUNTER = 10**9

# `allocationMode: All` on a device that consumes counters crashes these schedulers. First and last version.
_COUNTERS_CRASH = (((1, 35, 0), (1, 35, 5)), ((1, 36, 0), (1, 36, 1)))
# Up to 1.36.1 a device's shares hold none of its counters, so partitions are booked on top of them. 1.36.2 holds
# them, but strands claims that would fit.
_SHARES_HOLD_COUNTERS_FROM = (1, 36, 3)
# From here on the API server takes counters only in slices of their own. An older scheduler ignores those.
_OWN_SLICES_FROM = (1, 35, 0)
_NOT_RULED_OUT = "the chart's schedulerVersion does not rule out a scheduler"


@dataclass(frozen=True)
class Layout:
    why_no_counters: str | None
    """Without counters the scheduler cannot tell that devices overlap, so each GPU is offered in one way."""
    why_no_capacity: str | None
    """Without consumable capacity a device has one claim, so shares are slots."""
    why_not_both_at_once: str | None
    """A device that several claims can have must then consume no counters."""
    counter_sets: Literal["beside devices", "in own slices"]
    has_taints: bool
    """Without them, an unhealthy device is withdrawn."""
    most_uncounted_devices: int
    """In a slice. There is always room for taints, so that a fault moves no device."""
    slices_tried_in_order: bool
    slices_may_grow: bool
    """A scheduler that tracks taints can crash if a slice gains devices just as a class or a taint rule changes."""
    checks_nth_entry: bool
    """For a request's n-th device the scheduler also checks the capacity of the slice's n-th entry.

    It crashes if the slice is shorter, and skips the whole slice if that entry is too small or full.
    """

    @property
    def has_counters(self) -> bool:
        return self.why_no_counters is None

    @property
    def abilities(self) -> SchedulerFeatures:
        can = {"counters": self.has_counters, "capacity": not self.why_no_capacity}
        return decode(SchedulerFeatures, can | {"bothAtOnce": not self.why_not_both_at_once})


def _oldest_scheduler(features: Features) -> Version:
    """No API tells the scheduler's version, and it is upgraded after the API server."""
    return min(features.stated_scheduler or features.min_compatibility or features.version, features.version)


def _oldest_likely_scheduler(features: Features) -> Version:
    """Nodes are upgraded after the control plane, though the skew policy does not demand it.

    Only bugs that crash a scheduler go by this, since their harm ends with the upgrade, and an overbooking lasts.
    """
    oldest = _oldest_scheduler(features)
    if features.stated_scheduler or not features.kubelet:
        return oldest
    return max(oldest, min(features.kubelet, features.version))


def _counter_bug(features: Features) -> str | None:
    version = features.version
    for first, last in _COUNTERS_CRASH:
        if first <= version <= last:
            return (
                f"any claim could crash the scheduler of Kubernetes {version} if devices overlapped, "
                f"until {last[0]}.{last[1]}.{last[2] + 1}"
            )
    if _oldest_scheduler(features) < _OWN_SLICES_FROM <= version:
        return f"{_NOT_RULED_OUT} of 1.34, which would overbook devices that overlap"
    for first, last in _COUNTERS_CRASH:
        if _oldest_likely_scheduler(features) <= last < version:
            affected = f"{Version(*first)} to {Version(*last)}"
            return f"{_NOT_RULED_OUT} of {affected}, which any claim could crash if devices overlapped"
    return None


def _share_bug(features: Features) -> str | None:
    if features.version < _SHARES_HOLD_COUNTERS_FROM:
        return f"the scheduler of Kubernetes {features.version} miscounts shares beside partitions, until 1.36.3"
    if _oldest_scheduler(features) < _SHARES_HOLD_COUNTERS_FROM:
        return f"{_NOT_RULED_OUT} before 1.36.3, which miscounts shares beside partitions"
    return None


def layout_for(features: Features) -> Layout:
    version = features.version

    def why_off(gate: str) -> str | None:
        return None if gate in features.gates else f"the cluster's {gate} feature gate is off"

    why_no_counters = why_off(PARTITIONABLE_DEVICES) or _counter_bug(features)
    why_no_capacity = why_off(CONSUMABLE_CAPACITY)
    why_not_both = why_no_counters or why_no_capacity or _share_bug(features)
    has_taints = not why_off(DEVICE_TAINTS)
    return Layout(
        why_no_counters=why_no_counters,
        why_no_capacity=why_no_capacity,
        why_not_both_at_once=why_not_both,
        counter_sets="beside devices" if version < _OWN_SLICES_FROM else "in own slices",
        has_taints=has_taints,
        most_uncounted_devices=MAX_DEVICES_WITH_COUNTERS if has_taints and version >= (1, 35, 0) else MAX_DEVICES,
        slices_tried_in_order=version >= (1, 36, 0),
        slices_may_grow=not has_taints,
        checks_nth_entry=_oldest_likely_scheduler(features) < (1, 35, 0) and not why_no_capacity,
    )
