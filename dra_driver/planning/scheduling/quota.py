"""Whether a request would get GPUs past a ResourceQuota of its namespace, which Kubernetes would not charge for it."""

import re
from collections.abc import Collection, Iterator, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from dra_driver.model.common import names
from dra_driver.model.common.errors import Problem
from dra_driver.model.common.objects import Object
from dra_driver.planning.scheduling.device_classes import DeviceClasses

MEMORY_LIMIT = f"requests.{names.MEMORY_QUOTA}"

_CLASS_SUFFIX = ".deviceclass.resource.k8s.io/devices"
_CLASS_PREFIX = "requests.deviceclass.resource.kubernetes.io/"
_OF_PARTITIONS = r"nvidia\.com/mig-|mig\.das\.com/|instaslice\.redhat\.com/accelerator-memory"
_OF_ANY_GPU = r"nvidia\.com/gpu|volcano\.sh/v?gpu-|aliyun\.com/gpu-|gpu\.dra-driver\.dev/memory-quota"
# Kubernetes counts an extended resource only under `requests`. HAMi itself counts two under `limits`.
_OF_GPUS = re.compile(rf"requests\.({_OF_PARTITIONS}|{_OF_ANY_GPU})|limits\.nvidia\.com/gpu(mem|cores)")


class Limit(NamedTuple):
    """An entry in a ResourceQuota's `hard`."""

    quota: str
    resource: str
    is_scoped: bool = False
    """A quota with scopes counts no claim."""

    @property
    def device_class(self) -> str | None:
        return self.resource.removesuffix(_CLASS_SUFFIX) if self.resource.endswith(_CLASS_SUFFIX) else None


def limits_of(quota: Object, renamed: Collection[str] = ()) -> tuple[Limit, ...]:
    """Those on GPUs, and those on any DeviceClass. `renamed` are GPU resources by an administrator's own names."""
    spec = quota.get("spec") or {}
    is_scoped = bool(spec.get("scopes") or spec.get("scopeSelector"))
    limits = (Limit(quota["metadata"]["name"], resource, is_scoped) for resource in sorted(spec.get("hard") or ()))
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

    @property
    def memory_limit(self) -> Limit | None:
        return next((each for each in self.limits if each.resource == MEMORY_LIMIT), None)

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

    def class_to_charge(self, name: str) -> str:
        """The class on which a claim is stored. Only the class that has an extended resource is charged to that."""
        resource = self.classes.ours.get(names.EXTENDED_CLASS)
        if name != names.GPU_CLASS or self.counts_class(name) or not (resource and self.charges_extended_resources):
            return name
        is_limited = any(each.resource == f"requests.{resource}" and not each.is_scoped for each in self.limits)
        return names.EXTENDED_CLASS if is_limited else name

    def check_claim(self, spec: Object, charged: Set[str]) -> Iterator[Problem]:
        """`charged` are the quota resources that the claim's pod has been charged for it."""
        for path, request in self.classes.requests_in(spec):
            if not request.get("adminAccess"):
                yield from (problem.under(path) for problem in self._check_request(request, charged))

    def check_extended_resource(self) -> Iterator[Problem]:
        """For a pod that keeps its nvidia.com/gpu, which a device plugin may serve with no claim."""
        if self.memory_limit and not any(map(self.counts_class, (names.GPU_CLASS, names.EXTENDED_CLASS))):
            yield Problem("", _refusal(self.memory_limit, names.EXTENDED_RESOURCE, names.GPU_CLASS))

    def _check_request(self, request: Object, charged: Set[str]) -> Iterator[Problem]:
        name = self.class_to_charge(request["deviceClassName"])
        passed = [each for each in self.limits if each.resource not in charged and self._covers(each, request)]
        if self.charges_extended_resources:
            passed = [it for it in passed if it.is_scoped or it.resource != f"requests.{self.classes.ours.get(name)}"]
        if self.memory_limit and MEMORY_LIMIT in charged:
            # Memory is the finer measure of what the general classes count, but says nothing of pools.
            passed = [it for it in passed if not it.device_class or self.classes.pool_of(it.device_class)]
        if passed and not self.counts_class(name):
            yield Problem("", _refusal(passed[0], f"a claim on the DeviceClass {name}", name))
        elif self.memory_limit in passed:
            message = f"is not charged to {MEMORY_LIMIT}, since the quota on {name} takes its place for this claim"
            yield Problem("", message, warning=True)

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


def _refusal(limit: Limit, what: str, device_class: str) -> str:
    remedy = f"have an administrator set a quota on {device_class}{_CLASS_SUFFIX} here, which then takes its place"
    if limit.device_class:
        how = (
            "name a pool by its class or by the pod's annotation"
            if ".pool." in limit.device_class
            else "use that class"
        )
        remedy = f"{how}, or {remedy}"
    elif limit.resource == MEMORY_LIMIT:
        remedy = f"ask by the pod's {names.API_GROUP}/ annotations, which are charged, or {remedy}"
    return f"ResourceQuota {limit.quota} limits {limit.resource}, which cannot be charged for {what}; {remedy}"
