"""GPUs and their MIG partitions, as NVML describes them."""

import re
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from dra_driver.model.common.quantity import MIB

# Dense FP16 tensor TFLOPS by model, which NVML does not report.
# The first that matches holds. Variants that are slower than the SXM part are left out, not overstated.
_TFLOPS = (
    (r"\bH[12]00\b.*\b(PCIe|NVL)\b", None),
    (r"\bH[12]00\b", 989),
    (r"\bB200\b", 2250),
    (r"\bA100\b", 312),
    (r"\bA30\b", 165),
    (r"\bA10\b", 125),
    (r"\bRTX PRO 6000 Blackwell Server\b", 500),
    (r"\bL40S\b", 362),
    (r"\bL4\b", 121),
    (r"\bT4\b", 65),
    (r"\bV100-SXM", 125),
)


class ComputeMode(IntEnum):
    DEFAULT = 0
    EXCLUSIVE_THREAD = 1
    PROHIBITED = 2
    EXCLUSIVE_PROCESS = 3


class TimeSlice(IntEnum):
    DEFAULT = 0
    SHORT = 1
    MEDIUM = 2
    LONG = 3

    @property
    def label(self) -> str:
        """As claims and nvidia-smi spell it."""
        return self.name.title()


class Resources(NamedTuple):
    memory_mib: int
    multiprocessors: int
    copy_engines: int
    decoders: int
    encoders: int
    jpeg_engines: int
    ofa_engines: int


@dataclass(frozen=True)
class Slot:
    """Where a GPU instance lies. Unlike its id and UUID, this is known before it exists."""

    profile_id: int
    start: int
    size: int

    @property
    def units(self) -> range:
        """The memory slices that it occupies."""
        return range(self.start, self.start + self.size)

    def overlaps(self, other: "Slot") -> bool:
        return self.start < other.units.stop and other.start < self.units.stop


@dataclass(frozen=True)
class Profile:
    name: str
    id: int
    compute_slices: int
    resources: Resources
    slots: tuple[Slot, ...]


@dataclass(frozen=True)
class ComputeInstance:
    id: int
    uuid: str
    compute_slices: int
    multiprocessors: int


@dataclass(frozen=True)
class GpuInstance:
    id: int
    slot: Slot
    computes: tuple[ComputeInstance, ...]


@dataclass(frozen=True)
class Gpu:
    uuid: str
    index: int
    minor: int
    product_name: str
    brand: str
    architecture: str
    compute_capability: tuple[int, int]
    memory_bytes: int | None
    driver_version: str
    cuda_version: tuple[int, int]
    pci_bus_id: str
    pcie_root: str | None
    numa_node: int | None
    addressing_mode: str | None
    vgpu_guest: bool
    supports_mig: bool
    profiles: tuple[Profile, ...]
    """Empty on Ampere while MIG is off."""
    cuda_cores: int | None = None
    has_encoder: bool = False
    nvlink_group: int | None = None
    """The lowest index among the GPUs that NVLink joins it to. None until its neighbours are known."""
    reserved_bytes: int = 0
    """What NVIDIA's driver keeps of the memory."""

    @property
    def name(self) -> str:
        return f"gpu-{self.minor}"

    @property
    def usable_mib(self) -> int | None:
        """What CUDA can have."""
        return self.memory_bytes and (self.memory_bytes - self.reserved_bytes) // MIB

    @property
    def switches_mig_mode_live(self) -> bool:
        """Ampere needs a reset to switch, and a vGPU guest's mode belongs to its host."""
        return bool(self.profiles) and self.compute_capability >= (9, 0) and not self.vgpu_guest

    @property
    def supports_forward_compatibility(self) -> bool:
        """On a consumer's GPU, CUDA's forward-compatibility libraries fail with error 804."""
        return not self.brand.startswith(("GeForce", "Titan"))

    @property
    def slots(self) -> tuple[Slot, ...]:
        return tuple(slot for profile in self.profiles for slot in profile.slots)

    @property
    def mig_totals(self) -> Resources:
        """What all partitions together may use."""
        return Resources(*map(max, zip(*(profile.resources for profile in self.profiles), strict=True)))

    def profile(self, slot: Slot) -> Profile:
        return next(profile for profile in self.profiles if profile.id == slot.profile_id)

    def slot_name(self, slot: Slot) -> str:
        profile = re.sub(r"[^a-z0-9]", "-", self.profile(slot).name.lower().replace(".", ""))
        return f"{self.name}-mig-{profile}-{slot.profile_id}-{slot.start}"

    def __str__(self) -> str:
        return f"{self.name} ({self.product_name}, {self.uuid})"


@dataclass(frozen=True)
class Partition:
    """A MIG device: one that exists (`compute` is set) or one that can be made."""

    gpu: Gpu
    slot: Slot
    compute: ComputeInstance | None = None

    @property
    def is_split(self) -> bool:
        """Whether it is only part of its GPU instance."""
        return self.compute is not None and self.compute.compute_slices < self.gpu.profile(self.slot).compute_slices

    @property
    def name(self) -> str:
        name = self.gpu.slot_name(self.slot)
        return f"{name}-ci{self.compute.id}" if self.compute and self.is_split else name

    @property
    def profile_name(self) -> str:
        name = self.gpu.profile(self.slot).name
        return f"{self.compute.compute_slices}c.{name}" if self.compute and self.is_split else name

    @property
    def resources(self) -> Resources:
        whole = self.gpu.profile(self.slot).resources
        return whole._replace(multiprocessors=self.compute.multiprocessors) if self.compute else whole


@dataclass(frozen=True)
class GpuState:
    """A GPU at one moment."""

    gpu: Gpu
    mig_enabled: bool = False
    mig_pending: bool = False
    """The mode after the next reset. Equal to `mig_enabled` unless a switch is waiting."""
    compute_mode: ComputeMode = ComputeMode.DEFAULT
    instances: tuple[GpuInstance, ...] = ()
    time_slice: TimeSlice | None = None
    """None unless it was read, which costs a run of nvidia-smi, and the GPU could tell."""
    fabric_trouble: str | None = None
    """Why CUDA would not start on it yet."""

    def instance_at(self, slot: Slot | None) -> GpuInstance | None:
        return next((instance for instance in self.instances if instance.slot == slot), None)


def gpu_name_of(device: str) -> str:
    """`gpu-0` for that GPU, and for each of its partitions and slots."""
    return re.split(r"-mig-|-slot-", device, maxsplit=1)[0]


def names_a_partition(device: str) -> bool:
    return "-mig-" in device


def slot_in_name(device: str) -> tuple[int, int] | None:
    """The profile's id and the start of a partition."""
    found = re.search(r"-mig-.*-(\d+)-(\d+)(?:-ci\d+)?$", device)
    return (int(found[1]), int(found[2])) if found else None


def tflops_of(product_name: str) -> int | None:
    return next((tflops for pattern, tflops in _TFLOPS if re.search(pattern, product_name)), None)
