"""What waiting pods ask for, and who holds GPUs, from as little of each claim as will do."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from dra_driver.model.common.names import EXTENDED_CLASS, GPU_CLASS, MIG_CLASS, SHARE_CLASS
from dra_driver.model.common.objects import Object
from dra_driver.model.common.owners import nodes_with_slices
from dra_driver.model.common.quantity import parse_quantity
from dra_driver.model.kube.claim import results_of
from dra_driver.planning.metrics.node_metrics import Point

DEMAND_METRICS = {
    "gpu_dra_pending_pods": "Pods that wait for the scheduler, with a claim for the class that is not allocated.",
    "gpu_dra_pending_devices": "Devices that their claims ask for.",
    "gpu_dra_pending_memory_bytes": "Memory that their claims ask for by amount.",
}

_CLASSES = (GPU_CLASS, SHARE_CLASS, MIG_CLASS)
_POOL = re.compile(r"""\.\??pool(?:\.orValue\([^)]*\))?\s*==\s*['"]([^'"]{1,63})['"]""")
_PROFILE = re.compile(r"""profile['"\]]*(?:\.orValue\([^)]*\))?\s*==\s*['"]([^'"]+)['"]""")


class Need(NamedTuple):
    """Of one request. Of its alternatives, the first."""

    device_class: str
    pool: str
    devices: int
    memory_bytes: int
    """Of all of them."""
    compute: int = 0
    """Percent of each."""
    profile: str = ""


def needs_of(claim: Object, driver: str) -> tuple[Need, ...]:
    """Empty once it is allocated."""
    return () if results_of(claim) else requested(claim, driver)


def profile_in(selectors: Iterable[str]) -> str | None:
    return next((match[1] for match in map(_PROFILE.search, selectors) if match), None)


def requested(claim: Object, driver: str) -> tuple[Need, ...]:
    requests = claim["spec"].get("devices", {}).get("requests") or ()
    return tuple(_need(each.get("exactly") or each["firstAvailable"][0], driver) for each in requests)


def _need(way: Object, driver: str) -> Need:
    name = way["deviceClassName"]
    count = way.get("count", 1)
    memory = 0
    selectors = [each.get("cel", {}).get("expression", "") for each in way.get("selectors", ())]
    named = _POOL.search(" ".join(selectors))
    amounts = way.get("capacity", {}).get("requests", {})
    compute = 0
    pool = name.removesuffix(f".pool.{driver}") if name.endswith(f".pool.{driver}") else named[1] if named else ""
    with suppress(ValueError):
        memory = parse_quantity(amounts.get("memory", 0))
        compute = parse_quantity(amounts.get("compute", 0))
    # Both are whole GPUs, and an autoscaler that follows the general class must see all who wait for one.
    name = GPU_CLASS if name == EXTENDED_CLASS else name
    return Need(name, pool, count, memory * count, compute, profile_in(selectors) or "")


def holders_of(claim: Object, driver: str) -> tuple[tuple[str, str], ...]:
    """Pairs of pool and holder: one of its pods, or else itself."""
    namespace = claim["metadata"]["namespace"]
    pools = {it["pool"] for it in results_of(claim) if it["driver"] == driver}
    users = [f"{namespace}/{each['name']}" for each in claim.get("status", {}).get("reservedFor", ())]
    return tuple(product(sorted(pools), users or [f"claim {namespace}/{claim['metadata']['name']}"]))


def nodes_of_another_plugin(slices: Iterable[Object]) -> set[str]:
    """NVIDIA's, under the same driver name, has its slices' names generated, and pools named after the node alone."""
    return nodes_with_slices(each for each in slices if "generateName" in each["metadata"])


def demand_points(
    pods: Iterable[Iterable[tuple[str, str]]],
    needs: Mapping[tuple[str, str], tuple[Need, ...]],
    classes: Set[str],
    pools: Set[str],
) -> Iterator[Point]:
    """Each of `pods` is the keys of its claims. The usual series are there at 0, as they must be to scale from zero.

    No tenant can add a series: a class that does not exist is left out, and a pool that does not counts as none.
    """
    waiting, devices, memory = (Counter[tuple[str, str]]() for _ in range(3))
    seen = set()
    for keys in pods:
        places = set()
        for key in keys:
            for need in (need for need in needs.get(key, ()) if need.device_class in (*classes, *_CLASSES)):
                places.add(place := (need.pool if need.pool in pools else "", need.device_class))
                devices[place] += need.devices * (key not in seen)
                memory[place] += need.memory_bytes * (key not in seen)
            seen.add(key)
        waiting.update(places)
    own_classes = {(pool, name) for name in classes if (pool := name.partition(".pool.")[0]) != name and pool in pools}
    for place in sorted({*product(("", *pools), _CLASSES), *own_classes, *waiting}):
        for name, counted in zip(DEMAND_METRICS, (waiting, devices, memory), strict=True):
            yield name, {"pool": place[0], "class": place[1]}, counted[place]
