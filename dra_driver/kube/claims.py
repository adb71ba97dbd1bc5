"""Finding the claims that are allocated on a node, which the API server cannot select."""

import threading
from collections.abc import Collection, Iterator

from dra_driver.kube.api import CLAIMS, CLAIMS_PAGE, PODS, RESOURCE_API, Api, namespaced
from dra_driver.model.common.objects import Object
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.model.kube.claim import Result, claim_names, results_of
from dra_driver.model.kube.pod import Pod

# In a rush of pods, a new connection for each would cost more than a wait for one that is open.
_requests = threading.Semaphore(4)
_LONGEST_WAIT_SECONDS = 0.5


def find_claim(api: Api, namespace: str, name: str) -> Object | None:
    is_acquired = _requests.acquire(timeout=_LONGEST_WAIT_SECONDS)
    try:
        return api.find(namespaced(RESOURCE_API, namespace, "resourceclaims", name))
    finally:
        if is_acquired:
            _requests.release()


def pods_using(api: Api, claim: Object, node: str) -> list[Pod]:
    """Those on that node for which the claim is reserved."""
    uids = {consumer["uid"] for consumer in claim["status"].get("reservedFor", ())}
    if not uids:
        return []
    path = namespaced("/api/v1", claim["metadata"]["namespace"], "pods")
    pods = api.get(path, fieldSelector=f"spec.nodeName={node}")["items"]
    return [Pod.of(pod) for pod in pods if pod["metadata"]["uid"] in uids]


def claims_near(api: Api, node: str, page: int = CLAIMS_PAGE) -> list[Object]:
    """The node's claims, among others.

    One page of claims also shows those whose pods are not bound yet. Beyond that, every node reading all of them would
    swamp the API server, so only the node's pods are followed.
    """
    listed = api.get(CLAIMS, limit=str(page))
    return [*listed["items"], *(_claims_of_pods(api, node) if listed["metadata"].get("continue") else ())]


def allocations_near(api: Api, node: str, page: int = CLAIMS_PAGE) -> list[Result]:
    """Without those for admin access, which keep no other claim off their devices."""
    results = (Result.of(result) for claim in claims_near(api, node, page) for result in results_of(claim))
    return [result for result in results if not result.admin_access]


def allocated_gpus(api: Api, node: str, driver: str, pools: Collection[str]) -> frozenset[str]:
    """The names of the node's GPUs that have such an allocation, prepared or not. `pools` are the node's."""
    results = (each for each in allocations_near(api, node) if each.driver == driver)
    return frozenset(gpu_name_of(each.device) for each in results if each.pool in pools)


def _claims_of_pods(api: Api, node: str) -> Iterator[Object]:
    pods = api.get(PODS, fieldSelector=f"spec.nodeName={node}")["items"]
    for namespace, name in {(pod["metadata"]["namespace"], name) for pod in pods for name in claim_names(pod).values()}:
        if claim := find_claim(api, namespace, name):
            yield claim
