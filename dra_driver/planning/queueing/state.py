"""All that the queue is planned from."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Protocol

from dra_driver.model.api.teams.admission import Admission
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.claim import EXTENDED, ResourceClaim
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.pod_group import PodGroupReference
from dra_driver.planning.queueing.bookings import BookedDevice, Sizes, bookings_of
from dra_driver.planning.queueing.quotas import Charge
from dra_driver.planning.queueing.teams import Teams
from dra_driver.planning.scheduling.eviction.reservations import Cordoned, ReservedGpu, holder_of
from dra_driver.planning.scheduling.scoring.scorer import PolicyCache, Scorer
from dra_driver.planning.scheduling.snapshot import Snapshot

ClaimKey = tuple[str, str]
"""A claim's namespace and name. For an extended resource, whose claim comes last, the pod's UID stands for the name."""


class Lookups(Protocol):
    """Objects that only some pods need. Each method may raise DriverError."""

    def budgets(self, namespace: str) -> Sequence[Object]: ...

    def group_size(self, group: PodGroupReference) -> int | None:
        """None if its PodGroup does not exist."""

    def succeeded(self, group: PodGroupReference) -> int: ...

    def volumes(self, pod: Pod) -> tuple[Sequence[Object], bool]:
        """Their NodeSelectors, and whether nothing else about them can keep the pod off a node."""

    def admitted_by_kueue(self, namespace: str) -> int:
        """How many pods its Workloads have been admitted for."""


@dataclass(frozen=True)
class Bookings:
    """What the claims that are allocated are charged."""

    snapshot: Snapshot
    teams: Teams

    @cached_property
    def pods(self) -> dict[str, Pod]:
        return {pod.uid: pod for pod in self.snapshot.pods}

    def charge_of(self, claim: ResourceClaim) -> Charge:
        pods = [self.pods[each.uid] for each in claim.reserved_for if each.uid in self.pods]
        return self.teams.charge(claim.namespace, self.teams.bookings(claim.held(self.snapshot.driver)), pods)

    def charge_of_a_device_plugin(self, pod: Pod) -> Charge:
        """A quota on nvidia.com/gpu also covers the GPUs that a device plugin gives out."""
        return self.teams.charge(pod.namespace, [BookedDevice("", 0, 0, pod.gpus)], [pod])

    def used(self) -> Charge:
        used = Counter[str]()
        snapshot = self.snapshot
        sizes = dict(self.teams.sizes)  # the controller's changes in place
        alike = snapshot.cache.grouped(snapshot.claims, _booked, snapshot.driver, sizes) if self.teams.quotas else {}
        for (namespace, bookings), claims in alike.items():
            if any(each.scopes for each in self.teams.quotas_of(namespace)):
                for claim in claims:
                    used.update(self.charge_of(claim))
            else:
                charge = self.teams.charge(namespace, bookings, ())
                used.update({entry: amount * len(claims) for entry, amount in charge.items()})
        for pod in snapshot.awaiting_allocation:
            if pod.gpus and pod.node_name and EXTENDED not in pod.claim_names:
                used.update(self.charge_of_a_device_plugin(pod))
        return used


@dataclass(frozen=True)
class QueueState(Bookings):
    lookups: Lookups
    now: float
    """In seconds since 1970."""
    lingering: Mapping[ClaimKey, Charge] = field(default_factory=dict)
    """What was admitted a moment ago, and so may still be allocated even if its pod has gone."""
    reservations: Sequence[Admission] = ()
    """Those that the webhook holds others to, which includes some whose pods have just got a node."""
    reserved_gpus: Sequence[ReservedGpu] = ()
    """Those of `reservations` that stand on GPUDevices."""
    cordoned: Cordoned = field(default_factory=Cordoned)
    no_room: Mapping[str, str] = field(default_factory=dict)
    """By a pod's shape, why a recent search found no victims for it."""
    idle_claims: Set[str] = frozenset()
    """By UID."""
    unevictable: Mapping[str, str] = field(default_factory=dict)
    """By UID, why a pod's eviction has just failed."""
    long_refused: Set[str] = frozenset()
    """The UIDs of the pods for which the scheduler keeps finding devices."""
    long_overlooked: Set[str] = frozenset()
    """The UIDs of the pods that have long seemed to fit, and that the scheduler still does not place."""
    long_gone: Set[str] = frozenset()
    """Those of `gone` whose claims should have been freed by now."""
    unwritable: Set[str] = frozenset()
    """The UIDs of the pods that the API server has just refused to change. They are passed over."""
    holds_groups: bool = True
    placements: Mapping[str, str] = field(default_factory=dict)
    """By pool."""
    policies: PolicyCache = field(default_factory=PolicyCache)
    _closed_nodes: dict[frozenset[str], list[str]] = field(default_factory=dict, init=False)

    def claim(self, key: ClaimKey) -> ResourceClaim | None:
        """The allocated claim of a pod's extended resources is found by both of its keys."""
        pod = self.pods.get(key[1])
        if pod and pod.extended_sums and pod.namespace == key[0]:
            named = {each.claim for each in pod.claims if each.name != EXTENDED}
            if own := [each for each in self.claims_by_pod.get(pod.uid, ()) if each.name not in named]:
                return own[-1]
        return self.snapshot.claim(*key)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.snapshot, self.placements, self.policies)

    @cached_property
    def claims_by_pod(self) -> Mapping[str, Sequence[ResourceClaim]]:
        """By UID, those that hold devices of the driver."""
        return self.snapshot.cache.grouped(self.snapshot.claims, _consumers, self.snapshot.driver)

    @cached_property
    def gone(self) -> set[str]:
        """The UIDs of the pods that have ended, and whose claims still hold devices of the driver."""
        claims = (claim for uid in self.claims_by_pod.keys() - self.pods.keys() for claim in self.claims_by_pod[uid])
        consumers = {each.uid for claim in claims for each in claim.reserved_for if each.resource == "pods"}
        return {uid for uid in consumers if uid not in self.pods}

    @cached_property
    def groups(self) -> dict[PodGroupReference, list[Pod]]:
        """Without the pods that are being deleted."""
        found = defaultdict(list)
        for pod in self.snapshot.pods:
            if pod.group and not pod.is_terminating:
                found[pod.group].append(pod)
        return dict(found)

    @cached_property
    def repelling(self) -> list[Pod]:
        return [pod for pod in self.snapshot.pods if pod.node_name and pod.constraints.anti_affinity]

    @cached_property
    def gpus_reserved_for(self) -> dict[str, list[ReservedGpu]]:
        """By the pod's UID."""
        found = defaultdict(list)
        for gpu in self.reserved_gpus:
            if holder := holder_of(gpu.reservation, self.snapshot.pods):
                found[holder.uid].append(gpu)
        return dict(found)

    def cordoned_claim_of(self, pod: Pod) -> str | None:
        """The name of one that others have on a cordoned GPU, and that the pod would join."""
        claims = filter(None, (self.claim((pod.namespace, name)) for name in pod.claim_names.values()))
        others = (claim for claim in claims if all(each.uid != pod.uid for each in claim.reserved_for))
        return next((each.name for each in others if self.cordoned.covers(each, self.snapshot.driver)), None)

    def closed_nodes(self, namespace: str) -> list[str]:
        """Those whose GPUs are all in pools that are kept for others."""
        closed = frozenset(self.teams.closed_pools(namespace))
        if closed and closed not in self._closed_nodes:
            sizes = self.teams.sizes
            self._closed_nodes[closed] = []
            for name, node in self.snapshot.nodes.items():
                own = [sizes.get((node.pool.name, gpu)) for gpu in node.pool.gpus]
                if own and all(each and each.pool in closed for each in own):
                    self._closed_nodes[closed].append(name)
        return self._closed_nodes.get(closed, [])

    def is_allocated(self, key: ClaimKey) -> bool:
        claim = self.claim(key)
        return bool(claim and claim.results)

    def seconds_since(self, moment: str) -> float:
        """0 if there is no such timestamp."""
        return self.now - datetime.fromisoformat(moment).timestamp() if moment else 0


def _booked(claim: ResourceClaim, driver: str, sizes: Sizes) -> list[tuple[str, tuple[BookedDevice, ...]]]:
    return [(claim.namespace, tuple(bookings_of(claim.held(driver), sizes)))] if claim.results else []


def _consumers(claim: ResourceClaim, driver: str) -> set[str]:
    return {each.uid for each in claim.reserved_for} if claim.held(driver) else set()


def claim_key(pod: Pod, name: str) -> ClaimKey:
    return pod.namespace, pod.uid if name == EXTENDED else name
