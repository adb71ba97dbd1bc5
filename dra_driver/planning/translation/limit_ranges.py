"""LimitRanges on GPU resources. The API server applies their defaults before the webhook, and their bounds after it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from math import ceil
from typing import NamedTuple

from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.common.errors import quote, refuse
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import stored_quantity
from dra_driver.model.kube.request import requests_of
from dra_driver.planning.translation.claims import TranslatedClaim
from dra_driver.planning.translation.reader import GPU, PodContainer, PodReader
from dra_driver.planning.translation.reuse import PodRequest

_PARTS = ("max", "min", "default", "defaultRequest", "maxLimitRequestRatio")


class Bound(NamedTuple):
    """What one entry of a LimitRange says of one resource."""

    limit_range: str
    type: str
    """Container or Pod."""
    resource: str
    most: Fraction | None
    default: Fraction | None
    refusing_zero: str | None
    """The field that refuses a pod without the resource."""


def bounds_of(limit_range: Object, is_of_gpus: Callable[[str], bool]) -> tuple[Bound, ...]:
    bounds = []
    for entry in limit_range.get("spec", {}).get("limits") or ():
        amounts = {part: {k: stored_quantity(v) for k, v in (entry.get(part) or {}).items()} for part in _PARTS}
        for resource in sorted(filter(is_of_gpus, {name for each in amounts.values() for name in each})):
            refusing = next((part for part in ("min", "maxLimitRequestRatio") if amounts[part].get(resource)), None)
            most = amounts["max"].get(resource)
            default = amounts["default"].get(resource)
            bounds.append(Bound(limit_range["metadata"]["name"], entry["type"], resource, most, default, refusing))
    return tuple(bounds)


def added_in_admission(pod: Object, is_of_gpus: Callable[[str], bool]) -> dict[str, Object]:
    """By container, the limits on GPUs that its author did not write. The API server notes those that the author did.

    The annotation kubernetes.io/limit-ranger would not do, since each LimitRange overwrites that of the last.
    """
    managers = (pod.get("metadata") or {}).get("managedFields") or ()
    specs = [(each.get("fieldsV1") or {}).get("f:spec", {}) for each in managers]
    added = {}
    for key in ("containers", "initContainers") if specs else ():
        for container in pod["spec"].get(key) or ():
            entries = (spec.get(f"f:{key}", {}).get(f'k:{{"name":"{container.get("name")}"}}', {}) for spec in specs)
            written = {name for each in entries for part in each.get("f:resources", {}).values() for name in part}
            limits = (container.get("resources") or {}).get("limits") or {}
            unwritten = {name: it for name, it in limits.items() if is_of_gpus(name) and f"f:{name}" not in written}
            added[container.get("name")] = unwritten
    return added


def defaults_among(added: Object, bounds: Sequence[Bound]) -> set[str]:
    """The others are some webhook's."""
    defaults = {(each.resource, each.default) for each in bounds}
    return {name for name, amount in added.items() if (name, stored_quantity(amount)) in defaults}


def check_bounds(
    bounds: Sequence[Bound],
    pod: PodReader,
    claims: Sequence[tuple[PodRequest, TranslatedClaim]],
    settings: TranslationSettings,
) -> None:
    """Raises InvalidError. The API server sees only the zero that is left, so the webhook applies the maximum."""
    for bound in bounds:
        amounts = {each: _amount(bound.resource, each, claims, settings) for each in pod.containers}
        is_kept = all(bound.resource in each.written.keys() - pod.taken_resources[each] for each in pod.containers)
        name = f"LimitRange {quote(bound.limit_range)}"
        if bound.refusing_zero and not is_kept:
            refuse(
                "",
                f"{name} has a {bound.refusing_zero} for {bound.resource}, which the API server would apply to the "
                "translated pod, where that resource is 0; have an administrator remove that entry. A max can stay",
            )
        totals = {f"container {each.name}": amount for each, amount in amounts.items()}
        for what, amount in ({"the pod": _of_pod(amounts, claims)} if bound.type == "Pod" else totals).items():
            if bound.most is not None and amount > bound.most:
                allowed = f"allows a {bound.type} at most {float(bound.most):.10g} of {bound.resource}"
                refuse("", f"{name} {allowed}, and {what} would get {float(amount):.10g}; ask for less")


def _amount(
    resource: str,
    container: PodContainer,
    claims: Sequence[tuple[PodRequest, TranslatedClaim]],
    settings: TranslationSettings,
) -> Fraction:
    """What the container wrote, or else what it would have written to get the same."""
    if written := stored_quantity(str(container.written.get(resource, 0))):
        return written
    amounts = Counter[str]()
    for request, claim in (each for each in claims if container in each[0].counts):
        amounts.update(dict(_as_resources(request, claim, request.counts[container], settings)))
    return Fraction(amounts[settings.resource_names.get(resource, resource)])


def _as_resources(
    request: PodRequest, claim: TranslatedClaim, count: int, settings: TranslationSettings
) -> Iterator[tuple[str, int]]:
    wanted = request.wanted
    if wanted.partition or wanted.profile:
        yield f"nvidia.com/mig-{wanted.profile}", count
        return
    units = settings.memory_units
    mib = claim.booked_mib // wanted.count
    yield from ((name, count) for name in (GPU, "volcano.sh/vgpu-number", "volcano.sh/gpu-number"))
    yield f"{GPU}mem", -(-mib // units.hami)
    yield from ((f"volcano.sh/{name}-memory", -(-mib // units.volcano)) for name in ("gpu", "vgpu"))
    yield "aliyun.com/gpu-mem", -(-mib * count // units.arena)
    if wanted.memory and wanted.memory.request.unit == "%":
        percentages = (f"{GPU}mem-percentage", "volcano.sh/vgpu-memory-percentage")
        yield from ((name, ceil(wanted.memory.request.value)) for name in percentages)
    if wanted.compute:
        ways = (way for each in requests_of(claim.spec) for way in each.alternatives)
        booked = max(dict(way.capacity).get("compute", 0) for way in ways)
        percent = ceil(wanted.compute.request.value) if wanted.compute.request.unit == "%" else booked
        yield from (
            (name, percent) for name in (f"{GPU}cores", "volcano.sh/vgpu-cores", "aliyun.com/gpu-core.percentage")
        )


def _of_pod(amounts: dict[PodContainer, Fraction], claims: Sequence[tuple[PodRequest, TranslatedClaim]]) -> Fraction:
    """The most at any one time. Containers that use one claim together count once."""
    followers = {each for request, _ in claims for each in [it for it in request.counts if not it.runs_alone][1:]}
    own = {each: amount for each, amount in amounts.items() if each not in followers}
    sidecars = sum(amount for each, amount in own.items() if each.is_sidecar)
    apps = sum(amount for each, amount in own.items() if each.is_app)
    return Fraction(sidecars + max([apps, *(amount for each, amount in own.items() if each.runs_alone)]))
