"""Whether a request would get GPUs past a ResourceQuota that neither Kubernetes nor the driver would charge for it."""

import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from itertools import islice
from types import MappingProxyType
from typing import NamedTuple

from dra_driver.model.common import names
from dra_driver.model.common.errors import Problem
from dra_driver.model.common.objects import Object
from dra_driver.planning.scheduling.device_classes import DeviceClasses

MEMORY_LIMIT = f"requests.{names.MEMORY_QUOTA}"

_CLASS_SUFFIX = ".deviceclass.resource.k8s.io/devices"
_CLASS_PREFIX = f"requests.{names.CLASS_RESOURCE_PREFIX}"
_OF_PARTITIONS = r"nvidia\.com/mig-|mig\.das\.com/|instaslice\.redhat\.com/accelerator-memory"
_OF_ANY_GPU = r"nvidia\.com/gpu|volcano\.sh/v?gpu-|aliyun\.com/gpu-|gpu\.dra-driver\.dev/memory-quota"
# Kubernetes counts an extended resource only under `requests`. HAMi itself counts two under `limits`.
_OF_GPUS = re.compile(rf"requests\.({_OF_PARTITIONS}|{_OF_ANY_GPU})|limits\.nvidia\.com/gpu(mem|cores)")

_COUNTED = re.compile(
    r"requests\.(gpu\.dra-driver\.dev/memory-quota|nvidia\.com/gpu)|(requests|limits)\.nvidia\.com/gpu(mem|cores)"
)


def counted_resource(entry: str, renamed: Mapping[str, str]) -> str | None:
    """The last part of its usual name, if the driver counts every claim against that entry of a ResourceQuota."""
    prefix, _, resource = entry.partition(".")
    usual = f"{prefix}.{renamed.get(resource, resource)}"
    return usual.rpartition("/")[2] if _COUNTED.fullmatch(usual) else None


class Limit(NamedTuple):
    """An entry in a ResourceQuota's `hard`."""

    quota: str
    resource: str
    is_scoped: bool = False
    """To Kubernetes, a quota with scopes counts no claim."""
    is_counted: bool = False
    """By the driver."""

    @property
    def device_class(self) -> str | None:
        return self.resource.removesuffix(_CLASS_SUFFIX) if self.resource.endswith(_CLASS_SUFFIX) else None


def limits_of(quota: Object, renamed: Mapping[str, str] = MappingProxyType({})) -> tuple[Limit, ...]:
    """Those on GPUs, and those on any DeviceClass. `renamed` are GPU resources by an administrator's own names."""
    spec = quota.get("spec") or {}
    is_scoped = bool(spec.get("scopes") or spec.get("scopeSelector"))
    name = quota["metadata"]["name"]
    limits = (Limit(name, it, is_scoped, bool(counted_resource(it, renamed))) for it in sorted(spec.get("hard") or ()))
    return tuple(
        each
        for each in limits
        if each.device_class
        or each.resource.startswith(_CLASS_PREFIX)
        or _OF_GPUS.match(each.resource)
        or each.resource.partition(".")[2] in renamed
    )


@dataclass(frozen=True)
class Quotas:
    """Those of one namespace."""

    limits: tuple[Limit, ...] = ()
    classes: DeviceClasses = field(default_factory=DeviceClasses)
    charges_extended_resources: bool = False
    """From Kubernetes 1.35, a claim is also charged to the extended resource of its class."""

    def counts_class(self, name: str) -> bool:
        resources = {name + _CLASS_SUFFIX}
        # A class keeps its extended resource only where DRAExtendedResource is on.
        if self.charges_extended_resources and any(self.classes.ours.values()):
            resources.add(_CLASS_PREFIX + name)
        return any(each.resource in resources and not each.is_scoped for each in self.limits)

    def needs_pool_class(self, pool_class: str, general_class: str) -> bool:
        """Whether a request for a pool's GPUs must name its class: to be charged, or to be clear of other pools."""
        has_pool_limit = any(self.classes.pool_of(each.device_class or "") for each in self.limits)
        return self.counts_class(pool_class) or (has_pool_limit and not self.counts_class(general_class))

    def check_claim(self, spec: Object, charged: Set[str] = frozenset()) -> Iterator[Problem]:
        """`charged` are the quota resources that the claim's pod has been charged for it."""
        for path, request in self.classes.requests_in(spec):
            name = request["deviceClassName"]
            if not (request.get("adminAccess") or self.counts_class(name)):
                passed = (it for it in self._uncounted() if it.resource not in charged and self._covers(it, request))
                yield from (Problem(path, _refusal(each, name)) for each in islice(passed, 1))

    def _uncounted(self) -> list[Limit]:
        """Memory is the finer measure of what the general classes count, but says nothing of pools."""
        limits = [each for each in self.limits if not each.is_counted]
        if any(each.resource == MEMORY_LIMIT and not each.is_scoped for each in self.limits):
            return [it for it in limits if not it.device_class or self.classes.pool_of(it.device_class)]
        return limits

    def _covers(self, limit: Limit, request: Object) -> bool:
        """Whether the request could get a device of the kind that the limit is on."""
        asked = request["deviceClassName"]
        limited = limit.device_class
        if limit.resource.startswith(_CLASS_PREFIX):
            return self.classes.is_ours(limit.resource.removeprefix(_CLASS_PREFIX))
        if asked == names.EXTENDED_CLASS and limited not in (asked, names.GPU_CLASS):
            asked = names.GPU_CLASS
        if limited is None:
            return asked != names.GPU_CLASS or not re.search(_OF_PARTITIONS, limit.resource)
        if limit.is_scoped or limited == asked or not self.classes.is_ours(limited):
            return False
        if self.classes.pool_of(asked) and self.classes.pool_of(limited):
            return False
        if limited == names.SHARE_CLASS and asked in (names.GPU_CLASS, names.MIG_CLASS):
            return bool(request.get("capacity"))
        return {asked, limited} != {names.GPU_CLASS, names.MIG_CLASS}


def _refusal(limit: Limit, device_class: str) -> str:
    remedy = f"have an administrator set a quota on {device_class}{_CLASS_SUFFIX} here, which then takes its place"
    if limit.device_class:
        how = (
            "name a pool by its class or by the pod's annotation"
            if ".pool." in limit.device_class
            else "use that class"
        )
        remedy = f"{how}, or {remedy}"
    what = f"a claim on the DeviceClass {device_class}"
    return f"ResourceQuota {limit.quota} limits {limit.resource}, which cannot be charged for {what}; {remedy}"
