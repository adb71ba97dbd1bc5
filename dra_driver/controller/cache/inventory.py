"""The cluster's pools, classes, GPUs, slices and taints, watched once for all of the controller's parts."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, get_args

from dra_driver.controller.cache.taints import Taints
from dra_driver.kube.api import CLASSES, DEVICES, POOLS, SLICES, Api
from dra_driver.kube.informer import Informer
from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.api.pool import REPORT_ANNOTATION, NodeReport, Packing
from dra_driver.model.common.objects import Object, nodes_with_slices
from dra_driver.model.kube.resource_slice import ResourceSlice
from dra_driver.planning.maintenance.state import GpuDevice
from dra_driver.planning.queueing.bookings import GpuSize, sizes_of
from dra_driver.planning.scheduling.eviction.reservations import Cordoned, ReservedGpu
from dra_driver.planning.slices.resource_slices import pool_names
from dra_driver.planning.status.pool_figures import GpuSummary
from dra_driver.planning.translation.fleet import GpuKind, kind_of

_FEW_GPUS = 500
_SLICES_PAGE = 10  # one with partitions is over 100 KiB


class _Gpu(NamedTuple):
    summary: GpuSummary
    kind: int
    device: GpuDevice


class Inventory:
    def __init__(self, api: Api, driver: str) -> None:
        self.driver = driver
        self._clock = api.clock
        self.listeners: list[Callable[[], object]] = []
        self._kinds: dict[GpuKind, int] = {}
        """Numbered, since thousands of numbers are counted much faster."""
        self.sizes: dict[tuple[str, str], GpuSize] = {}
        """Also of some GPUs that have gone, whose claims may still be allocated."""
        self._most_sizes = 2 * _FEW_GPUS
        self._device_changes = 0
        self._restricted: tuple[int, list[GpuDevice]] = 0, []
        self.pools = Informer(api, POOLS, self._changed)
        self.classes = Informer(api, CLASSES, self._changed)
        ours = f"spec.driver={driver}"
        self.slices = Informer(api, SLICES, self._changed, fields=ours, metadata_only=True)
        self.whole_slices = Informer(api, SLICES, self._changed, fields=ours, trim=ResourceSlice.of, page=_SLICES_PAGE)
        """Dear, and so started by whoever first needs it."""
        self._devices = Informer(
            api, DEVICES, self._devices_changed, fields=f"status.driver={driver}", trim=self._summarised
        )
        self._informers = (self.pools, self.classes, self.slices, self._devices)
        self.taints = Taints(api, driver, self.whole_slices, self.classes, self._changed)

    def start(self) -> None:
        for informer in self._informers:
            informer.start()
        self.taints.start()

    @property
    def synced(self) -> bool:
        return all(informer.synced.is_set() for informer in self._informers)

    @property
    def is_stale(self) -> bool:
        return any(informer.is_stale for informer in self._informers)

    def pause(self, least: float) -> float:
        """Between passes over all GPUs. More GPUs also change more often, so at a fixed pace the work would square."""
        return least * max(1, len(self._devices.objects) / _FEW_GPUS)

    def gpus(self) -> list[GpuSummary]:
        tainted = self.taints.gpus
        gpus = (each.summary for each in self._devices.objects)
        return [it._replace(is_tainted=True) if (it.node, it.name) in tainted else it for it in gpus]

    def served_gpus(self) -> list[GpuSummary]:
        """Those of the nodes that have slices. kubelet removes a node's slices once its plugin has gone."""
        serving = nodes_with_slices(self.slices.objects)
        return [each.summary for each in self._devices.objects if each.summary.node in serving]

    def devices(self) -> list[GpuDevice]:
        return [each.device for each in self._devices.objects]

    def restricted(self) -> list[GpuDevice]:
        """Those with a cordon or a reservation. The webhooks ask for each pod, so they are cached."""
        changes = self._device_changes
        if self._restricted[0] != changes:
            self._restricted = changes, [it for it in self.devices() if it.spec.cordons or it.spec.reservation]
        return self._restricted[1]

    def placements(self) -> dict[str, str]:
        """By pool."""
        named = {pool["metadata"]["name"]: pool["spec"].get("placement") for pool in self.pools.objects}
        return {name: placement for name, placement in named.items() if placement in get_args(Packing)}

    def reserved_gpus(self) -> list[ReservedGpu]:
        now = self._clock.now()
        found = ((each, each.spec.reservation) for each in self.restricted())
        return [ReservedGpu(gpu.node, gpu.name, each) for gpu, each in found if each and now < each.until]

    def cordoned(self) -> Cordoned:
        whole = (each for each in self.restricted() if each.spec.why_cordoned)
        gpus = {(pool, each.name) for each in whole for pool in pool_names(each.node, self.driver)}
        cordons = (cordon for each in self.restricted() for cordon in each.spec.cordons.values())
        return Cordoned(gpus, {uid for each in cordons for uid in each.claims or ()})

    def reports(self) -> dict[str, NodeReport]:
        """By the name of each node that has slices."""
        reports = {}
        for metadata in (each["metadata"] for each in self.slices.objects):
            text = metadata.get("annotations", {}).get(REPORT_ANNOTATION)
            for owner in metadata.get("ownerReferences", ()) if text else ():
                with suppress(ValueError):  # one node's nonsense must not silence the rest
                    reports[owner["name"]] = NodeReport.model_validate_json(text)
        return reports

    def kinds(self) -> dict[GpuKind, int]:
        """With how many GPUs each has."""
        counted = Counter(each.kind for each in self._devices.objects)
        return {kind: counted[number] for kind, number in list(self._kinds.items()) if number in counted}

    def _devices_changed(self) -> None:
        self._device_changes += 1
        self._changed()

    def _changed(self) -> None:
        for listener in self.listeners:
            listener()

    def _summarised(self, device: Object) -> _Gpu | None:
        with suppress(ValueError):  # one node's nonsense must not silence the rest
            status = DeviceStatus.model_validate(device.get("status"))
            self._note_size(status)
            found = GpuDevice.of(device, status)
            summary = GpuSummary.of(status)._replace(is_cordoned=bool(found.spec.why_cordoned))
            return _Gpu(summary, self._kinds.setdefault(kind_of(status), len(self._kinds)), found)
        return None

    def _note_size(self, gpu: DeviceStatus) -> None:
        """Nodes come and go, so the sizes of those that went first are dropped once there are many."""
        self.sizes.update(sizes_of(gpu))
        if not self._devices.is_stale and len(self.sizes) > self._most_sizes:
            present = {(it, each.name) for each in self.gpus() for it in pool_names(each.node, self.driver)}
            gone = [key for key in self.sizes if key not in present]
            for key in gone[:-_FEW_GPUS]:
                del self.sizes[key]
            self._most_sizes = 2 * max(len(self.sizes), _FEW_GPUS)
