"""The ResourceClaim spec that serves a GpuRequest."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from dra_driver.model.api.gpu_request import GpuRequest
from dra_driver.model.common import names
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import MIB, format_bytes
from dra_driver.planning.scheduling.quota import Quotas
from dra_driver.planning.translation.alternatives import Alternative, Alternatives, alternatives_for
from dra_driver.planning.translation.cel import LONGEST_EXPRESSION, Selectors, among, text
from dra_driver.planning.translation.fleet import Fleet

_CLASSES = {"Whole": names.GPU_CLASS, "Share": names.SHARE_CLASS, "MIG": names.MIG_CLASS}
_NUMA_NODE = "resource.kubernetes.io/numaNode"


@dataclass(frozen=True)
class TranslatedClaim:
    spec: Object
    booked_mib: int
    """In all, on whichever GPUs it books the most."""
    warnings: tuple[str, ...]


def digest(spec: Object) -> str:
    """A template cannot change, so its name follows from its content."""
    return hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()[:20]


def request_name(number: int) -> str:
    """In a claim that has a request for each device."""
    return f"gpu-{number}"


def claim_for(
    wanted: GpuRequest, fleet: Fleet, driver: str, *, round_up: bool, quotas: Quotas, by_device: bool = False
) -> TranslatedClaim:
    """Raises ValueError. `by_device` gives each device a request, so that a container can use only some."""
    if wanted.profile and wanted.is_share and not _shares_partitions(wanted, fleet):
        whole = replace(wanted, partition=True, memory=None)
        claim = claim_for(whole, fleet, driver, round_up=round_up, quotas=quotas, by_device=by_device)
        unshared = "gets all of a partition, since no GPU is known to share one; a GPUPool with MIG and Share would"
        return replace(claim, warnings=(unshared, *claim.warnings))
    found = alternatives_for(wanted, fleet, round_up=round_up)
    selectors = Selectors(driver)
    # The scheduler keeps apart only the devices of different requests.
    apart = wanted.count > 1 and found.may_coincide and found.mode != "MIG" and fleet.has_capacity
    requests = [*map(request_name, range(wanted.count))] if apart or by_device else ["gpu"]
    count = wanted.count // len(requests)
    subrequests = [_subrequest(wanted, found, option, selectors, count) for option in found.options]
    pool_class = wanted.choice.pool and names.pool_class_name(wanted.choice.pool, driver)
    if pool_class and quotas.needs_pool_class(pool_class, _CLASSES[found.mode]):
        subrequests = [_on_class(subrequest, pool_class, selectors.of_mode(found.mode)) for subrequest in subrequests]
    listed = [{"name": f"size-{number}", **subrequest} for number, subrequest in enumerate(subrequests)]
    content = {"exactly": subrequests[0]} if len(subrequests) == 1 else {"firstAvailable": listed}
    constraints = [
        apart and {"distinctAttribute": f"{driver}/uuid"},
        any(option.size.slots > 1 for option in found.options) and {"matchAttribute": f"{driver}/uuid"},
        wanted.choice.one_numa_node and wanted.count > 1 and {"matchAttribute": _NUMA_NODE},
    ]
    devices = {
        "requests": [{"name": name, **content} for name in requests],
        "constraints": list(filter(None, constraints)),
        "config": list(_configs(wanted, found, requests, driver)),
    }
    spec = {"devices": {key: value for key, value in devices.items() if value}}
    return TranslatedClaim(spec, found.booked_mib * wanted.count, found.warnings)


def _shares_partitions(wanted: GpuRequest, fleet: Fleet) -> bool:
    allowed = (kind for kind in fleet.seen if wanted.choice.allows(kind.model, kind.pool))
    return fleet.has_capacity and any(kind.shareable_mib(wanted.profile) for kind in allowed)


def _size(mib: int) -> str:
    return format_bytes(mib * MIB)


def _subrequest(
    wanted: GpuRequest, found: Alternatives, option: Alternative, selectors: Selectors, count: int
) -> Object:
    size = option.size
    subrequest = dict[str, Any](deviceClassName=_CLASSES[found.mode])
    count = size.slots or count
    if count > 1:
        subrequest["count"] = count
    expressions = list(_expressions(wanted, found, option, selectors))
    if any(len(each) > LONGEST_EXPRESSION for each in expressions):
        raise ValueError("lists more GPUs than a selector has room for; list fewer")
    if expressions:
        subrequest["selectors"] = [{"cel": {"expression": each}} for each in expressions]
    amounts = {"memory": size.memory_mib and _size(size.memory_mib), "compute": size.compute and str(size.compute)}
    if found.mode == "Share" and not size.slots and any(amounts.values()):
        subrequest["capacity"] = {"requests": {name: amount for name, amount in amounts.items() if amount}}
    return subrequest


def _on_class(subrequest: Object, pool_class: str, of_mode: str) -> Object:
    """A pool's class has its devices of every kind."""
    return subrequest | {
        "deviceClassName": pool_class,
        "selectors": [{"cel": {"expression": of_mode}}, *subrequest["selectors"]],
    }


