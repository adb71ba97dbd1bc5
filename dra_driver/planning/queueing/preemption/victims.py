"""Which pods may be evicted for another, and which of them first."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.kueue import has_kueue_labels
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.queueing.bookings import MEMORY, PERCENT
from dra_driver.planning.queueing.forecast import SOON_SECONDS, Forecast
from dra_driver.planning.queueing.quotas import Charge, Quota
from dra_driver.planning.queueing.state import QueueState
from dra_driver.planning.scheduling.eviction.budgets import breaks_a_budget
from dra_driver.planning.scheduling.eviction.obstacles import CRITICAL_PRIORITY
from dra_driver.planning.scheduling.node_info import NodeInfo, users_of

TOO_YOUNG = "have not run for the pool's minRuntime"

_USABLE_PART = 0.97  # of the memory by which a GPU is sold
_PRIORITY = "have the same or a higher priority"
_GUARANTEE = "are needed for their team's guarantee"


@dataclass(frozen=True, eq=False)
class Victim:
    """Pods that go together or not at all, since they are a group or have a claim in common."""

    pods: tuple[Pod, ...]
    claims: tuple[ResourceClaim, ...]
    charge: Charge
    size: tuple[int, int]
    """Its memory and its compute."""
    pools: frozenset[str]
    has_whole_gpus: bool
    is_idle: bool
    runtime: float
    """That of its oldest pod, so that a group does not stay young by replacing one."""

    @cached_property
    def priority(self) -> int:
        return max(pod.priority for pod in self.pods)

    @property
    def namespace(self) -> str:
        return self.pods[0].namespace


def pods_of(victims: Sequence[Victim]) -> list[Pod]:
    return [pod for each in victims for pod in each.pods]


def uids_of(victims: Sequence[Victim]) -> set[str]:
    return {pod.uid for pod in pods_of(victims)}


@dataclass(frozen=True)
class Tenants:
    """The pods that hold GPUs. Each method may raise DriverError."""

    state: QueueState
    searched: Counter[str] = field(default_factory=Counter)
    """How often each node has been searched for victims."""
    _victims: dict[str, Victim] = field(default_factory=dict)
    _of_kueue: dict[str, set[str]] = field(default_factory=dict)

    def has_preemption(self, node: NodeInfo) -> bool:
        teams = self.state.teams
        sizes = (teams.sizes.get((node.pool.name, gpu)) for gpu in node.pool.gpus)
        return any(size and size.pool in teams.preemption for size in sizes)

    def on(self, node: NodeInfo, leaving: Set[str]) -> list[Victim]:
        uids = {each.uid for claim in node.claims for each in claim.reserved_for} - leaving
        return list(dict.fromkeys(self.victim(self.state.pods[uid]) for uid in sorted(uids) if uid in self.state.pods))

    def victim(self, pod: Pod) -> Victim:
        if pod.uid not in self._victims:
            state = self.state
            pods = self._with_companions(pod)
            claims = {claim.uid: claim for each in pods for claim in state.claims_by_pod.get(each.uid, ())}
            bookings = state.teams.bookings(it for each in claims.values() for it in each.held(state.snapshot.driver))
            victim = Victim(
                pods=pods,
                claims=tuple(claims.values()),
                charge=sum(map(state.charge_of, claims.values()), Counter()),
                size=(sum(each.memory for each in bookings), sum(each.compute for each in bookings)),
                pools=frozenset(each.pool for each in bookings),
                has_whole_gpus=all(each.compute == 100 * PERCENT for each in bookings),
                is_idle=claims.keys() <= state.idle_claims,
                runtime=max(state.seconds_since(each.started) for each in pods),
            )
            self._victims.update(dict.fromkeys((each.uid for each in pods), victim))
        return self._victims[pod.uid]

    def _with_companions(self, first: Pod) -> tuple[Pod, ...]:
        """Volcano and KAI also put a Deployment's pods into a group, whose size of 1 ties nothing together."""
        state = self.state
        found = {first.uid: first}
        unvisited = [first]
        groups = set()
        while unvisited:
            pod = unvisited.pop()
            uids = {uid for claim in state.claims_by_pod.get(pod.uid, ()) for uid in users_of(claim)}
            if pod.group and pod.group not in groups and (state.lookups.group_size(pod.group) or 1) > 1:
                groups.add(pod.group)
                uids |= {each.uid for each in state.groups.get(pod.group, ()) if each.node_name}
            for uid in (uids & state.pods.keys()) - found.keys():
                found[uid] = state.pods[uid]
                unvisited.append(found[uid])
        return tuple(sorted(found.values(), key=str))

    def is_of_kueue(self, pod: Pod) -> bool:
        """Anyone can write Kueue's labels. They count for only as many pods as Kueue has admitted, the oldest first."""
        if not has_kueue_labels(pod.labels):
            return False
        if pod.namespace not in self._of_kueue:
            near = (each for each in self.state.snapshot.pods if each.namespace == pod.namespace)
            labelled = (each for each in near if has_kueue_labels(each.labels) and not each.is_terminating)
            in_order = sorted(labelled, key=lambda each: (not each.node_name, each.created, each.name))
            admitted = self.state.lookups.admitted_by_kueue(pod.namespace)
            self._of_kueue[pod.namespace] = {each.uid for each in in_order[:admitted]}
        return pod.uid in self._of_kueue[pod.namespace]


