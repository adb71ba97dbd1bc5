"""Every difference between Kubernetes versions and gates, scheduler bugs included, decided in one place."""

from dataclasses import dataclass
from typing import Literal

from dra_driver.model.cluster import CONSUMABLE_CAPACITY, PARTITIONABLE_DEVICES, Features

MAX_DEVICES = 128
MAX_DEVICES_WITH_COUNTERS = 64  # from 1.35
MAX_COUNTERS_IN_SLICE = 32  # on 1.34
MAX_COUNTER_SETS_IN_SLICE = 8  # from 1.35
MAX_DEVICES_IN_CLAIM = 32

# `allocationMode: All` on a device that consumes counters crashes these schedulers. First and last version.
_COUNTERS_CRASH = (((1, 35, 0), (1, 35, 5)), ((1, 36, 0), (1, 36, 1)))


@dataclass(frozen=True)
class Layout:
    why_no_counters: str | None
    """Without counters the scheduler cannot tell that partitions overlap, so none is offered on demand."""
    counter_sets: Literal["beside devices", "in own slices"]
    slices_tried_in_order: bool
    checks_nth_entry: bool
    """For a request's n-th device the scheduler also checks the capacity of the slice's n-th entry.

    It crashes if the slice is shorter, and skips the whole slice if that entry is too small.
    """

    @property
    def has_counters(self) -> bool:
        return self.why_no_counters is None


def layout_for(features: Features) -> Layout:
    version = features.version
    why_no_counters = None
    if PARTITIONABLE_DEVICES not in features.gates:
        why_no_counters = f"the cluster's {PARTITIONABLE_DEVICES} feature gate is off"
    for first, last in _COUNTERS_CRASH:
        if first <= version <= last and not why_no_counters:
            why_no_counters = (
                f"any claim could crash the scheduler of Kubernetes {version} with them; "
                f"upgrade to {last[0]}.{last[1]}.{last[2] + 1} or later"
            )
    return Layout(
        why_no_counters=why_no_counters,
        counter_sets="beside devices" if version < (1, 35, 0) else "in own slices",
        slices_tried_in_order=version >= (1, 36, 0),
        checks_nth_entry=version < (1, 35, 0) and CONSUMABLE_CAPACITY in features.gates,
    )