def _expressions(wanted: GpuRequest, found: Alternatives, option: Alternative, selectors: Selectors) -> Iterator[str]:
    choice = wanted.choice
    attributes = selectors.attributes
    if wanted.profile and found.mode == "Share":
        # The class has whole GPUs too, which have no such attribute.
        yield f"{attributes}.?profile.orValue('') == {text(wanted.profile)}"
    elif wanted.profile:
        yield selectors.equals("profile", wanted.profile)
    elif found.mode == "Share" and wanted.count > 1:
        # Two slots or partitions can be of one GPU.
        yield f"!has({attributes}.parentUUID)"
    elif found.mode == "Share" and (wanted.compute or option.kinds or choice.uuids or choice.other_than_uuids):
        # A percentage of a partition is less than was meant, and its UUID is not its GPU's.
        yield f"{attributes}.type != 'mig'"
    if (found.mode != "Share" or option.size.slots) and option.size.memory_mib:
        yield selectors.has_memory(option.size.memory_mib)
    if found.is_capped:
        yield selectors.has_at_most(found.booked_mib)
    yield from selectors.of_choice(choice, partitions=found.mode == "MIG" or bool(wanted.profile))
    if option.kinds:
        yield _of_kinds(option, found, selectors)


def _of_kinds(option: Alternative, found: Alternatives, selectors: Selectors) -> str:
    """Pools are named only where a model's size differs between them."""
    elsewhere = {kind.model for other in found.options if other is not option for kind in other.kinds}
    models = sorted({kind.model for kind in option.kinds} - elsewhere)
    split = sorted({(kind.model, kind.pool or "") for kind in option.kinds if kind.model in elsewhere})
    parts = [f"{selectors.attributes}.productName {among(models)}"] if models else []
    parts += (f"({selectors.equals('productName', model)} && {selectors.in_pool(pool)})" for model, pool in split)
    return " || ".join(parts)


def _configs(wanted: GpuRequest, found: Alternatives, requests: list[str], driver: str) -> Iterator[Object]:
    def config(api_version: str, kind: str, **parameters: object) -> Object:
        given = {name: value for name, value in parameters.items() if value}
        return {"opaque": {"driver": driver, "parameters": {"apiVersion": api_version, "kind": kind, **given}}}

    if wanted.strategy:
        kind = "MigDeviceConfig" if found.mode == "MIG" or wanted.profile else "GpuConfig"
        yield config("resource.nvidia.com/v1beta1", kind, sharing={"strategy": wanted.strategy})
    for number, option in enumerate(found.options if found.mode == "Share" else ()):
        memory = option.size.memory_limit_mib
        compute = option.size.compute_limit
        limits = {name: most for name, most in {"memory": memory and _size(memory), "compute": compute}.items() if most}
        if limits or wanted.qos:
            scope = {"requests": [f"{name}/size-{number}" for name in requests]} if len(found.options) > 1 else {}
            yield scope | config(names.API_VERSION, "ShareConfig", qos=wanted.qos, limits=limits)
