"""Counters tell the scheduler which of a GPU's devices exclude each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dra_driver.model.gpu import Gpu, Resources, Slot
from dra_driver.model.quantity import MIB, format_bytes
from dra_driver.planning.placement import deciding_units, most_used

_RESOURCE_COUNTERS = (
    "memory",
    "multiprocessors",
    "copy-engines",
    "decoders",
    "encoders",
    "jpeg-engines",
    "ofa-engines",
)


@dataclass(frozen=True)
class CounterSet:
    name: str
    totals: Mapping[str, int]

    def definition(self) -> dict[str, Any]:
        return {"name": self.name, "counters": _values(self.totals)}

    def consumption(self, amounts: Mapping[str, int]) -> list[dict[str, Any]]:
        counted = {name: amount for name, amount in amounts.items() if name in self.totals}
        return [{"counterSet": self.name, "counters": _values(counted)}]


def _values(amounts: Mapping[str, int]) -> dict[str, dict[str, str]]:
    return {name: {"value": format_bytes(n * MIB) if name == "memory" else str(n)} for name, n in amounts.items()}


def _amounts(resources: Resources, units: range) -> dict[str, int]:
    return dict(zip(_RESOURCE_COUNTERS, resources, strict=True)) | {f"memory-slice-{unit}": 1 for unit in units}


def demand_of(gpu: Gpu, slot: Slot) -> dict[str, int]:
    return _amounts(gpu.profile(slot).resources, slot.units)


def full_counter_set(gpu: Gpu) -> CounterSet:
    """NVIDIA's counters, by NVIDIA's names: Kueue, for one, charges partitions by `memory`."""
    units = range(max(slot.units.stop for slot in gpu.slots))
    return CounterSet(f"{gpu.name}-counter-set", _amounts(gpu.mig_totals, units))


def smallest_counter_set(gpu: Gpu) -> CounterSet:
    """Excludes the same combinations with the fewest counters, so that several GPUs fit in one slice.

    An engine keeps its counter only if it can run out before the memory slices do, as the one that `+me` needs can.
    """
    full = full_counter_set(gpu)
    kept = [f"memory-slice-{unit}" for unit in deciding_units(gpu.slots)]
    seen = []
    for name in reversed(_RESOURCE_COUNTERS):
        demand = {slot: demand_of(gpu, slot)[name] for slot in gpu.slots}
        if most_used(demand) > full.totals[name] and demand not in seen:
            seen.append(demand)
            kept.append(name)
    return CounterSet(full.name, {name: full.totals[name] for name in kept})
