"""Having kube-scheduler try again the pods that it has set aside, though they fit.

While a webhook refuses one pod's allocation, the devices seem taken to any other pod. Nothing tells the scheduler that
they are free again, and it would try that pod only five minutes later. A change to a DeviceClass makes it try at once.
"""

from collections.abc import Iterable

from dra_driver.controller.cache.inventory import Inventory
from dra_driver.kube.api import CLASSES, Api
from dra_driver.model.api.teams.admission import admission_of
from dra_driver.model.common.names import API_GROUP
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.scheduling.device_classes import DeviceClasses
from dra_driver.system.concurrency.backoff import Backoff
from dra_driver.system.logs import Notices

_ANNOTATION = f"{API_GROUP}/requeued-at"
_PAUSE_SECONDS = (0.5, 300)


def _has_reservation(pod: Pod) -> bool:
    admission = admission_of(pod)
    return bool(admission and admission.gpus)


class Requeuer:
    def __init__(self, api: Api, inventory: Inventory) -> None:
        self._api = api
        self._inventory = inventory
        self._notices = Notices()
        self._backoffs: dict[tuple[str, bool], Backoff] = {}
        """By UID and whether it has a reservation. They grow, since the controller does not see every obstacle."""

    @property
    def next_due(self) -> float | None:
        return min((each.remaining for each in self._backoffs.values()), default=None)

    def follow(self, overlooked: Iterable[Pod]) -> None:
        """One that has only just come to fit is most likely being scheduled."""
        pods = {(each.uid, _has_reservation(each)): each for each in overlooked}
        self._backoffs = {key: self._backoffs.get(key) or self._begun(pod) for key, pod in pods.items()}
        if self.next_due != 0:
            return
        for backoff in self._backoffs.values():
            if backoff.remaining < _PAUSE_SECONDS[0]:
                backoff.failed()
        change = {"metadata": {"annotations": {_ANNOTATION: self._api.clock.now().isoformat()}}}
        with self._notices.catching("cannot have the scheduler try again"):
            for name in sorted(DeviceClasses.of(self._inventory.classes.objects, self._inventory.driver).ours)[:1]:
                self._api.request("PATCH", f"{CLASSES}/{name}", change)

    def _begun(self, pod: Pod) -> Backoff:
        """GPUs that are reserved for it stand empty until it has them or its admission expires."""
        first, longest = _PAUSE_SECONDS
        backoff = Backoff(first, first if _has_reservation(pod) else longest, self._api.clock)
        backoff.failed()
        return backoff
