"""The checks of a manifest that need no cluster. `validate` and the validating webhook share them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, Sized
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from dra_driver.model.api.parameters import (
    ALL_KINDS,
    NO_VFIO,
    DeviceType,
    MpsConfig,
    Parameters,
    device_type_for,
    kind_of,
    limit_path,
    parse_parameters,
    position_in,
)
from dra_driver.model.api.pool import GpuPool, GpuSelector, LabelSelector, PoolSpec
from dra_driver.model.api.profile import WorkloadProfile
from dra_driver.model.api.share_config import ShareConfig, is_share_config, parse_share_config
from dra_driver.model.api.teams.quota import GpuQuota
from dra_driver.model.common import names
from dra_driver.model.common.decoding import Lenient, decode, field_path, quoted_numbers
from dra_driver.model.common.errors import InvalidError, Problem, abridged, quote, suggest
from dra_driver.model.common.quantity import MIB, parse_quantity
from dra_driver.model.kube.claim import DeviceConfig
from dra_driver.model.kube.claim_spec import DeviceClaim, SubRequest
from dra_driver.model.kube.cluster import CONSUMABLE_CAPACITY, OPTIONAL_GATES, PARTITIONABLE_DEVICES
from dra_driver.planning.maintenance.windows import problem_of
from dra_driver.planning.prepare.bounds import below_request
from dra_driver.planning.prepare.precedence import kind_mismatch
from dra_driver.planning.resizing.cron_rules import problems_of
from dra_driver.planning.webhooks.capacity_requests import check_capacity

_OWN_KINDS = ("GPUPool", "GPUQuota", "WorkloadProfile")
_MOST_LISTED = 256
_LONGEST_PATTERN = 256
_MOST_NODES = 5000  # as many as a cluster can have
_CLASS_TYPES: Mapping[str, DeviceType] = {names.GPU_CLASS: "gpu", names.EXTENDED_CLASS: "gpu", names.MIG_CLASS: "mig"}


class _Object(Lenient):
    api_version: str
    kind: str


_DEVICES_AT = {
    "ResourceClaim": ("spec", "devices"),
    "ResourceClaimTemplate": ("spec", "spec", "devices"),
    "DeviceClass": ("spec",),
}


def check_manifest(manifest: object, driver: str, gates: Set[str] = frozenset(OPTIONAL_GATES)) -> list[Problem]:
    """Objects of kinds that the driver does not read have no problems."""
    return abridged(_check_object(manifest, driver, gates))


def _check_object(manifest: object, driver: str, gates: Set[str]) -> Iterable[Problem]:
    try:
        header = decode(_Object, manifest)
        is_ours = header.api_version.startswith(f"{names.API_GROUP}/") and header.kind not in ALL_KINDS
        if is_ours and header.kind == "WorkloadProfile":
            problems = (each.under("spec") for each in problems_of(decode(WorkloadProfile, manifest).spec))
            return chain(problems, quoted_numbers(WorkloadProfile, manifest))
        if is_ours and header.kind not in _OWN_KINDS:
            return [Problem("kind", f"unknown value {quote(header.kind)}; {suggest(header.kind, _OWN_KINDS)}")]
        if header.kind == "GPUQuota":
            return chain(_check_quota(decode(GpuQuota, manifest)), quoted_numbers(GpuQuota, manifest))
        if header.kind == "GPUPool":
            return chain(_check_pool(decode(GpuPool, manifest), gates), quoted_numbers(GpuPool, manifest))
    except InvalidError as error:
        return error.problems
    if header.kind in ALL_KINDS:
        remedy = "is not an object of its own; put it in a claim, under spec.devices.config[].opaque.parameters"
        return [Problem("kind", f"{header.kind} {remedy}"), *_check_parameters(manifest, None)]
    if header.kind not in _DEVICES_AT:
        # A misspelt kind must not pass for one that has nothing to check.
        known = [*_DEVICES_AT, "ResourceSlice", "DeviceTaintRule"]
        remedy = suggest(header.kind, known)
        misspelt = header.kind not in known and header.api_version.startswith("resource.k8s.io/") and "?" in remedy
        return [Problem("kind", f"unknown kind {quote(header.kind)}; {remedy}")] if misspelt else []
    return _check_spec(manifest, header.kind, driver, gates)


def _check_quota(quota: GpuQuota) -> Iterator[Problem]:
    spec = quota.spec
    if not (spec.limit.model_fields_set or spec.guaranteed.model_fields_set):
        yield Problem("spec", "has no limit and no guarantee, so it only counts what the team books", warning=True)


def _check_sizes(spec: PoolSpec) -> Iterator[Problem]:
    """The CRD has these limits too. The model has not, since a pool that was stored before them must still load."""
    gpus = spec.gpus or GpuSelector()
    nodes = spec.node_selector or LabelSelector()
    lists: dict[str, Sized] = {
        "gpus.models": gpus.models,
        "gpus.indices": gpus.indices,
        "nodeSelector.matchLabels": nodes.match_labels,
        "modes": spec.modes or (),
        "share.enforce": spec.share.enforce or (),
        "mig.profiles": spec.mig.profiles,
    }
    for path in (path for path, entries in lists.items() if len(entries) > _MOST_LISTED):
        yield Problem(f"spec.{path}", f"must have at most {_MOST_LISTED} entries")
    for index in (index for index, model in enumerate(gpus.models) if len(model) > _LONGEST_PATTERN):
        yield Problem(f"spec.gpus.models[{index}]", f"must have at most {_LONGEST_PATTERN} characters")
    for index in (index for index, each in enumerate(nodes.match_expressions) if len(each.values) > _MOST_NODES):
        yield Problem(f"spec.nodeSelector.matchExpressions[{index}].values", f"must have at most {_MOST_NODES} entries")


def _check_pool(pool: GpuPool, gates: Set[str]) -> Iterator[Problem]:
    if too_large := list(_check_sizes(pool.spec)):
        yield from too_large
        return
    for index, model in enumerate(pool.spec.gpus.models if pool.spec.gpus else ()):
        if not set(model) & set("*? "):
            message = f"must match a whole product name, such as NVIDIA L4; did you mean {quote(f'*{model}*')}?"
            yield Problem(f"spec.gpus.models[{index}]", message, warning=True)
    spec = pool.spec
    for index, problem in enumerate(map(problem_of, spec.maintenance_windows or ())):
        if problem:
            yield Problem(f"spec.maintenanceWindows[{index}].{problem.path}", problem.message)
    yield from _check_idle_rules(spec)
    for mode, is_set in (("Share", spec.share.model_fields_set), ("MIG", spec.mig.model_fields_set)):
        if is_set and spec.modes and mode not in spec.modes:
            yield Problem(f"spec.{mode.lower()}", f"has no effect, since modes does not list {mode}", warning=True)
    if CONSUMABLE_CAPACITY not in gates and spec.asks_for_shares and spec.allows("Whole") and not spec.share.slots:
        yield Problem("spec.share.slots", f"is needed for shares where {CONSUMABLE_CAPACITY} is off", warning=True)
    if PARTITIONABLE_DEVICES not in gates and spec.lists("MIG") and not spec.mig.layout:
        yield Problem(
            "spec.mig.layout", f"is needed to make partitions where {PARTITIONABLE_DEVICES} is off", warning=True
        )


def _check_idle_rules(spec: PoolSpec) -> Iterator[Problem]:
    causes = {
        "modes does not list Share, and only shares are suspended": not spec.allows("Share"),
        "share.strategy is MPS, whose clients cannot be suspended": spec.share.strategy == "MPS",
        "share.enforce is empty, and it is the limiter that suspends a share": spec.share.enforce == (),
    }
    cause = next((text for text, holds in causes.items() if holds), None)
    for index, rule in enumerate(spec.idle or ()):
        if rule.suspend_after and cause:
            yield Problem(f"spec.idle[{index}].suspendAfter", f"has no effect, since {cause}", warning=True)
        elif rule.suspend_after and rule.evict_after and rule.evict_after <= rule.suspend_after:
            message = "is no longer than suspendAfter, so an idle pod is evicted before it is suspended"
            yield Problem(f"spec.idle[{index}].evictAfter", message, warning=True)
    if spec.turn_length and not spec.suspends:
        yield Problem("spec.turnLength", "has no effect, since no rule in idle has suspendAfter", warning=True)


def _check_spec(manifest: object, kind: str, driver: str, gates: Set[str]) -> list[Problem]:
    keys = _DEVICES_AT[kind]
    part = manifest
    path = ""
    misplaced = list[Problem]()
    for key in keys:
        part = part.get(key) if isinstance(part, dict) else None
        path = f"{path}.{key}".lstrip(".")
        if part is None:
            return [*misplaced, Problem(path, "is missing, so the object says nothing of devices", warning=True)]
        if not isinstance(part, dict):
            return [Problem(path, f"must be a mapping, not {quote(part)}")]
        # Parameters under a wrong key would otherwise pass unread.
        misplaced += [
            Problem(field_path([name]), f"unknown field; parameters go under {'.'.join(keys)}.config").under(path)
            for name in part
            if "config" in name.lower() and (name, path) != ("config", ".".join(keys))
        ]
    try:
        devices = decode(DeviceClaim, part)
        configs = _check_configs(devices, driver, template=kind == "ResourceClaimTemplate")
        problems = abridged(chain(_check_requests(devices, driver, gates), configs, quoted_numbers(DeviceClaim, part)))
    except InvalidError as error:
        problems = list(error.problems)
    return misplaced + [problem.under(path) for problem in problems]


def _check_requests(devices: DeviceClaim, driver: str, gates: Set[str]) -> Iterator[Problem]:
    for _, path, request in devices.subrequests():
        name = request.device_class_name
        if name == names.VFIO_CLASS and driver == names.DEFAULT_DRIVER:
            yield Problem(f"{path}.deviceClassName", NO_VFIO)
        if name in (*_CLASS_TYPES, names.SHARE_CLASS) or names.pool_of_class(name, driver) is not None:
            problems = check_capacity(request.amounts, name, driver, kept=CONSUMABLE_CAPACITY in gates)
            yield from (problem.under(f"{path}.capacity") for problem in problems)


def _check_configs(devices: DeviceClaim, driver: str, *, template: bool) -> Iterator[Problem]:
    requests = {name: request for name, _, request in devices.subrequests()}
    for index, config in enumerate(devices.config):
        problems = _check_config(config, requests, driver, template=template)
        yield from (problem.under(f"config[{index}]") for problem in problems)


def _check_config(
    config: DeviceConfig, requests: Mapping[str, SubRequest], driver: str, *, template: bool
) -> Iterator[Problem]:
    known = {*requests, *(name.partition("/")[0] for name in requests)}
    for index, name in enumerate(config.requests):
        if name not in known:
            yield Problem(f"requests[{index}]", f"there is no request {quote(name)}; {suggest(name, sorted(known))}")
    if config.opaque is None:
        yield Problem("opaque", "is required")
        return
    data = config.opaque.parameters
    if config.opaque.driver != driver:
        if isinstance(data, dict) and str(data.get("kind")) in ALL_KINDS:
            message = f"is {quote(config.opaque.driver)}, so the driver {driver} will ignore these parameters"
            yield Problem("opaque.driver", message, warning=True)
        return
    named = {
        name: request for name, request in requests.items() if {name, name.partition("/")[0]} & set(config.requests)
    }
    covered = list((named or requests).values())
    countable = covered and all(request.allocation_mode == "ExactCount" for request in covered)
    problems = list(_check_parameters(data, sum(request.count for request in covered) if countable else None))
    if is_share_config(data):
        problems = problems or list(_check_share_config(parse_share_config(data), covered))
    elif not any(problem.malformed for problem in problems):
        problems += _check_kind(kind_of(data), named, requests)
        if template and all(problem.warning for problem in problems):
            problems += _check_template(data, covered)
    yield from (problem.under("opaque.parameters") for problem in problems)


def _check_share_config(config: ShareConfig, covered: Sequence[SubRequest]) -> Iterator[Problem]:
    """Only warnings: a later config may take its place, and what a pool allows is not known here."""
    if covered and all(request.device_class_name in _CLASS_TYPES and not request.amounts for request in covered):
        message = f"ShareConfig applies only to shares; use class {names.SHARE_CLASS} with a capacity request"
        yield Problem("kind", message, warning=True)
    for request in covered:
        with suppress(ValueError):  # _check_requests tells of that
            memory = parse_quantity(request.amounts.get("memory", 0))
            compute = parse_quantity(request.amounts.get("compute", 0))
            yield from (replace(each, warning=True) for each in below_request(config, -(-memory // MIB), compute))


def _check_template(data: object, covered: Sequence[SubRequest]) -> Iterator[Problem]:
    parameters = parse_parameters(data)
    strategy = "MPS" if parameters.mps else "TimeSlicing" if parameters.time_slice is not None else None
    classes = (request.device_class_name for request in covered if not request.amounts)
    whole = any(name not in (names.SHARE_CLASS, names.MIG_CLASS) for name in classes)
    if strategy and whole and device_type_for(kind_of(data)) == "gpu":
        message = (
            f"a template gives each pod a GPU of its own, which {strategy} shares only among that pod's processes; "
            f"to share one GPU between pods, use class {names.SHARE_CLASS} or have them name one ResourceClaim"
        )
        yield Problem(f"{parameters.sharing_path}.strategy", message, warning=True)


def _check_kind(kind: str, named: Mapping[str, SubRequest], requests: Mapping[str, SubRequest]) -> Iterator[Problem]:
    for name, request in (named or requests).items():
        device_type = _CLASS_TYPES.get(request.device_class_name, device_type_for(kind))
        if named and device_type != device_type_for(kind):
            yield kind_mismatch(kind, name, device_type)
        elif not named and device_type == device_type_for(kind):
            return
    if requests and not named:
        yield Problem("kind", f"{kind} applies to none of the claim's requests and has no effect", warning=True)


def _check_parameters(data: object, most_devices: int | None) -> Iterator[Problem]:
    try:
        parameters = parse_share_config(data) if is_share_config(data) else parse_parameters(data)
    except InvalidError as error:
        yield from error.problems
        return
    if isinstance(parameters, Parameters) and parameters.mps:
        yield from (problem.under(parameters.sharing_path) for problem in _check_mps(parameters.mps, most_devices))


def _check_mps(config: MpsConfig, most_devices: int | None) -> Iterator[Problem]:
    if config.default_active_thread_percentage == 0:
        yield Problem("mpsConfig.defaultActiveThreadPercentage", "0 sets no limit; use 1 to 100", warning=True)
    for key in config.default_per_device_pinned_memory_limit:
        position = position_in(key)
        if position is None and not key.startswith(("GPU-", "MIG-", "gpu-")):
            yield Problem(limit_path(key), "invalid device: use its position in the claim, from 0, or its UUID")
        elif position is not None and (position < 0 or (most_devices is not None and position >= most_devices)):
            among = f"the {most_devices} requested" if most_devices else "those requested"
            yield Problem(limit_path(key), f"invalid device: positions count from 0 among {among}, not on the node")
