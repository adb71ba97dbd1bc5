"""Pods that ask for GPUs, with their owners and what they hold."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dra_driver.model.api.device import Tenancy
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.request import ExactRequest
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.views.fleet import FleetGpu

OWNER_KINDS = {"/apis/apps/v1": ("replicasets", "deployments", "statefulsets"), "/apis/batch/v1": ("jobs",)}
"""Those that other controllers make, and whose own owners are therefore looked up."""

_DEEPEST = 8


class Owner(NamedTuple):
    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


class GpuTenant(NamedTuple):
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
    requests: Mapping[str, Sequence[ExactRequest]]
    """The first choice of each request, by a key that pods with one claim have in common."""
    holds: Sequence[GpuTenant]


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
    pods: Iterable[Object], snapshot: Snapshot, owners: Iterable[Object], fleet: Sequence[FleetGpu]
) -> list[GpuPod]:
    holds = defaultdict(list)
    for gpu in fleet:
        for tenant in gpu.status.tenants:
            holds[tenant.claim_uid].append(GpuTenant(gpu, tenant))
    by_uid = {each["metadata"]["uid"]: each for each in owners}
    found = []
    for manifest in pods:
        pod = Pod.of(manifest)
        requests = {}
        held = list[GpuTenant]()
        for each in snapshot.claims_of(pod):
            key = each.claim.uid if each.claim else f"{pod.uid}/{each.entry}"
            first = [request.alternatives[0] for request in each.requests]
            if ours := [request for request in first if request.device_class in snapshot.gpu_classes or key in holds]:
                requests[key] = ours
            if pod.node_name and not pod.has_ended:
                held += holds.get(key, ())
        if requests:
            owner, since = _owner_of(manifest, by_uid)
            phase = "Terminating" if pod.is_terminating else pod.phase
            found.append(GpuPod(pod.name, owner, phase, pod.created, since, pod.node_name, requests, held))
    return sorted(found, key=lambda pod: (pod.owner, pod.name))
