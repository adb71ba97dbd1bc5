"""GPUQuotas and ResourceQuotas, in one form."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.common.objects import Object, matches_labels, meets
from dra_driver.model.common.quantity import MIB, format_bytes, stored_amount
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.queueing.bookings import COMPUTE, GPUS, MEMORY, PERCENT, BookedDevice
from dra_driver.planning.scheduling.quota import counted_resource

Charge = Counter[str]
"""Amounts, by the entry of a quota."""


@dataclass(frozen=True, eq=False)
class Quota:
    kind: str
    name: str
    namespaces: frozenset[str]
    limit: Mapping[str, int]
    """By resource, as is the next. One that it leaves out has no limit."""
    guaranteed: Mapping[str, int] = field(default_factory=dict)
    selector: Object | None = None
    pools: frozenset[str] = frozenset()
    scopes: tuple[Object, ...] = ()
    is_dry_run: bool = False

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def is_of_a_team(self) -> bool:
        return self.kind == "GPUQuota"

    @cached_property
    def key(self) -> str:
        return "/".join((self.kind, *(() if self.is_of_a_team else self.namespaces), self.name))

    @cached_property
    def entries(self) -> dict[str, str]:
        """By the resource that each counts."""
        return {each: f"{self.key}/{each}" for each in ((MEMORY, COMPUTE) if self.is_of_a_team else self.limit)}

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return namespace in self.namespaces or (self.selector is not None and matches_labels(self.selector, labels))

    def charge(self, bookings: Sequence[BookedDevice], pods: Sequence[Pod]) -> Charge:
        """For a claim that those pods use."""
        if self.scopes and not any(all(_is_in_scope(pod, each) for each in self.scopes) for pod in pods):
            return Counter()
        counted = [each for each in bookings if not self.pools or each.pool in self.pools]
        return +Counter({entry: sum(getattr(it, name) for it in counted) for name, entry in self.entries.items()})


def gpu_quota(stored: Object) -> Quota:
    """Its CRD has checked it."""
    spec = stored["spec"]
    return Quota(
        kind="GPUQuota",
        name=stored["metadata"]["name"],
        namespaces=frozenset(spec.get("namespaces", ())),
        limit=_amounts(spec.get("limit", {})),
        guaranteed=_amounts(spec.get("guaranteed", {})),
        selector=spec.get("namespaceSelector"),
        pools=frozenset(spec.get("pools", ())),
        is_dry_run=spec.get("dryRun", False),
    )


def _amounts(written: Object) -> dict[str, int]:
    amounts = {name: stored_amount(value) for name, value in written.items()}
    return {name: amount // MIB if name == MEMORY else amount * PERCENT for name, amount in amounts.items()}


def resource_quota(stored: Object, settings: TranslationSettings) -> Quota | None:
    """None unless it limits something that the driver counts."""
    spec = stored.get("spec") or {}
    limit: dict[str, int] = {}
    for entry, value in (spec.get("hard") or {}).items():
        hard = stored_amount(value)
        found = {
            "memory-quota": (MEMORY, hard // MIB),
            "gpumem": (MEMORY, hard * settings.memory_units.hami),
            "gpucores": (COMPUTE, hard * PERCENT),
            "gpu": (GPUS, hard),
        }.get(counted_resource(entry, settings.resource_names) or "")
        if found:
            resource, amount = found
            limit[resource] = min(amount, limit.get(resource, amount))
    listed = ({"scopeName": name, "operator": "Exists"} for name in spec.get("scopes", ()))
    scopes = (*listed, *(spec.get("scopeSelector") or {}).get("matchExpressions", ()))
    metadata = stored["metadata"]
    namespaces = frozenset([metadata["namespace"]])
    return Quota("ResourceQuota", metadata["name"], namespaces, limit, scopes=scopes) if limit else None


def _is_in_scope(pod: Pod, scope: Object) -> bool:
    name = scope["scopeName"]
    if name == "PriorityClass":
        return meets(scope | {"key": name}, {name: pod.priority_class} if pod.priority_class else {})
    terms = (*pod.constraints.affinity, *pod.constraints.anti_affinity)
    return {
        "Terminating": pod.has_deadline,
        "NotTerminating": not pod.has_deadline,
        "BestEffort": pod.is_best_effort,
        "NotBestEffort": not pod.is_best_effort,
        "CrossNamespacePodAffinity": any(each.keys() & {"namespaces", "namespaceSelector"} for each in terms),
    }.get(name, False)


def spelt(resource: str, amount: int) -> str:
    if resource == MEMORY:
        return f"{format_bytes(amount * MIB)} of memory"
    return f"{amount / PERCENT:.10g} of compute" if resource == COMPUTE else f"{amount} GPU{'s' * (amount != 1)}"
