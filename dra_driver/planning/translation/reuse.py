"""A claim is held for the pod's life. So an init container uses the GPUs of containers that do not run beside it."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from fractions import Fraction

from dra_driver.model.api.gpu_request import Amount, GpuRequest, Range
from dra_driver.planning.translation.fleet import Fleet
from dra_driver.planning.translation.reader import ContainerRequest, PodContainer

_ALL = Amount(Fraction(100), "%")


@dataclass
class PodRequest:
    """What one claim of the pod is for."""

    wanted: GpuRequest
    path: str
    counts: dict[PodContainer, int]
    """How many of its devices each container uses."""

    @classmethod
    def of(cls, request: ContainerRequest) -> "PodRequest":
        return cls(request.wanted, request.path, dict.fromkeys(request.containers, request.wanted.count))


def with_reuse(requests: Sequence[ContainerRequest], fleet: Fleet) -> list[PodRequest]:
    """A claim grows to the larger of two requests, unless that would book more than two claims."""
    passing = [request for request in requests if all(each.runs_alone for each in request.containers)]
    claims = [PodRequest.of(request) for request in requests if request not in passing]
    sizes = {kind.usable_mib for kind in fleet.seen or fleet.assumed if kind.usable_mib} if passing else set()
    are_exclusive = all(kind.exclusive for kind in fleet.seen)
    for request in sorted(passing, key=lambda each: -_booked(each.wanted, max(sizes, default=1))):
        idle = [it for it in claims if not any(each.is_sidecar or each in request.containers for each in it.counts)]
        if not ((are_exclusive and _add_up(request, idle)) or _grow(request, idle, sizes or {1})):
            claims.append(PodRequest.of(request))
    return claims


def _add_up(request: ContainerRequest, idle: Sequence[PodRequest]) -> bool:
    """Whole GPUs or partitions of several claims are different ones, so one container can use them all."""
    wanted = request.wanted
    alike = [each for each in idle if replace(each.wanted, count=wanted.count) == wanted]
    if not alike or wanted.is_share or wanted.strategy or wanted.choice.one_numa_node:
        return False
    lacking = wanted.count - sum(each.wanted.count for each in alike)
    alike[0].wanted = replace(wanted, count=alike[0].wanted.count + max(lacking, 0))
    needed = wanted.count
    for each in alike:
        if count := min(needed, each.wanted.count):
            each.counts |= dict.fromkeys(request.containers, count)
            needed -= count
    return True


def _grow(request: ContainerRequest, idle: Sequence[PodRequest], sizes: Set[int]) -> bool:
    """The claim that must grow least."""
    grown = []
    for claim in idle:
        if larger := _covering(claim.wanted, request.wanted, sizes):
            growth = {size: _booked(larger, size) - _booked(claim.wanted, size) for size in sizes}
            if all(more <= _booked(request.wanted, size) for size, more in growth.items()):
                grown.append((max(growth.values()), claim, larger))
    if grown:
        _, claim, larger = min(grown, key=lambda each: each[0])
        claim.wanted = larger
        claim.counts |= dict.fromkeys(request.containers, request.wanted.count)
    return bool(grown)


def _covering(base: GpuRequest, other: GpuRequest, sizes: Set[int]) -> GpuRequest | None:
    """One that gives each what it asks for, on GPUs of any of those sizes."""
    if (base.choice, base.strategy, base.partition) != (other.choice, other.strategy, other.partition):
        return None
    base = replace(base, count=max(base.count, other.count))
    if base.profile != other.profile:
        profile = _larger_profile(base.profile or "", other.profile or "") if base.partition else None
        return replace(base, profile=profile) if profile else None
    if not (base.partition or base.profile or (base.is_share and other.is_share)):
        least = (it for it in (base.memory, other.memory) if it and it.request.unit == "Mi")
        memory = max(least, key=lambda each: each.request.value, default=None)
        return replace(base, exclusive=True, memory=memory, compute=None)
    memory = base.memory and other.memory and _larger_range(base.memory, other.memory, sizes)
    # With no compute of its own a share has no cap, and must not get its init container's.
    compute = base.compute or (other.compute and Range(other.compute.request, _ALL))
    if compute and other.compute:
        compute = _larger_range(compute, other.compute, set())
    if (base.memory and other.memory and not memory) or (other.compute and not compute):
        return None
    return replace(base, memory=memory, compute=compute)


def _larger_range(one: Range, other: Range, sizes: Set[int]) -> Range | None:
    request = _larger(one.request, other.request, sizes)
    limit = _larger(one.limit, other.limit, sizes)
    return Range(request, limit) if request and limit else None


def _larger(one: Amount, other: Amount, sizes: Set[int]) -> Amount | None:
    """None if that depends on the GPU."""
    if one.unit == other.unit:
        return one if one.value >= other.value else other
    is_larger = {_mib(one, size) >= _mib(other, size) for size in sizes}
    return None if len(is_larger) != 1 else one if is_larger.pop() else other


def _larger_profile(one: str, other: str) -> str | None:
    """The one with no fewer slices and no less memory."""
    shapes = [re.fullmatch(r"([0-9]+)g\.([0-9]+)gb", each) for each in (one, other)]
    if not (shapes[0] and shapes[1]):
        return None
    differences = [int(shapes[0][part]) - int(shapes[1][part]) for part in (1, 2)]
    return one if min(differences) >= 0 else other if max(differences) <= 0 else None


def _mib(amount: Amount, size: int) -> Fraction:
    return amount.value if amount.unit == "Mi" else amount.value * size / 100


def _booked(wanted: GpuRequest, size: int) -> Fraction:
    """In MiB, on GPUs of that size."""
    whole = wanted.profile_mib or size
    return wanted.count * _mib(wanted.memory.limit if wanted.memory and not wanted.exclusive else _ALL, whole)
