"""How a cluster can serve a GpuRequest: a mode, and a size for each group of GPUs, which become subrequests."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from dra_driver.model.api.device import MODE_NOUNS
from dra_driver.model.api.gpu_request import GpuRequest
from dra_driver.model.common.errors import quote, suggest
from dra_driver.model.kube.cluster import CONSUMABLE_CAPACITY
from dra_driver.planning.translation.fleet import Fleet, GpuKind, why_not_rounded_up
from dra_driver.planning.translation.sizing import ShareSize, UnfitError, partition_size, share_size, whole_size

_ANY_GPU = GpuKind("")


@dataclass(frozen=True)
class Alternative:
    size: ShareSize
    kinds: tuple[GpuKind, ...]
    """Empty if it holds for any GPU."""


@dataclass(frozen=True)
class Alternatives:
    mode: str
    options: tuple[Alternative, ...]
    booked_mib: int
    """Of each device, at most. A GPU of unknown size counts as the largest that is known."""
    is_capped: bool
    """Whether no device may be larger than that, as a partition that is chosen by its size could be."""
    may_coincide: bool
    """Whether the scheduler could choose one GPU twice."""
    warnings: tuple[str, ...]


def alternatives_for(wanted: GpuRequest, fleet: Fleet, *, round_up: bool) -> Alternatives:
    """Raises ValueError if nothing can meet it."""
    mode = "MIG" if wanted.partition else "Share" if wanted.is_share else "Whole"
    warnings = list(_unused(wanted, mode, fleet))
    in_slots = mode == "Share" and not fleet.has_capacity
    allowed = _allowed(wanted, fleet.seen) or _allowed(wanted, fleet.assumed)
    if in_slots and not any(kind.slots for kind in allowed):
        mode = "Whole"
        in_slots = False
        warnings.append(_rounded_up(wanted, allowed, is_allowed=round_up))
    if in_slots and wanted.count > 1:
        raise ValueError(
            f"asks for shares of {wanted.count} different GPUs, which a cluster without {CONSUMABLE_CAPACITY} cannot "
            "promise; turn that gate on, or ask for whole GPUs"
        )
    sizers: dict[str, Callable[[GpuRequest, GpuKind], ShareSize]] = {"MIG": partition_size, "Whole": whole_size}
    size_on = partial(sizers.get(mode, partial(share_size, in_slots=in_slots)), wanted)
    is_relative = in_slots or _depends_on_the_model(wanted, mode)
    sizes = _sizes(wanted, mode, fleet.seen, size_on)
    if fleet.seen and all(kind.is_withdrawn for kind in sizes):
        warnings.append(f"no GPU in the cluster now offers {MODE_NOUNS[mode]} like this, so the pod will wait")
    if not sizes:
        sizes = _sizes(wanted, mode, fleet.assumed, size_on) or ({} if is_relative else {_ANY_GPU: size_on(_ANY_GPU)})
    if not sizes:
        raise ValueError(
            "no known GPU that it allows is large enough; ask for less, or add the model with its memory and TFLOPS "
            "to translate.models"
        )
    if any(size.raised for size in sizes.values()):
        warnings.append("books more than its request, so as to reach its limit; a GPUPool's share.burst allows less")
    groups = _grouped(sizes, is_relative)
    options = groups[: fleet.most_sizes]
    warnings += _of_models(options, groups[fleet.most_sizes :]) if fleet.is_binding else ()
    kept = [kind for option in options for kind in option.kinds] or list(sizes)
    warnings += _weakened(wanted, mode, kept, fleet)
    largest = max(kind.memory_mib or 0 for kind in (*fleet.seen, *fleet.assumed))
    return Alternatives(
        mode=mode,
        options=tuple(options),
        booked_mib=max(sizes[kind].booked_mib or largest for kind in kept),
        is_capped=mode == "MIG" and not wanted.profile and all(any(kind.partitions_mib) for kind in kept),
        may_coincide=mode == "Share" or not all(kind.exclusive for kind in kept),
        warnings=tuple(warnings),
    )


def _allowed(wanted: GpuRequest, kinds: Sequence[GpuKind]) -> list[GpuKind]:
    return [kind for kind in kinds if wanted.choice.allows(kind.model, kind.pool)]


def _of_models(options: Sequence[Alternative], left_out: Sequence[Alternative]) -> Iterator[str]:
    if any(kind.pool is None for kind in options[0].kinds):
        remedy = "for others, name the model, add it to translate.models, or convert with --cluster"
        yield f"is worked out for {_models(options)}, and runs only on those; {remedy}"
    elif left_out:
        yield f"will not run on {_models(left_out)}: its request has room for no more sizes than {len(options)}"


def _weakened(wanted: GpuRequest, mode: str, kinds: Sequence[GpuKind], fleet: Fleet) -> Iterator[str]:
    is_held = all((kind.pool or wanted.choice.pool) in fleet.holding_compute for kind in kinds)
    if wanted.compute and wanted.compute_is_enforced and mode == "Share" and not is_held:
        yield "it may use more than its compute; to cap it, use a GPUPool with compute in share.enforce, or with MPS"


def _rounded_up(wanted: GpuRequest, kinds: Sequence[GpuKind], *, is_allowed: bool) -> str:
    """The warning. Raises ValueError unless that is allowed, or the share would book all of the memory anyway."""
    if wanted.memory and not is_allowed:
        request = wanted.memory.request
        size = (kinds[0].usable_mib or 0) if kinds else 0
        raise ValueError(why_not_rounded_up(int(request.value * (size / 100 if request.unit == "%" else 1)), kinds))
    return f"gets whole GPUs, since {CONSUMABLE_CAPACITY} is off and no GPUPool cuts them into share.slots"


def _depends_on_the_model(wanted: GpuRequest, mode: str) -> bool:
    if mode == "MIG":
        return not (wanted.profile or (wanted.memory and wanted.memory.limit.unit == "Mi"))
    if mode == "Whole":  # all of any GPU covers any part of it
        return bool(wanted.compute and wanted.compute.request.unit == "TFLOPS")
    ranges = ((wanted.memory, "Mi"), (wanted.compute, "%"))
    return any(each and {each.request.unit, each.limit.unit} != {unit} for each, unit in ranges)


def _unused(wanted: GpuRequest, mode: str, fleet: Fleet) -> Iterator[str]:
    if wanted.qos and mode != "Share":
        yield f"its QoS is ignored: it gets {MODE_NOUNS[mode]}, which it shares with nobody"
    if wanted.compute and mode == "MIG":
        yield "its compute is ignored: a partition is chosen by its memory"
    if mode == "Share" and not wanted.memory:
        yield "names no memory, so it books all of a GPU's"
    pool = wanted.choice.pool
    if pool and fleet.seen and pool not in fleet.pools:
        yield f"there is no GPUPool {quote(pool)}; {suggest(pool, sorted(fleet.pools)) if fleet.pools else 'create it'}"


def _models(options: Sequence[Alternative]) -> str:
    return ", ".join(sorted({kind.model.removeprefix("NVIDIA ") for option in options for kind in option.kinds}))


def _sizes(
    wanted: GpuRequest, mode: str, kinds: Sequence[GpuKind], size_on: Callable[[GpuKind], ShareSize]
) -> dict[GpuKind, ShareSize]:
    sizes = {}
    for kind in _allowed(wanted, kinds):
        if mode in kind.offers:
            with suppress(UnfitError):
                sizes[kind] = size_on(kind)
    return sizes


def _grouped(sizes: dict[GpuKind, ShareSize], is_relative: bool) -> list[Alternative]:
    """One that holds everywhere names no GPU, and so also suits those that the cluster gets later."""
    groups: dict[ShareSize, list[GpuKind]] = {}
    for kind, size in sizes.items():
        groups.setdefault(size, []).append(kind)
    if not is_relative and (len(groups) == 1 or all(kind.pool is None for kind in sizes)):
        return [Alternative(max(groups, key=lambda size: (size.memory_mib, size.memory_limit_mib)), ())]
    return [Alternative(size, tuple(kinds)) for size, kinds in groups.items()]
