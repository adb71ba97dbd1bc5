"""The validating webhook for allocations. It sees what the scheduler really chose, so no way of asking gets past it."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from dra_driver.model.api.teams.admission import Admission, admission_of
from dra_driver.model.common.objects import Object
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.model.kube.claim import EXTENDED, ResourceClaim
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.queueing.bookings import is_known
from dra_driver.planning.queueing.quotas import spelt
from dra_driver.planning.queueing.teams import Teams
from dra_driver.planning.slices.resource_slices import pool_names


@dataclass(frozen=True)
class AllocationContext:
    driver: str
    teams: Teams
    reservations: Sequence[Admission]
    """Those that have not run out."""
    pod: Callable[[str], Object | None]
    """By name, in the claim's namespace, as the API server has it now."""


class _Consumer(NamedTuple):
    pod: Pod
    charges: dict[str, int] | None
    """What its admission allows for the claim."""


def why_refused(manifest: Object, context: AllocationContext, *, is_of_the_controller: bool) -> str | None:
    """`manifest` is a claim that is getting its allocation."""
    claim = ResourceClaim.of(manifest)
    teams = context.teams
    results = claim.held(context.driver)
    closed = teams.closed_pools(claim.namespace)
    has_quota = teams.has_quota(claim.namespace)
    if (closed or has_quota) and not all(is_known(each, teams.sizes) for each in results):
        return "the GPU has no GPUDevice yet, so its pool and its size are not known"
    bookings = teams.bookings(results)
    if pool := next((each.pool for each in bookings if each.pool in closed), None):
        return f"GPUPool {pool} is kept for other namespaces"
    if why := _why_held(claim, {each.pool for each in bookings}, context):
        return why
    uids = {each.uid for each in claim.reserved_for}
    for result in results:
        on_node = (each for each in context.reservations if result.pool in pool_names(each.node, context.driver))
        holders = [each for each in on_node if gpu_name_of(result.device) in each.gpus]
        others = [each for each in holders if each.uid not in uids]
        # Where the controller allocates for another pod, the scheduler could choose the same device at the same time.
        if others and (others == holders or (any(each.allocates for each in others) and not is_of_the_controller)):
            return f"{gpu_name_of(result.device)} is reserved for another pod"
    if not (has_quota and results):
        return None
    consumer = _first_consumer(claim, context)
    if not consumer or consumer.charges is None:
        quota = next(each for each in teams.quotas_of(claim.namespace) if not each.is_dry_run)
        return f"the pod waits for its turn under {quota}; kubectl gpu why says more"
    for entry, amount in teams.charge(claim.namespace, bookings, [consumer.pod]).items():
        if entry in teams.limits and amount > consumer.charges.get(entry, 0):
            quota, resource = teams.entries[entry]
            return f"these devices would book {spelt(resource, amount)}, more than the pod was given of {quota}"
    return None


def _why_held(claim: ResourceClaim, pools: Set[str], context: AllocationContext) -> str | None:
    teams = context.teams
    consumer = _first_consumer(claim, context) if pools & teams.holds.keys() else None
    holding = teams.holding_pools(consumer.pod.priority) & pools if consumer else None
    return teams.why_held(min(holding)) if holding else None


def _first_consumer(claim: ResourceClaim, context: AllocationContext) -> _Consumer | None:
    """The scheduler allocates a claim for one pod. Of a claim that the pod does not name, it is the scheduler's own."""
    for consumer in claim.reserved_for[:1]:
        found = context.pod(consumer.name) if consumer.resource == "pods" else None
        pod = Pod.of(found) if found else None
        if pod and pod.uid == consumer.uid and not pod.node_name:
            admission = admission_of(pod)
            is_named = any(each.claim == claim.name for each in pod.claims if each.name != EXTENDED)
            return _Consumer(pod, admission.charges.get(claim.name if is_named else EXTENDED) if admission else None)
    return None
