"""The pods that hold a GPU, by the claims that the scheduler has allocated."""

from collections import defaultdict
from collections.abc import Iterable, Set
from datetime import datetime
from functools import cached_property

from dra_driver.model.common.objects import timestamp
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.model.kube.claim import EXTENDED, ResourceClaim
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.resource_slice import ResourceSlice
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.planning.slices.resource_slices import pool_names


class GpuHolders:
    """A claim with adminAccess holds nothing."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def claims_on(self, node: str, gpu: str) -> list[ResourceClaim]:
        pools = pool_names(node, self._snapshot.driver)
        return [claim for pool in pools for claim in self._claims.get(pool, {}).get(gpu, ())]

    def pods_on(self, node: str, gpu: str, only: Set[str] | None = None) -> list[Pod]:
        """Also those that are ending. With `only`, those of the claims with these UIDs."""
        return self.pods_of(each for each in self.claims_on(node, gpu) if only is None or each.uid in only)

    def pods_of(self, claims: Iterable[ResourceClaim]) -> list[Pod]:
        uids = set()
        for claim in claims:
            uids |= {each.uid for each in claim.reserved_for}
            # One that is reserved for a PodGroup does not name its pods.
            if any(each.resource != "pods" for each in claim.reserved_for):
                uids |= self._users.get((claim.namespace, claim.name), set())
        return sorted((self.pods[uid] for uid in uids if uid in self.pods), key=str)

    def claims_of(self, pod: Pod) -> list[ResourceClaim]:
        """Those of a pod that has its node."""
        pools = pool_names(pod.node_name or "", self._snapshot.driver)
        on_node = (claim for pool in pools for claims in self._claims.get(pool, {}).values() for claim in claims)
        return [each for each in on_node if each.namespace == pod.namespace and each.name in pod.claim_names.values()]

    def is_offered(self, node: str, gpu: str) -> bool:
        """While it is, the replacement of a pod could get it."""
        return any(device.gpu == gpu for each in self._slices.get(node, ()) for device in each.devices)

    def joined_claim(self, pod: Pod, node: str, gpu: str, since: datetime | None) -> str | None:
        """The name of one on that GPU which the pod has joined since then. Its replacement would only do so again."""
        named = {each.claim for each in pod.claims if not each.template and each.name != EXTENDED}
        is_new = since and pod.created >= timestamp(since)
        return next((it.name for it in self.claims_on(node, gpu) if is_new and it.name in named), None)

    @cached_property
    def pods(self) -> dict[str, Pod]:
        """By UID."""
        return {each.uid: each for each in self._snapshot.pods}

    @cached_property
    def _claims(self) -> dict[str, dict[str, list[ResourceClaim]]]:
        """By resource pool and GPU."""
        found = defaultdict[str, dict[str, list[ResourceClaim]]](dict)
        for claim in self._snapshot.claims:
            for pool, gpu in {(each.pool, gpu_name_of(each.device)) for each in claim.held(self._snapshot.driver)}:
                found[pool].setdefault(gpu, []).append(claim)
        return found

    @cached_property
    def _slices(self) -> dict[str | None, list[ResourceSlice]]:
        found = defaultdict[str | None, list[ResourceSlice]](list)
        for each in self._snapshot.slices:
            found[each.node].append(each)
        return found

    @cached_property
    def _users(self) -> dict[tuple[str, str], set[str]]:
        """By the namespace and name of a claim, the UIDs of the pods that have it and a node."""
        found = defaultdict(set)
        for pod in (each for each in self._snapshot.pods if each.node_name):
            for name in pod.claim_names.values():
                found[pod.namespace, name].add(pod.uid)
        return found


def why_left(pod: Pod, claim: str) -> str:
    """Of a pod that has joined that claim."""
    return f"{pod} has joined the claim {claim}, which keeps the GPU until all of its pods are stopped together"
