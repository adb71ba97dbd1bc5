"""What GPUDevices keep from the scheduler while pods are moved: reserved GPUs, and claims on cordoned ones."""

from collections.abc import Iterable, Set
from typing import NamedTuple

from dra_driver.model.api.maintenance.device_spec import Reservation
from dra_driver.model.api.teams.admission import RESERVED, Admission
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.pod import Pod

SPARE_SECONDS = 120  # for a reservation, after the grace period of the pods that are moved


class ReservedGpu(NamedTuple):
    node: str
    name: str
    reservation: Reservation

    @property
    def admission(self) -> Admission:
        """As it would stand on the pod, so that the webhook and the queue keep other pods off the GPU."""
        until = self.reservation.until.timestamp()
        return Admission(uid=self.reservation.pod, state=RESERVED, node=self.node, gpus=(self.name,), until=until)


def holder_of(reservation: Reservation, pods: Iterable[Pod]) -> Pod | None:
    """The pod that the GPU is kept for. None if that has gone, or has yet to be made."""
    staying = (each for each in pods if not each.is_terminating)
    if not reservation.owner:
        return next((each for each in staying if each.uid == reservation.pod), None)
    owned = (each for each in staying if each.controller and each.controller.uid == reservation.owner)
    later = (each for each in owned if each.created > (reservation.created_after or ""))
    return min(later, key=lambda each: (each.created, not each.node_name, each.name), default=None)


class Cordoned(NamedTuple):
    """A claim that several pods name stays allocated while any has it, so no new pod may join it on such a device."""

    gpus: Set[tuple[str, str]] = frozenset()
    """By resource pool and name."""
    claims: Set[str] = frozenset()
    """By UID."""

    def covers(self, claim: ResourceClaim, driver: str) -> bool:
        gpus = ((each.pool, gpu_name_of(each.device)) for each in claim.held(driver))
        return (claim.uid in self.claims and bool(claim.results)) or not self.gpus.isdisjoint(gpus)
