"""The cluster's pools, classes, GPUs and slices, watched once for all of the controller's parts."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from dra_driver.kube.api import CLASSES, DEVICES, POOLS, SLICES, Api, Object
from dra_driver.kube.mirror import Mirror
from dra_driver.model.device import DeviceStatus
from dra_driver.planning.packing.facts import GpuFacts, Kind
from dra_driver.planning.pool_figures import GpuSummary
from dra_driver.planning.translation.fleet import GpuKind, kind_of

_FEW_GPUS = 500


class Inventory:
    def __init__(self, api: Api, driver: str) -> None:
        self.listeners: list[Callable[[], object]] = []
        self._kinds: dict[GpuKind, int] = {}
        """Numbered, since thousands of numbers are counted much faster."""
        self._shared: dict[Kind, Kind] = {}
        """One copy of each."""
        self.pools = Mirror(api, POOLS, self._changed)
        self.classes = Mirror(api, CLASSES, self._changed)
        self.slices = Mirror(api, SLICES, self._changed, fields=f"spec.driver={driver}", metadata_only=True)
        self._devices = Mirror(api, DEVICES, self._changed, fields=f"status.driver={driver}", trim=self._summarised)

    def start(self) -> None:
        self.pools.start()
        self.classes.start()
        self.slices.start()
        self._devices.start()

    @property
    def synced(self) -> bool:
        return all(mirror.synced.is_set() for mirror in (self.pools, self.classes, self.slices, self._devices))

    def pause(self, least: float) -> float:
        """Between rounds over all GPUs. More GPUs also change more often, so at a fixed pace the work would square."""
        return least * max(1, len(self._devices.objects) / _FEW_GPUS)

    def gpus(self) -> list[GpuSummary]:
        return [each["summary"] for each in self._devices.objects if each]

    def facts(self) -> list[GpuFacts]:
        return [each["facts"] for each in self._devices.objects if each]

    def kinds(self) -> dict[GpuKind, int]:
        """With how many GPUs each has."""
        counted = Counter(each["kind"] for each in self._devices.objects if each)
        return {kind: counted[number] for kind, number in list(self._kinds.items()) if number in counted}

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
