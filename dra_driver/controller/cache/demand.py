"""Watching the cluster's claims, and the pods that have no node."""

from collections.abc import Iterator, Set
from typing import NamedTuple

from dra_driver.controller.cache.inventory import Inventory
from dra_driver.kube.api import CLAIMS, CLAIMS_PAGE, PODS, Api
from dra_driver.kube.informer import Informer
from dra_driver.model.api.shares import USABLE_MEMORY
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.metrics import demand
from dra_driver.planning.metrics.node_metrics import Point


class _ClaimSummary(NamedTuple):
    key: tuple[str, str] | None
    """Only while it is pending."""
    pending: tuple[demand.PendingRequest, ...]
    holders: tuple[tuple[str, str], ...]
    wants_usable_memory: bool


def _if_waiting(whole: Object) -> demand.WaitingPod | None:
    """A pod that is gated, as by Kueue, does not wait for a node yet. A group that lacks only room does."""
    pod = Pod.of(whole)
    if (pod.gates and not pod.needs_nodes) or pod.is_terminating or pod.has_ended:
        return None
    return demand.WaitingPod([(pod.namespace, name) for name in pod.claim_names.values()], pod.needs_nodes)


class DemandCache:
    def __init__(self, api: Api, inventory: Inventory) -> None:
        self._slices = inventory.slices
        self._driver = inventory.driver
        self._pods = Informer(api, PODS, fields="spec.nodeName=", trim=_if_waiting)
        self._claims = Informer(api, CLAIMS, trim=self._trimmed, page=CLAIMS_PAGE)

    def start(self) -> None:
        self._pods.start()
        self._claims.start()

    def points(self, classes: Set[str], pools: Set[str]) -> Iterator[Point]:
        """None until they are known, since 0 would have nodes removed."""
        if self._pods.synced.is_set() and self._claims.synced.is_set():
            pending = {each.key: each.pending for each in self._claims.objects if each.key}
            yield from demand.demand_points(self._pods.objects, pending, classes, pools)

    def holders(self, ignored: Set[str] = frozenset()) -> list[str]:
        """Also of what NVIDIA's plugin prepared on a node that it has left, since only this driver can end those.

        `ignored` are pools of ResourceSlices.
        """
        if not (self._claims.synced.is_set() and self._slices.synced.is_set()):
            raise DriverError("the controller has not read the cluster's claims yet; its log says why")
        theirs = demand.nodes_of_another_plugin(self._slices.objects)
        held = (pair for each in self._claims.objects for pair in each.holders)
        return sorted({name for pool, name in held if pool not in theirs and pool not in ignored})

    def pending_for_usable_memory(self) -> int:
        return sum(each.wants_usable_memory for each in self._claims.objects)

    def _trimmed(self, whole: Object) -> _ClaimSummary:
        claim = ResourceClaim.of(whole)
        pending = demand.pending_requests(claim, self._driver)
        key = (claim.namespace, claim.name) if pending else None
        asked = (it.capacity for request in claim.requests for it in request.alternatives)
        wants_usable_memory = bool(pending) and any(USABLE_MEMORY in dict(each) for each in asked)
        return _ClaimSummary(key, pending, demand.holders_of(claim, self._driver), wants_usable_memory)
