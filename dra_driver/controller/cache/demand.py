"""Watching the cluster's claims, and the pods that have no node."""

from collections.abc import Iterator, Set

from dra_driver.controller.cache.inventory import Inventory
from dra_driver.kube.api import PODS, RESOURCE_API, Api
from dra_driver.kube.informer import Informer
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.claim import claim_names
from dra_driver.planning.metrics.demand import demand_points, holders_of, needs_of, nodes_of_another_plugin
from dra_driver.planning.metrics.node_metrics import Point

_PAGE = 100  # a tenant can make each claim 640 KiB


def _claims_of(pod: Object) -> Object:
    """A pod that is gated, as by Kueue, does not wait for a node yet."""
    metadata = pod["metadata"]
    has_ended = pod["status"].get("phase") in ("Succeeded", "Failed")
    if pod["spec"].get("schedulingGates") or "deletionTimestamp" in metadata or has_ended:
        return {}
    return {"claims": [(metadata["namespace"], name) for name in claim_names(pod).values()]}


class DemandCache:
    def __init__(self, api: Api, inventory: Inventory, driver: str) -> None:
        self._slices = inventory.slices
        self._driver = driver
        self._pods = Informer(api, PODS, lambda: None, fields="spec.nodeName=", trim=_claims_of)
        self._claims = Informer(api, f"{RESOURCE_API}/resourceclaims", lambda: None, trim=self._trimmed, page=_PAGE)

    def start(self) -> None:
        self._pods.start()
        self._claims.start()

    def points(self, classes: Set[str], pools: Set[str]) -> Iterator[Point]:
        """None until they are known, since 0 would have nodes removed."""
        if self._pods.synced.is_set() and self._claims.synced.is_set():
            needs = {each["key"]: each["needs"] for each in self._claims.objects if "needs" in each}
            yield from demand_points((each["claims"] for each in self._pods.objects if each), needs, classes, pools)

    def holders(self) -> list[str]:
        """Also of what NVIDIA's plugin prepared on a node that it has left, since only this driver can end those."""
        if not (self._claims.synced.is_set() and self._slices.synced.is_set()):
            raise DriverError("the controller has not read the cluster's claims yet; its log says why")
        theirs = nodes_of_another_plugin(self._slices.objects)
        held = (pair for each in self._claims.objects for pair in each.get("holders", ()))
        return sorted({name for pool, name in held if pool not in theirs})

    def _trimmed(self, claim: Object) -> Object:
        if needs := needs_of(claim, self._driver):
            return {"key": (claim["metadata"]["namespace"], claim["metadata"]["name"]), "needs": needs}
        return {"holders": holders} if (holders := holders_of(claim, self._driver)) else {}