class Cost(NamedTuple):
    """Of evicting some pods. The lowest is chosen."""

    is_of_own_team: bool
    """A team that reclaims its guarantee takes from borrowers before it takes from itself."""
    highest_priority: int
    pods: int
    priorities: tuple[int, ...]
    is_slow: bool
    """The pod that waits would wait long for their grace period."""
    busy: int
    runtime: float


@dataclass(frozen=True)
class VictimRules:
    """For one pod that waits."""

    forecast: Forecast
    pod: Pod
    tenants: Tenants
    reclaims: bool
    """What the pod would get is within its team's guarantee."""
    is_dry_run: bool

    def why_spared(self, victim: Victim) -> str | None:
        """It completes "the pods in its way". Raises DriverError."""
        state = self.forecast.state
        specs = [state.teams.preemption.get(each) for each in victim.pools]
        if not all(each and (self.is_dry_run or not each.dry_run) for each in specs):
            return "have GPUs in a pool without preemption"
        if not self._gives_way(victim):
            return _PRIORITY
        if any(map(self.tenants.is_of_kueue, victim.pods)):
            return "are Kueue's to preempt"
        if any(
            not pod.node_name or (pod.is_terminating and pod.uid not in self.forecast.leaving) for pod in victim.pods
        ):
            return "are starting or ending"
        if victim.runtime < max(each.min_runtime for each in specs if each):
            return TOO_YOUNG
        if failure := next((state.unevictable[it.uid] for it in victim.pods if it.uid in state.unevictable), None):
            return f"cannot be evicted: {failure}"
        return self.why_not_together([victim])

    def why_not_together(self, victims: Sequence[Victim]) -> str | None:
        """Raises DriverError."""
        if not all(self._stays_guaranteed(it, victims) for it in {it for each in victims for it in self._others(each)}):
            return _GUARANTEE
        state = self.forecast.state
        for namespace in {each.namespace for each in victims}:
            going = (state.pods.get(uid) for uid in self.forecast.leaving | uids_of(victims))
            budgets = state.lookups.budgets(namespace)
            if budgets and breaks_a_budget([each for each in going if each], budgets):
                return "are protected by a PodDisruptionBudget"
        return None

    def cost(self, victims: Sequence[Victim]) -> Cost:
        priorities = sorted((pod.priority for pod in pods_of(victims)), reverse=True)
        return Cost(
            is_of_own_team=self.reclaims and any(map(self.is_of_own_team, victims)),
            highest_priority=max(priorities, default=-(1 << 32)),
            pods=len(priorities),
            priorities=tuple(priorities),
            is_slow=any(pod.grace_seconds > SOON_SECONDS for pod in pods_of(victims)),
            busy=sum(not each.is_idle for each in victims),
            runtime=sum(each.runtime for each in victims),
        )

    def is_of_own_team(self, victim: Victim) -> bool:
        teams = self.forecast.state.teams
        common = set(teams.teams_of(victim.namespace)) & set(teams.teams_of(self.pod.namespace))
        return bool(common) and (not self._others(victim) or any(each.guaranteed for each in common))

    def _gives_way(self, victim: Victim) -> bool:
        if victim.priority >= CRITICAL_PRIORITY:
            return False
        if victim.priority < self.pod.priority:
            return True
        if not self.reclaims or self.is_of_own_team(victim):
            return False
        # A pod that no GPUQuota counts has borrowed nothing, and so its higher priority holds.
        return bool(self._others(victim)) or victim.priority == self.pod.priority

    def _others(self, victim: Victim) -> list[Quota]:
        """The GPUQuotas that count the victim, and not the pod."""
        teams = self.forecast.state.teams
        others = (each for each in teams.teams_of(victim.namespace) if each not in teams.teams_of(self.pod.namespace))
        return [quota for quota in others if any(victim.charge[each] for each in quota.entries.values())]

    def _stays_guaranteed(self, quota: Quota, victims: Sequence[Victim]) -> bool:
        """Whether the team borrows a resource that each victim has some of, and keeps its guarantee of that.

        Two GPUs of 80GB meet a guarantee of 160Gi, though they book a little less. No victim could come back within it.
        """
        own = [each for each in victims if quota in self._others(each)]
        for resource, guaranteed in quota.guaranteed.items():
            freed = [each.charge[quota.entries[resource]] for each in own]
            left = self._staying[quota.entries[resource]] - sum(freed)
            part = _USABLE_PART if resource == MEMORY and all(each.has_whole_gpus for each in own) else 1
            if all(freed) and left >= guaranteed * part and left + min(freed) > guaranteed:
                return True
        return not quota.guaranteed

    @cached_property
    def _staying(self) -> Charge:
        forecast = self.forecast
        state = forecast.state
        claims = {claim.uid: claim for uid in forecast.leaving for claim in state.claims_by_pod.get(uid, ())}
        freed = (state.charge_of(each) for each in claims.values() if users_of(each) <= forecast.leaving)
        return forecast.usage.used - sum(freed, Counter())
