"""Counters tell the scheduler which of a GPU's devices exclude each other."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from dra_driver.model.common.quantity import MIB, format_bytes
from dra_driver.model.hardware.gpu import Gpu, Resources, Slot
from dra_driver.planning.gpu.layout import ROOMY_COUNTER
from dra_driver.planning.gpu.placement import deciding_units, most_used
from dra_driver.planning.slices.offers import Offer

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
    for_slots: frozenset[str] = frozenset()
    """Every slot takes a little of these and every other device all or none, so only slots fit beside slots."""

    def definition(self) -> dict[str, Any]:
        return {"name": self.name, "counters": self._values(self.totals)}

    def consumption(self, amounts: Mapping[str, int]) -> list[dict[str, Any]]:
        counted = {name: amount for name, amount in amounts.items() if name in self.totals}
        return [{"counterSet": self.name, "counters": self._values(counted)}]

    def slot_consumption(self) -> list[dict[str, Any]]:
        return [{"counterSet": self.name, "counters": {name: {"value": "1"} for name in sorted(self.for_slots)}}]

    def _values(self, amounts: Mapping[str, int]) -> dict[str, dict[str, str]]:
        scales = {"memory": MIB} | dict.fromkeys(self.for_slots, ROOMY_COUNTER)
        return {name: {"value": format_bytes(amount * scales.get(name, 1))} for name, amount in amounts.items()}


def counter_set(offer: Offer, *, smallest: bool) -> CounterSet:
    """For an offer that needs counters."""
    if not offer.on_demand:
        return CounterSet(f"{offer.gpu.name}-counter-set", {"gpu": 1}, frozenset(["gpu"]))
    counters = _smallest_counter_set(offer.gpu) if smallest else _full_counter_set(offer.gpu)
    memory_slices = frozenset(name for name in counters.totals if name.startswith("memory-slice-"))
    return replace(counters, for_slots=memory_slices) if offer.slots else counters


def _amounts(resources: Resources, units: range) -> dict[str, int]:
    return dict(zip(_RESOURCE_COUNTERS, resources, strict=True)) | {f"memory-slice-{unit}": 1 for unit in units}


def demand_of(gpu: Gpu, slot: Slot) -> dict[str, int]:
    return _amounts(gpu.profile(slot).resources, slot.units)


def _full_counter_set(gpu: Gpu) -> CounterSet:
    """NVIDIA's counters, by NVIDIA's names: Kueue, for one, charges partitions by `memory`."""
    units = range(max(slot.units.stop for slot in gpu.slots))
    return CounterSet(f"{gpu.name}-counter-set", _amounts(gpu.mig_totals, units))


def _smallest_counter_set(gpu: Gpu) -> CounterSet:
    """Excludes the same combinations with the fewest counters, so that several GPUs fit in one slice.

    An engine keeps its counter only if it can run out before the memory slices do, as the one that `+me` needs can.
    """
    full = _full_counter_set(gpu)
    kept = [f"memory-slice-{unit}" for unit in deciding_units(gpu.slots)]
    seen = []
    for name in reversed(_RESOURCE_COUNTERS):
        demand = {slot: demand_of(gpu, slot)[name] for slot in gpu.slots}
        if most_used(demand) > full.totals[name] and demand not in seen:
            seen.append(demand)
            kept.append(name)
    return CounterSet(full.name, {name: full.totals[name] for name in kept})
