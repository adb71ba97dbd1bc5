"""Whether a claim that kubelet never unprepared is gone, and whether anything still runs on its devices."""

from collections.abc import Collection, Set

from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.state.record import PreparedClaim
from dra_driver.planning.gpu.view import GpuView


def devices_of(claim: ResourceClaim, driver: str, pools: Collection[str]) -> set[str]:
    """Those that it has in `pools`."""
    return {each.device for each in claim.results if each.driver == driver and each.pool in pools}


def is_allocated(claim: ResourceClaim, uid: str, prepared: PreparedClaim, driver: str, pools: Collection[str]) -> bool:
    """Whether `claim` is the one that was prepared, and still has any of those devices. `pools` are the node's."""
    return claim.uid == uid and not devices_of(claim, driver, pools).isdisjoint(use.device for use in prepared.uses)


def is_in_use(uid: str, view: GpuView, busy_instances: Set[int | None], idle_ledgers: Set[str]) -> bool:
    """NVML cannot tell whose a process on a shared device is. There a ledger decides, and without one any process does.

    `idle_ledgers` are the labels of the claim's ledgers that count memory, and have no live process.
    """
    prepared = view.record.claims[uid]
    for use in prepared.uses:
        if use.ref.slot:
            instance = view.state.instance_at(use.ref.slot)
            is_busy = instance is not None and bool({instance.id, None} & busy_instances)
        else:
            is_busy = bool(busy_instances)
        has_neighbour = any(other != uid and each.ref == use.ref for other, each in view.record.uses(released=False))
        if is_busy and not (has_neighbour and prepared.account_of(use) in idle_ledgers):
            return True
    return False
