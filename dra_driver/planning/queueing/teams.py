"""What administrators have set for teams: quotas, and the pools that are kept for some, preempt or are over budget."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from dra_driver.model.api.pool import PreemptionSpec, valid_pools
from dra_driver.model.common.names import STEER_LABEL
from dra_driver.model.common.objects import Object, matches_labels
from dra_driver.model.kube.claim import Result
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.billing.budgets import holds_of
from dra_driver.planning.queueing.bookings import BookedDevice, Sizes, bookings_of
from dra_driver.planning.queueing.quotas import Charge, Quota


@dataclass(frozen=True)
class Teams:
    quotas: Sequence[Quota] = ()
    namespaces: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The labels of each."""
    sizes: Sizes = field(default_factory=dict)
    selectors: Mapping[str, Object] = field(default_factory=dict)
    """By pool, the namespaces that it is kept for."""
    preemption: Mapping[str, PreemptionSpec] = field(default_factory=dict)
    """By pool, where it is enabled."""
    holds: Mapping[str, int] = field(default_factory=dict)
    """By each pool that is over its budget, the priority below which it holds back pods."""
    _by_namespace: dict[str, tuple[Quota, ...]] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, quotas: Iterable[Quota], namespaces: Mapping[str, Mapping[str, str]], sizes: Sizes, pools: Sequence[Object]
    ) -> "Teams":
        specs = {each["metadata"]["name"]: each["spec"] for each in pools}
        selectors = {name: spec["namespaceSelector"] for name, spec in specs.items() if "namespaceSelector" in spec}
        asking = valid_pools(each for each in pools if each["spec"].get("preemption", {}).get("enabled"))
        preemption = {each.metadata.name: each.spec.preemption for each in asking if each.spec.preemption}
        return cls(sorted(quotas, key=lambda each: each.key), namespaces, sizes, selectors, preemption, holds_of(pools))

    @cached_property
    def limits(self) -> dict[str, int]:
        """By entry."""
        enforced = (each for each in self.quotas if not each.is_dry_run)
        return {quota.entries[resource]: most for quota in enforced for resource, most in quota.limit.items()}

    @cached_property
    def entries(self) -> dict[str, tuple[Quota, str]]:
        """The quota and the resource of each."""
        return {entry: (quota, resource) for quota in self.quotas for resource, entry in quota.entries.items()}

    def quotas_of(self, namespace: str) -> tuple[Quota, ...]:
        if namespace not in self._by_namespace:
            labels = self.namespaces.get(namespace, {})
            self._by_namespace[namespace] = tuple(each for each in self.quotas if each.covers(namespace, labels))
        return self._by_namespace[namespace]

    def teams_of(self, namespace: str) -> tuple[Quota, ...]:
        """Its GPUQuotas that are in force."""
        return tuple(each for each in self.quotas_of(namespace) if each.is_of_a_team and not each.is_dry_run)

    def has_quota(self, namespace: str) -> bool:
        return any(not each.is_dry_run for each in self.quotas_of(namespace))

    def is_steered(self, namespace: str) -> bool:
        """A tenant can write the gate, but not the label. A namespace that is too new to be known may have it."""
        labels = self.namespaces.get(namespace)
        return labels is None or labels.get(STEER_LABEL) == "true"

    def closed_pools(self, namespace: str) -> list[str]:
        """Those that are kept for other namespaces."""
        labels = self.namespaces.get(namespace, {})
        return sorted(pool for pool, selector in self.selectors.items() if not matches_labels(selector, labels))

    def holding_pools(self, priority: int) -> set[str]:
        """Those that hold back a pod of that priority, since they are over budget."""
        return {pool for pool, least in self.holds.items() if priority < least}

    def why_held(self, pool: str) -> str:
        return f"GPUPool {pool} is over its budget, and holds back pods with a priority below {self.holds[pool]}"

    def bookings(self, results: Iterable[Result]) -> list[BookedDevice]:
        return bookings_of(results, self.sizes)

    def charge(self, namespace: str, bookings: Sequence[BookedDevice], pods: Sequence[Pod]) -> Charge:
        return sum((each.charge(bookings, pods) for each in self.quotas_of(namespace)), Counter())

    def exceeded(self, charge: Charge, used: Charge) -> str | None:
        """An entry that has no room for the charge."""
        return next(
            (it for it, amount in charge.items() if used[it] + amount > self.limits.get(it, float("inf"))), None
        )

    def guarantees(self, namespace: str, charge: Charge, used: Charge) -> list[Quota]:
        """The GPUQuotas that guarantee the charge. Empty if one of them would be borrowing."""
        teams = self.teams_of(namespace)
        charged = [quota for quota in teams if any(charge[quota.entries[each]] for each in quota.guaranteed)]
        amounts = ((quota.entries[each], most) for quota in charged for each, most in quota.guaranteed.items())
        return charged if all(used[entry] + charge[entry] <= most for entry, most in amounts) else []
