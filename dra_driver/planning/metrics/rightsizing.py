"""Requests and limits from a history of use, and a profile with those in place of its own."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from fractions import Fraction
from itertools import accumulate, zip_longest
from math import ceil

from dra_driver.model.api.device import Amounts
from dra_driver.model.api.gpu_request import Amount
from dra_driver.model.api.history import DAY, EDGES, WorkloadHistory
from dra_driver.model.api.profile import AMOUNTS, ProfileAmounts, ProfileResources, ProfileSpec
from dra_driver.model.api.rightsizing import LIMIT_PERCENTILE, Recipe
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import MIB, format_bytes

_MEMORY_STEP_MIB = 128
_LEAST_MIB = 512  # a CUDA context alone takes most of this
_TOLERANCE = Fraction(5, 100)


def use_of(record: WorkloadHistory, recipe: Recipe, now: float) -> Amounts:
    """The peak of memory, and the percentile of compute. None where there is too little history."""
    days = record.within(recipe.period, now).values()
    knows_memory = sum(day.memory_seconds for day in days) >= recipe.least_history
    knows_compute = sum(day.compute_seconds for day in days) >= recipe.least_history
    percent = _sum(day.percent for day in days)
    tflops = _sum(day.tflops for day in days)
    top = _percentile(percent, recipe) if knows_compute else None
    return Amounts(
        memory_mib=max(day.peak_mib for day in days) if knows_memory else None,
        compute_percent=top and min(top, 100),
        tflops=_percentile(tflops, recipe) if knows_compute and sum(tflops) == sum(percent) else None,
    )


def _sum(histograms: Iterable[Sequence[int]]) -> list[int]:
    return list(map(sum, zip_longest(*histograms, fillvalue=0)))


def _percentile(buckets: Sequence[int], recipe: Recipe) -> int | None:
    idle = sum(buckets[: recipe.while_busy])
    needed = idle + (sum(buckets) - idle) * recipe.percentile / 100
    return next((edge for edge, below in zip(EDGES, accumulate(buckets), strict=False) if below >= needed), None)


def advice_for(record: WorkloadHistory, recipe: Recipe, now: float) -> Amounts:
    """Never nothing, and never more than the GPU."""
    used = use_of(record, recipe, now)
    gpu = record.booking.gpu

    def padded(amount: float | None, step: int, least: int, most: float | None) -> int | None:
        if amount is None:
            return None
        wanted = max(least, step * ceil(Fraction(amount) * (1 + recipe.buffer) / step))
        return min(wanted, int(most)) if most and most >= 1 else wanted

    return Amounts(
        memory_mib=padded(used.memory_mib, _MEMORY_STEP_MIB, _LEAST_MIB, gpu.memory_mib),
        compute_percent=padded(used.compute_percent, 1, 1, 100),
        tflops=padded(used.tflops, 1, 1, gpu.tflops),
    )


def for_limits(requests: Recipe) -> Recipe:
    """Or a service that is rarely called would be throttled whenever it is."""
    return replace(requests, percentile=max(requests.percentile, LIMIT_PERCENTILE), while_busy=True)


def _advised(spec: ProfileSpec, record: WorkloadHistory, now: float) -> ProfileResources:
    config = spec.auto_scaling_config
    up = config.auto_set_requests
    top = config.auto_set_limits
    requests = Recipe(up.percentile_for_auto_requests, up.extra_buffer_ratio, up.evaluation_period, config.min_history)
    limits = replace(for_limits(requests), buffer=top.extra_buffer_ratio, period=top.evaluation_period)
    buffer = limits.buffer if top.extra_t_flops_buffer_ratio is None else top.extra_t_flops_buffer_ratio

    def amounts(of_memory: Recipe, of_compute: Recipe) -> ProfileAmounts:
        mib = advice_for(record, of_memory, now).memory_mib
        compute = advice_for(record, of_compute, now)
        return ProfileAmounts.model_construct(
            vram=Amount(Fraction(mib), "Mi") if mib else None,
            tflops=Amount(Fraction(compute.tflops), "TFLOPS") if compute.tflops else None,
            compute=Amount(Fraction(compute.compute_percent), "%") if compute.compute_percent else None,
        )

    return ProfileResources.model_construct(
        requests=amounts(requests, requests), limits=amounts(limits, replace(limits, buffer=buffer))
    )


def resized(spec: ProfileSpec, advised: ProfileResources) -> ProfileSpec:
    """Only amounts that the profile has and lets be set, within its bounds. An end that is not set stays."""
    config = spec.auto_scaling_config
    requests = dict[str, Amount]()
    limits = dict[str, Amount]()
    for name, written in spec.resources.ranges().items():
        least = getattr(config.bounds.min, name)
        most = getattr(config.bounds.max, name) or written.limit
        new_request = config.auto_set_requests.sets(name) and getattr(advised.requests, name)
        new_limit = config.auto_set_limits.sets(name) and getattr(advised.limits, name)
        if new_request or new_limit:
            request = _between(new_request, least, most) if new_request else written.request
            limit = _between(_between(new_limit, least, most), request, None) if new_limit else written.limit
            requests[name] = _between(request, None, limit)
            limits[name] = limit
    old = spec.resources
    new = {"requests": old.requests.model_copy(update=requests), "limits": old.limits.model_copy(update=limits)}
    return spec.model_copy(update={"resources": old.model_copy(update=new)})


def _between(amount: Amount, least: Amount | None, most: Amount | None) -> Amount:
    value = max(amount.value, least.value) if least else amount.value
    return replace(amount, value=min(value, most.value) if most else value)


def basis_of(spec: ProfileSpec) -> str:
    return ", ".join(f"{name} {it.request} to {it.limit}" for name, it in spec.resources.ranges().items())


def profile_status(spec: ProfileSpec, stored: Object, record: WorkloadHistory | None, now: float) -> Object:
    """Whoever changes `resources` means another workload, so history then starts afresh, with the next day."""
    if not (spec.auto_scaling_config.auto_set_requests.enable or spec.auto_scaling_config.auto_set_limits.enable):
        return {}
    basis = basis_of(spec)
    first_day = stored.get("historyFrom")
    if stored.get("basis", basis) != basis:
        first_day = datetime.fromtimestamp(now + DAY, UTC).date().isoformat()
    if record and first_day:
        first = (date.fromisoformat(first_day) - date(1970, 1, 1)).days
        record = replace(record, days={n: day for n, day in record.days.items() if n >= first})
    return {"basis": basis} | ({"historyFrom": first_day} if first_day else {}) | _recommendation(spec, record, now)


def _recommendation(spec: ProfileSpec, record: WorkloadHistory | None, now: float) -> Object:
    config = spec.auto_scaling_config
    switches = {"requests": config.auto_set_requests, "limits": config.auto_set_limits}
    wanted = [(end, name) for end in switches for name in spec.resources.ranges() if switches[end].sets(name)]
    advised = _advised(spec, record, now) if record else ProfileResources()
    resources = resized(spec, advised).resources
    recommended = dict[str, dict[str, str]]()
    lacking = dict[str, None]()
    for end, name in wanted:
        if getattr(getattr(advised, end), name):
            recommended.setdefault(end, {})[name] = _spelled(getattr(getattr(resources, end), name))
        else:
            lacking[name] = None
    message = f"too little history of {' and '.join(lacking)}, so pods get what the spec says" if lacking else None
    return {key: value for key, value in {"recommended": recommended, "message": message}.items() if value}


def _spelled(amount: Amount) -> str:
    return format_bytes(int(amount.value) * MIB) if amount.unit == "Mi" else f"{float(amount.value):.10g}"


def is_near(one: ProfileResources, other: ProfileResources) -> bool:
    """Too near to be worth a write. Replicas of the controller never see quite the same."""
    ends = ((one.requests, other.requests), (one.limits, other.limits))
    pairs = [(getattr(ours, name), getattr(theirs, name)) for ours, theirs in ends for name in AMOUNTS]
    return all(a == b or (a and b and abs(a.value - b.value) <= _TOLERANCE * a.value) for a, b in pairs)
