"""The cluster's pools, classes, GPUs, slices and taints, watched once for all of the controller's parts."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from dra_driver.controller.cache.taints import Taints
from dra_driver.kube.api import CLASSES, DEVICES, POOLS, SLICES, Api
from dra_driver.kube.informer import Informer
from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.common.objects import Object
from dra_driver.planning.scheduling.scoring.facts import GpuFacts, Kind
from dra_driver.planning.status.pool_figures import GpuSummary
from dra_driver.planning.translation.fleet import GpuKind, kind_of

_FEW_GPUS = 500


class Inventory:
    def __init__(self, api: Api, driver: str) -> None:
        self.listeners: list[Callable[[], object]] = []
        self._kinds: dict[GpuKind, int] = {}
        """Numbered, since thousands of numbers are counted much faster."""
        self._shared: dict[Kind, Kind] = {}
        """One copy of each."""
        self.pools = Informer(api, POOLS, self._changed)
        self.classes = Informer(api, CLASSES, self._offers_changed)
        self.slices = Informer(api, SLICES, self._offers_changed, fields=f"spec.driver={driver}", metadata_only=True)
        self._devices = Informer(api, DEVICES, self._changed, fields=f"status.driver={driver}", trim=self._summarised)
        self.taints = Taints(api, driver, self.slices, self.classes, self._changed)

    def start(self) -> None:
        self.pools.start()
        self.classes.start()
        self.slices.start()
        self._devices.start()
        self.taints.start()

    @property
    def synced(self) -> bool:
        return all(mirror.synced.is_set() for mirror in (self.pools, self.classes, self.slices, self._devices))

    @property
    def is_stale(self) -> bool:
        return any(informer.is_stale for informer in (self.pools, self.classes, self.slices, self._devices))

    def pause(self, least: float) -> float:
        """Between rounds over all GPUs. More GPUs also change more often, so at a fixed pace the work would square."""
        return least * max(1, len(self._devices.objects) / _FEW_GPUS)

    def gpus(self) -> list[GpuSummary]:
        tainted = self.taints.gpus
        gpus = (each["summary"] for each in self._devices.objects if each)
        return [it._replace(is_tainted=True) if (it.node, it.name) in tainted else it for it in gpus]

    def facts(self) -> list[GpuFacts]:
        """A GPU that a rule taints offers nothing, like one that is unhealthy."""
        tainted = self.taints.gpus
        gpus = (each["facts"] for each in self._devices.objects if each)
        return [it._replace(kind=it.kind._replace(offers=())) if (it.node, it.name) in tainted else it for it in gpus]

    def kinds(self) -> dict[GpuKind, int]:
        """With how many GPUs each has."""
        counted = Counter(each["kind"] for each in self._devices.objects if each)
        return {kind: counted[number] for kind, number in list(self._kinds.items()) if number in counted}

    def _offers_changed(self) -> None:
        self.taints.wake()
        self._changed()

    def _changed(self) -> None:
        for listener in self.listeners:
            listener()

    def _summarised(self, device: Object) -> Object:
        with suppress(ValueError):  # one node's nonsense must not silence the rest
            status = DeviceStatus.model_validate(device.get("status"))
            facts = GpuFacts.of(status)
            return {
                "summary": GpuSummary.of(status),
                "kind": self._kinds.setdefault(kind_of(status), len(self._kinds)),
                "facts": facts._replace(kind=self._shared.setdefault(facts.kind, facts.kind)),
            }
        return {}
