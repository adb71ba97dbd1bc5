"""Pods that ask for GPUs, with their owners and what they hold."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from dra_driver.model.api.device import Tenancy
from dra_driver.model.common.objects import Object
from dra_driver.views.fleet import FleetGpu, tenancies
from dra_driver.views.requests import Ask, by_name, claims_of, requests_of

OWNER_KINDS = {
    "ReplicaSet": ("/apis/apps/v1", "replicasets"),
    "Deployment": ("/apis/apps/v1", "deployments"),
    "StatefulSet": ("/apis/apps/v1", "statefulsets"),
    "Job": ("/apis/batch/v1", "jobs"),
}
"""Those that other controllers make, and whose own owners are therefore looked up."""

_DEEPEST = 8


class Owner(NamedTuple):
    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


class Hold(NamedTuple):
    gpu: FleetGpu
    tenant: Tenancy


@dataclass(frozen=True)
class GpuPod:
    name: str
    owner: Owner
    phase: str
    created: str
    owner_created: str | None
    node: str | None
    asks: Mapping[str, Sequence[Ask]]
    """The first choice of each request, by a key that pods with one claim have in common."""
    holds: Sequence[Hold]


def _owner_of(pod: Object, owners: Mapping[str, Object]) -> tuple[Owner, str | None]:
    """With its time of creation, if that is known. Each run of a CronJob is a job of its own."""
    metadata = pod["metadata"]
    namespace = metadata["namespace"]
    kind = "Pod"
    name = metadata["name"]
    for _ in range(_DEEPEST):
        references = metadata.get("ownerReferences", ())
        parent = next((each for each in references if each.get("controller")), next(iter(references), None))
        if not parent or parent["kind"] in ("CronJob", "Node"):
            break
        kind = parent["kind"]
        name = parent["name"]
        metadata = owners[parent["uid"]]["metadata"] if parent["uid"] in owners else {}
    return Owner(namespace, kind, name), metadata.get("creationTimestamp")


def gpu_pods(
    pods: Iterable[Object],
    claims: Iterable[Object],
    templates: Iterable[Object],
    owners: Iterable[Object],
    classes: Set[str],
    fleet: Sequence[FleetGpu],
) -> list[GpuPod]:
    holds = defaultdict(list)
    for gpu, tenant in tenancies(fleet):
        holds[tenant.claim_uid].append(Hold(gpu, tenant))
    named = by_name(claims)
    sources = by_name(templates)
    by_uid = {each["metadata"]["uid"]: each for each in owners}
    found = []
    for pod in pods:
        metadata = pod["metadata"]
        phase = pod.get("status", {}).get("phase", "Pending")
        asks = {}
        held = list[Hold]()
        for each in claims_of(pod, named, sources):
            key = each.claim["metadata"]["uid"] if each.claim else f"{metadata['uid']}/{each.entry}"
            first = [request.asks[0] for request in requests_of(each.entry, each.spec or {})]
            if ours := [ask for ask in first if ask.device_class in classes or key in holds]:
                asks[key] = ours
            if pod["spec"].get("nodeName") and phase not in ("Succeeded", "Failed"):
                held += holds.get(key, ())
        if asks:
            owner, since = _owner_of(pod, by_uid)
            phase = "Terminating" if "deletionTimestamp" in metadata else phase
            created = metadata["creationTimestamp"]
            node = pod["spec"].get("nodeName")
            found.append(GpuPod(metadata["name"], owner, phase, created, since, node, asks, held))
    return sorted(found, key=lambda pod: (pod.owner, pod.name))
