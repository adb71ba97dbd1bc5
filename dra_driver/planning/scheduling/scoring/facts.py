"""As little of nodes, pods, GPUs and claims as packing needs, since the controller holds them all."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import ceil
from typing import NamedTuple

from dra_driver.model.api.device import HEALTHY, DeviceStatus
from dra_driver.model.api.shares import ShareSlot
from dra_driver.model.common.names import EXTENDED_RESOURCE, GPU_CLASS, MIG_CLASS, SHARE_CLASS
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import MIB, exact_quantity
from dra_driver.model.hardware.gpu import gpu_name_of, names_a_partition
from dra_driver.model.kube.claim import claim_names, results_of
from dra_driver.planning.metrics.demand import Need, requested
from dra_driver.planning.scheduling.scoring.gate import preferred_node
from dra_driver.planning.scheduling.scoring.rooms import WHOLE


class Kind(NamedTuple):
    """GPUs on which a request is the same part of a GPU."""

    pool: str
    model: str
    usable_mib: int
    memory_mib: int
    compute: float
    offers: tuple[str, ...]
    slots: int
    profiles: tuple[tuple[str, int, int], ...]
    """Name, id and thousandths of the GPU."""

    def size_of(self, need: Need) -> tuple[int, int] | None:
        """How many GPUs, and the thousandths of each. None if these cannot meet it."""
        if need.pool not in ("", self.pool) or (mode := mode_of(need)) not in self.offers:
            return None
        if mode == "Whole":
            return need.devices, WHOLE
        if mode == "Share" and not self.slots:
            mib = need.memory_bytes / MIB / need.devices or self.usable_mib
            return None if mib > self.usable_mib else (need.devices, max(1, *self.parts(mib, need.compute)))
        sizes = [milli for name, _, milli in self.profiles if need.profile in ("", name)]
        total = need.devices * (min(sizes, default=0) if mode == "MIG" else WHOLE // self.slots)
        return (ceil(total / WHOLE), min(total, WHOLE)) if total else None

    def parts(self, mib: float, percent: float) -> tuple[int, int]:
        """A request that names no memory books the reserve too, which is no part of the whole."""
        return ceil(WHOLE * min(mib, self.usable_mib) / (self.memory_mib or 1)), ceil(WHOLE * percent / self.compute)


def mode_of(need: Need) -> str:
    if need.device_class == MIG_CLASS or need.profile:
        return "MIG"
    return "Share" if need.device_class == SHARE_CLASS or need.memory_bytes or need.compute else "Whole"


class GpuFacts(NamedTuple):
    node: str
    name: str
    kind: Kind

    @classmethod
    def of(cls, gpu: DeviceStatus) -> "GpuFacts":
        largest = max((each.slices for each in gpu.mig_profiles), default=1)
        kind = Kind(
            gpu.pool or "",
            gpu.model,
            gpu.usable_mib or 0,
            gpu.virtual.memory_mib or 0,
            gpu.virtual.compute_percent or 100,
            gpu.offers if gpu.state == HEALTHY else (),
            gpu.slots or 0,
            tuple((each.name, each.id, WHOLE * each.slices // (largest or 1)) for each in gpu.mig_profiles),
        )
        return cls(gpu.node_name, gpu.name, kind)


class Allocation(NamedTuple):
    pool: str
    device: str
    consumed: tuple[float, float] | None
    """MiB and percent, of a device that several claims can have."""

    @property
    def gpu(self) -> tuple[str, str]:
        return self.pool, gpu_name_of(self.device)

    def parts_of(self, kind: Kind) -> tuple[int, int]:
        """Thousandths of the GPU's memory, and of its compute."""
        if names_a_partition(self.device):
            profile_id = self.device.split("-ci")[0].split("-")[-2]
            return next((milli for _, number, milli in kind.profiles if str(number) == profile_id), WHOLE), 0
        if slot := ShareSlot.named(self.device):
            return WHOLE // slot.of, 0
        return kind.parts(*self.consumed) if self.consumed else (WHOLE, WHOLE)


class ClaimFacts(NamedTuple):
    key: tuple[str, str]
    needs: tuple[Need, ...] | None
    """None if it names a class that is not the driver's."""
    allocations: tuple[Allocation, ...]
    is_allocated: bool

    @classmethod
    def of(cls, claim: Object, driver: str) -> "ClaimFacts":
        needs = requested(claim, driver)
        results = results_of(claim)
        is_ours = all(it.device_class in (GPU_CLASS, MIG_CLASS, SHARE_CLASS) or it.pool for it in needs)
        held = (_allocation(it) for it in results if it["driver"] == driver and not it.get("adminAccess"))
        key = claim["metadata"]["namespace"], claim["metadata"]["name"]
        return cls(key, needs if is_ours else None, tuple(held), bool(results))


def _allocation(result: Object) -> Allocation:
    consumed = result.get("consumedCapacity")
    amounts = (_number(consumed, "memory") / MIB, _number(consumed, "compute")) if consumed else None
    return Allocation(result["pool"], result["device"], amounts)


class PodFacts(NamedTuple):
    uid: str
    node: str | None
    """Where it is, or where it was steered to and has not been refused."""
    cpu_milli: int
    memory_mib: int
    claims: tuple[tuple[str, str], ...] | None
    """None until all have been made."""
    extended_gpus: int
    """Those for which the scheduler has yet to make a claim."""

    @classmethod
    def of(cls, pod: Object) -> "PodFacts":
        metadata = pod["metadata"]
        spec = pod["spec"]
        status = pod.get("status", {})
        names = claim_names(pod)
        is_refused = any(each.get("reason") == "Unschedulable" for each in status.get("conditions", ()))
        is_complete = all(entry["name"] in names for entry in spec.get("resourceClaims", ()))
        return cls(
            metadata["uid"],
            spec.get("nodeName") or (None if is_refused else preferred_node(pod)),
            *host_needs(pod),
            tuple((metadata["namespace"], name) for name in names.values()) if is_complete else None,
            0 if "extendedResourceClaimStatus" in status else int(_requested(spec, EXTENDED_RESOURCE)),
        )

    def needs(self, claims: Mapping[tuple[str, str], ClaimFacts]) -> Sequence[Need] | None:
        """None unless all are known."""
        found = [claims[key].needs if key in claims else None for key in self.claims or ()]
        if self.claims is None or None in found:
            return None
        extended = [Need(GPU_CLASS, "", self.extended_gpus, 0)] if self.extended_gpus else []
        return [*(need for needs in found for need in needs or ()), *extended]


def host_needs(pod: Object) -> tuple[int, int]:
    """Thousandths of a CPU, and MiB."""
    return round(1000 * _requested(pod["spec"], "cpu")), ceil(_requested(pod["spec"], "memory") / MIB)


def host_room(node: Object) -> tuple[int, int]:
    allocatable = node.get("status", {}).get("allocatable", {})
    return round(1000 * _number(allocatable, "cpu")), int(_number(allocatable, "memory") / MIB)


def _requested(spec: Object, name: str) -> float:
    def of(holder: Object) -> float:
        return _number(holder.get("resources", {}).get("requests", {}), name)

    first = spec.get("initContainers", ())
    lasting = sum(map(of, (*spec["containers"], *(each for each in first if each.get("restartPolicy") == "Always"))))
    return (of(spec) or max([lasting, *map(of, first)])) + _number(spec.get("overhead", {}), name)


def _number(amounts: Object, name: str) -> float:
    """The API server takes larger ones than the driver does."""
    with suppress(ValueError):
        return float(exact_quantity(amounts[name])) if name in amounts else 0
    return 1 << 62
