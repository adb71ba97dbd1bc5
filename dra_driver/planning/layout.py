"""Every difference between Kubernetes versions and gates, scheduler bugs included, decided in one place."""

from dataclasses import dataclass
from typing import Literal

from dra_driver.model.cluster import CONSUMABLE_CAPACITY, DEVICE_TAINTS, PARTITIONABLE_DEVICES, Features, Version
from dra_driver.model.decoding import decode
from dra_driver.model.terms import Abilities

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
    checks_nth_entry: bool
    """For a request's n-th device the scheduler also checks the capacity of the slice's n-th entry.

    It crashes if the slice is shorter, and skips the whole slice if that entry is too small or full.
    """

    @property
    def has_counters(self) -> bool:
        return self.why_no_counters is None

    @property
    def abilities(self) -> Abilities:
        reasons = {
            "counters": self.why_no_counters,
            "capacity": self.why_no_capacity,
            "bothAtOnce": self.why_not_both_at_once,
        }
        return decode(Abilities, {ability: why_not is None for ability, why_not in reasons.items()})


def can_double_book(version: Version) -> bool:
    """In a burst of pods, and with any layout."""
    return version < (1, 34, 4) or version == (1, 35, 0)


def leaks_counters(version: Version) -> bool:
    """A device that a constraint or a taint rejects keeps its counters for the rest of the search."""
    return version < (1, 36, 3)


def layout_for(features: Features) -> Layout:
    version = features.version

    def why_off(gate: str) -> str | None:
        return None if gate in features.gates else f"the cluster's {gate} feature gate is off"

    why_no_counters, why_no_capacity = why_off(PARTITIONABLE_DEVICES), why_off(CONSUMABLE_CAPACITY)
    for first, last in _COUNTERS_CRASH:
        if first <= version <= last and not why_no_counters:
            why_no_counters = (
                f"any claim could crash the scheduler of Kubernetes {version} if devices overlapped, "
                f"until {last[0]}.{last[1]}.{last[2] + 1}"
            )
    why_not_both = why_no_counters or why_no_capacity
    if version < _SHARES_HOLD_COUNTERS_FROM and not why_not_both:
        why_not_both = f"the scheduler of Kubernetes {version} miscounts shares beside partitions, until 1.36.3"
    has_taints = not why_off(DEVICE_TAINTS)
    return Layout(
        why_no_counters=why_no_counters,
        why_no_capacity=why_no_capacity,
        why_not_both_at_once=why_not_both,
        counter_sets="beside devices" if version < (1, 35, 0) else "in own slices",
        has_taints=has_taints,
        most_uncounted_devices=MAX_DEVICES_WITH_COUNTERS if has_taints and version >= (1, 35, 0) else MAX_DEVICES,
        slices_tried_in_order=version >= (1, 36, 0),
        checks_nth_entry=version < (1, 35, 0) and not why_no_capacity,
    )
