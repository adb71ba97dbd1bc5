"""The memory and compute that a GpuRequest needs on one kind of GPU."""

import math
from dataclasses import dataclass, field
from fractions import Fraction

from dra_driver.model.api.gpu_request import MOST_GPUS, Amount, GpuRequest, Range
from dra_driver.planning.translation.fleet import GpuKind

_USABLE_IN_PARTITIONS = Fraction(94, 100)  # so that 50% is a partition of half of the GPU


@dataclass(frozen=True)
class ShareSize:
    """Of one device. 0 stands for what a claim leaves unsaid."""

    memory_mib: int = 0
    """What a share books, and of any other device the least that it must have."""
    compute: int = 0
    memory_limit_mib: int = 0
    compute_limit: int = 0
    slots: int = 0
    booked_mib: int = field(default=0, compare=False)
    raised: bool = field(default=False, compare=False)
    """It books more than was requested, since its pool lets it burst no further."""


class UnfitError(Exception):
    """The kind is too small, or too little is known of it."""


def _mib(amount: Amount, whole_mib: int | None) -> int:
    """Rounded down, so that two halves fit."""
    if amount.unit == "Mi":
        return int(amount.value)
    if not whole_mib:
        raise UnfitError
    return max(1, math.floor(amount.value * whole_mib / 100))


def _percent(amount: Amount, kind: GpuKind) -> int:
    """Rounded up, so that nobody gets less than they asked for."""
    if amount.unit == "%":
        return math.ceil(amount.value)
    if not kind.tflops:
        raise UnfitError
    return math.ceil(amount.value * 100 / Fraction(str(kind.tflops)))


def _memory(amounts: Range | None, whole_mib: int | None) -> tuple[int, int]:
    if not amounts:
        return 0, 0
    request = _mib(amounts.request, whole_mib)
    limit = _mib(amounts.limit, whole_mib)
    most = whole_mib or max(request, limit)
    if request > most:
        raise UnfitError
    return request, max(request, min(limit, most))


def _compute(amounts: Range | None, kind: GpuKind) -> tuple[int, int]:
    request, limit = (_percent(amounts.request, kind), _percent(amounts.limit, kind)) if amounts else (0, 0)
    if request > 100:
        raise UnfitError
    return request, max(request, min(limit, 100))


def _least_booking(request: int, limit: int, burst: int | None) -> int:
    return max(request, -(-limit * 100 // burst)) if request and burst else request


def share_size(wanted: GpuRequest, kind: GpuKind, *, in_slots: bool) -> ShareSize:
    """Raises UnfitError."""
    memory, memory_limit = _memory(wanted.memory, kind.shareable_mib(wanted.profile))
    compute, compute_limit = _compute(wanted.compute, kind)
    requested = memory, compute
    memory = _least_booking(memory, memory_limit, kind.burst.memory)
    compute = _least_booking(compute, compute_limit, kind.burst.compute)
    raised = (memory, compute) != requested
    if not in_slots:
        limits = memory_limit * (memory_limit > memory), compute_limit * (compute_limit > compute)
        return ShareSize(memory, compute, *limits, booked_mib=memory or kind.memory_mib or 0, raised=raised)
    slots = kind.slots
    if not slots or (memory and not slots.memory_mib):
        raise UnfitError
    # Half of its slots are half of the GPU, and all are the whole, whatever was lost in rounding them.
    lost = int(wanted.memory is not None and wanted.memory.request.unit == "%")
    for_memory = -(-memory // (slots.memory_mib + lost)) if memory else slots.count
    count = min(slots.count, max(for_memory, -(-compute // max(1, slots.compute))))
    if count > MOST_GPUS:
        raise UnfitError
    # The limits of a claim's slots add up.
    memory_limit = memory_limit // count
    compute_limit = compute_limit // count
    limits = memory_limit * (memory_limit > slots.memory_mib), compute_limit * (compute_limit > slots.compute)
    least = min(-(-memory // count), slots.memory_mib)
    return ShareSize(least, 0, *limits, slots=count, booked_mib=count * slots.memory_mib, raised=raised)


def whole_size(wanted: GpuRequest, kind: GpuKind) -> ShareSize:
    """Raises UnfitError."""
    _compute(wanted.compute, kind)
    least = _memory(wanted.memory, kind.memory_mib)[0] if wanted.memory and wanted.memory.request.unit == "Mi" else 0
    return ShareSize(least, booked_mib=kind.memory_mib or least)


def partition_size(wanted: GpuRequest, kind: GpuKind) -> ShareSize:
    """Raises UnfitError."""
    if wanted.profile:
        if kind.profiles and wanted.profile not in kind.profiles:
            raise UnfitError
        return ShareSize(booked_mib=wanted.profile_mib or 0)
    amounts = wanted.memory.limit if wanted.memory else Amount(Fraction(100), "%")
    asked = _mib(amounts, kind.memory_mib)
    least = asked if amounts.unit == "Mi" else math.floor(asked * _USABLE_IN_PARTITIONS)
    fitting = [mib for mib in kind.partitions_mib if mib >= least]
    if (any(kind.partitions_mib) and not fitting) or least > (kind.memory_mib or least):
        raise UnfitError
    return ShareSize(least, booked_mib=min(fitting, default=kind.memory_mib or 0))
