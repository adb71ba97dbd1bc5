"""What waiting pods ask for, and who holds GPUs, from as little of each claim as will do."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import product
from typing import NamedTuple

from dra_driver.model.common.names import EXTENDED_CLASS, GPU_CLASS, MIG_CLASS, SHARE_CLASS, pool_of_class
from dra_driver.model.common.objects import Object, nodes_with_slices
from dra_driver.model.common.quantity import TOO_LARGE
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.request import ExactRequest
from dra_driver.planning.metrics.node_metrics import Point

DEMAND_METRICS = {
    "gpu_dra_pending_pods": "Pods that wait for the scheduler, with a claim for the class that is not allocated.",
    "gpu_dra_pending_devices": "Devices that their claims ask for.",
    "gpu_dra_pending_memory_bytes": "Memory that their claims ask for by amount.",
    "gpu_dra_pending_group_pods": "Those of the pods that start only once there is room for their whole PodGroup.",
}

_CLASSES = (GPU_CLASS, SHARE_CLASS, MIG_CLASS)
_POOL = re.compile(r"""\.\??pool(?:\.orValue\([^)]*\))?\s*==\s*['"]([^'"]{1,63})['"]""")


class PendingRequest(NamedTuple):
    """Of one request. Of its alternatives, the first."""

    device_class: str
    pool: str
    devices: int
    memory_bytes: int
    """Of all of them."""


class WaitingPod(NamedTuple):
    claims: list[tuple[str, str]]
    """The namespace and name of each."""
    waits_with_a_group: bool


def pending_requests(claim: ResourceClaim, driver: str) -> tuple[PendingRequest, ...]:
    """Empty once it is allocated."""
    return () if claim.results else tuple(_pending(each.alternatives[0], driver) for each in claim.requests)


def _pending(request: ExactRequest, driver: str) -> PendingRequest:
    named = _POOL.search(" ".join(request.selectors))
    pool = pool_of_class(request.device_class, driver) or (named[1] if named else "")
    # Both are whole GPUs, and an autoscaler that follows the general class must see all who wait for one.
    name = GPU_CLASS if request.device_class == EXTENDED_CLASS else request.device_class
    count = request.count or 1
    memory = dict(request.capacity).get("memory", 0)
    return PendingRequest(name, pool, count, count * memory if memory < TOO_LARGE else 0)


def holders_of(claim: ResourceClaim, driver: str) -> tuple[tuple[str, str], ...]:
    """Pairs of pool and holder: one of its pods, or else itself."""
    pools = {each.pool for each in claim.results if each.driver == driver}
    users = [f"{claim.namespace}/{each.name}" for each in claim.reserved_for]
    return tuple(product(sorted(pools), users or [f"claim {claim.namespace}/{claim.name}"]))


def nodes_of_another_plugin(slices: Iterable[Object]) -> set[str]:
    """NVIDIA's, under the same driver name, has its slices' names generated, and pools named after the node alone."""
    return nodes_with_slices(each for each in slices if "generateName" in each["metadata"])


def demand_points(
    pods: Iterable[WaitingPod],
    requests: Mapping[tuple[str, str], tuple[PendingRequest, ...]],
    classes: Set[str],
    pools: Set[str],
) -> Iterator[Point]:
    """The usual series are there at 0, as they must be to scale from zero.

    No tenant can add a series: a class that does not exist is left out, and a pool that does not counts as none.
    """
    waiting = Counter[tuple[str, str]]()
    devices = Counter[tuple[str, str]]()
    memory = Counter[tuple[str, str]]()
    grouped = Counter[tuple[str, str]]()
    seen = set()
    for pod in pods:
        places = set()
        for key in pod.claims:
            for each in (each for each in requests.get(key, ()) if each.device_class in (*classes, *_CLASSES)):
                place = each.pool if each.pool in pools else "", each.device_class
                places.add(place)
                devices[place] += each.devices * (key not in seen)
                memory[place] += each.memory_bytes * (key not in seen)
            seen.add(key)
        waiting.update(places)
        grouped.update(places if pod.waits_with_a_group else ())
    own_classes = {(pool, name) for name in classes for pool in pools if name.startswith(f"{pool}.pool.")}
    for place in sorted({*product(("", *pools), _CLASSES), *own_classes, *waiting}):
        for name, counted in zip(DEMAND_METRICS, (waiting, devices, memory, grouped), strict=True):
            yield name, {"pool": place[0], "class": place[1]}, counted[place]
