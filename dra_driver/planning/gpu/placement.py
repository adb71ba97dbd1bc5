"""The geometry of MIG partitions: what fits together, and which place to take first."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import combinations

from dra_driver.model.api.pool import Placement
from dra_driver.model.hardware.gpu import Gpu, Profile, Slot


def fits_beside(gpu: Gpu, slot: Slot, others: Iterable[Slot]) -> bool:
    slots = [slot, *others]
    used = map(sum, zip(*(gpu.profile(each).resources for each in slots), strict=True))
    within_totals = all(amount <= total for amount, total in zip(used, gpu.mig_totals, strict=True))
    return within_totals and not any(slot.overlaps(other) for other in slots[1:])


def _profile_rank(profile: Profile) -> tuple[int, int, bool, int]:
    """Small before large and plain before special, so that a loose selector takes the least."""
    return profile.slots[0].size, profile.compute_slices, not profile.name.endswith("gb"), profile.resources.ofa_engines


@lru_cache(maxsize=64)
def placement_order(gpu: Gpu, placement: Placement) -> tuple[Slot, ...]:
    """The scheduler takes the first slot that fits. For Compact, those that block the fewest large ones come first."""
    profiles = sorted(gpu.profiles, key=_profile_rank)

    def rank(slot: Slot) -> list[int]:
        if placement == "Compact":
            return [*(sum(slot.overlaps(other) for other in each.slots) for each in reversed(profiles)), slot.start]
        # FirstFit keeps NVML's own order.
        return [{"FirstFit": 0, "LeftToRight": slot.start, "RightToLeft": -slot.start}[placement]]

    return tuple(slot for profile in profiles for slot in sorted(profile.slots, key=rank))


def with_variants_later(gpu: Gpu, slots: Sequence[Slot]) -> tuple[Slot, ...]:
    """`slots` are in `placement_order`. The scheduler tries each in turn, and few claims ask for a variant such as +me.

    A selector on capacities still gets the smallest: a variant passes only profiles that lack its further engines.
    """
    profiles = list(dict.fromkeys(map(gpu.profile, slots)))
    by_name = {each.name: each for each in profiles}

    def rank(profile: Profile) -> tuple[int, bool]:
        place = profiles.index(profile)
        plain = by_name.get(profile.name.partition("gb")[0] + "gb", profile)
        if plain is profile:
            return place, True
        further = [kind for kind, usual in enumerate(plain.resources) if profile.resources[kind] > usual]
        rivals = (it for it in profiles[place + 1 :] if any(it.resources[n] > plain.resources[n] for n in further))
        return min(map(profiles.index, rivals), default=len(profiles)), False

    ranks = {each.id: rank(each) for each in profiles}
    return tuple(sorted(slots, key=lambda slot: ranks[slot.profile_id]))


def fixed_layout(gpu: Gpu, counts: Mapping[str, int], placement: Placement) -> tuple[Slot, ...]:
    """Places for that many partitions of each profile on the empty GPU. Empty unless all of them fit."""
    return _fixed_layout(gpu, frozenset((name, count) for name, count in counts.items() if count), placement)


@lru_cache(maxsize=64)
def _fixed_layout(gpu: Gpu, counts: frozenset[tuple[str, int]], placement: Placement) -> tuple[Slot, ...]:
    order = placement_order(gpu, placement)
    choices = [([slot for slot in order if gpu.profile(slot).name == name], count) for name, count in sorted(counts)]
    choices.sort(key=lambda choice: len(choice[0]))
    return tuple(sorted(_place(gpu, choices, ()) or (), key=order.index))


def _place(gpu: Gpu, choices: Sequence[tuple[list[Slot], int]], placed: tuple[Slot, ...]) -> tuple[Slot, ...] | None:
    if not choices:
        return placed
    for more in combinations(*choices[0]):
        fits = all(fits_beside(gpu, slot, placed + more[:index]) for index, slot in enumerate(more))
        found = _place(gpu, choices[1:], placed + more) if fits else None
        if found:
            return found
    return None


def deciding_units(slots: Iterable[Slot]) -> list[int]:
    """The fewest memory slices such that any two of `slots` that overlap share one of them."""
    candidates = list(slots)
    users = {start: {slot for slot in candidates if start in slot.units} for start in {s.start for s in candidates}}
    return sorted(unit for unit, these in users.items() if not any(these < those for those in users.values()))


def most_used(demand: Mapping[Slot, int]) -> int:
    """The largest total that slots which do not overlap can demand."""
    best_before = [0]
    for end in range(1, max(slot.units.stop for slot in demand) + 1):
        ending_here = (best_before[slot.start] + amount for slot, amount in demand.items() if slot.units.stop == end)
        best_before.append(max([best_before[-1], *ending_here]))
    return best_before[-1]
