"""Reading GPUs through NVML."""

import _ctypes
import ctypes
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import pynvml

from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.gpu.nvml.fabric import Fabric
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.gpu import (
    ComputeInstance,
    ComputeMode,
    Gpu,
    GpuInstance,
    GpuState,
    Profile,
    Resources,
    Slot,
)
from dra_driver.model.state.health import GpuLostError
from dra_driver.system.logs import log

_T = TypeVar("_T")

# NVML's numbers, spelt as NVIDIA's DRA driver publishes them.
_ARCHITECTURES = {
    2: "Kepler", 3: "Maxwell", 4: "Pascal", 5: "Volta", 6: "Turing", 7: "Ampere", 8: "Ada Lovelace", 9: "Hopper",
    10: "Blackwell", 13: "Rubin",
}  # fmt: skip
_BRANDS = {
    1: "Quadro", 2: "Tesla", 3: "NVS", 4: "Grid", 5: "GeForce", 6: "Titan", 7: "NvidiaVApps", 8: "NvidiaVPC",
    9: "NvidiaVCS", 10: "NvidiaVWS", 11: "NvidiaCloudGaming", 12: "QuadroRTX", 13: "NvidiaRTX", 14: "Nvidia",
    15: "GeForceRTX", 16: "TitanRTX",
}  # fmt: skip
_ADDRESSING_MODES = {0: "None", 1: "HMM", 2: "ATS"}
_NO_INSTANCE = 0xFFFFFFFF
_PROFILE_NUMBERS = range(64)  # a newer driver may know more than the bindings do
_MOST_INSTANCES = 64
_NO_PERMISSION = pynvml.NVML_ERROR_NO_PERMISSION
_UNSUPPORTED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)


class Nvml:
    """One at a time in a process, since pynvml keeps its library in a global."""

    def __init__(
        self, root: DriverRoot, *, discover: bool = True, heed_fabric: bool = True, attach: bool = True
    ) -> None:
        """Without `discover`, the caller discovers each GPU itself, so that one which hangs holds up no other.

        Without `attach`, NVML surely holds only the GPUs that are discovered.
        """
        self.root = root
        self.library_path = root.local(root.nvml_library())
        library = None
        try:
            # pynvml would search the loader's own path, which is not the driver root.
            pynvml.nvmlLib = library = ctypes.CDLL(str(self.library_path))
            pynvml._nvmlGetFunctionPointer_cache.clear()
            pynvml.nvmlInitWithFlags(0 if attach else pynvml.NVML_INIT_FLAG_NO_ATTACH)
            self.count: int = pynvml.nvmlDeviceGetCount()
        except (OSError, pynvml.NVMLError) as error:
            if library:
                # Left loaded, it would keep the driver root busy, and hide a new file of the same name.
                _ctypes.dlclose(library._handle)
            raise DriverError(
                f"cannot start NVML from {self.library_path}: {error}; check that NVIDIA's kernel driver is loaded"
            ) from None
        self._handles: dict[str, Any] = {}
        self._gpus: dict[str, Gpu] = {}
        self._fabric = Fabric(root) if heed_fabric else None
        self._on_fabric: set[str] = set()
        self.minors: dict[str, int] = {}
        """By UUID, as of the last `observe`, and gone after a switch of MIG mode."""
        for index in range(self.count) if discover else ():
            self.discover(index)

    def close(self) -> None:
        pynvml.nvmlShutdown()

    @property
    def gpus(self) -> list[Gpu]:
        return sorted(self._gpus.copy().values(), key=lambda gpu: gpu.index)

    def discover(self, index: int) -> Gpu:
        """A GPU that is known already gets a new handle, which it may need after a reset, and keeps its name."""
        with reading(f"GPU {index}"):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            gpu = self._describe(handle)
        self._handles[gpu.uuid] = handle
        self._on_fabric.discard(gpu.uuid)
        return self._gpus.setdefault(gpu.uuid, gpu)

    def handle(self, uuid: str) -> Any:
        """Handles are kept, since looking one up by UUID can take seconds."""
        return self._handles[uuid]

    def current_minor(self, uuid: str) -> int:
        """A switch of MIG mode may change it. `Gpu.minor` stays as it was found, since names follow from it."""
        with reading(str(self._gpus[uuid])):
            return int(pynvml.nvmlDeviceGetMinorNumber(self._handles[uuid]))

    def observe(self, uuid: str) -> GpuState:
        gpu = self._gpus[uuid]
        handle = self._handles[uuid]
        with reading(str(gpu)):
            enabled, pending = pynvml.nvmlDeviceGetMigMode(handle) if gpu.supports_mig else (0, 0)
            if enabled and not gpu.profiles:
                gpu = self._gpus[uuid] = self._describe(handle)
            self.minors[uuid] = int(pynvml.nvmlDeviceGetMinorNumber(handle))
            return GpuState(
                gpu=gpu,
                mig_enabled=bool(enabled),
                mig_pending=bool(pending),
                compute_mode=ComputeMode(_optional(pynvml.nvmlDeviceGetComputeMode, handle) or 0),
                instances=tuple(_instances(handle, gpu)) if enabled else (),
                fabric_trouble=self._fabric_trouble(uuid, mig_enabled=bool(enabled)),
            )

    def _fabric_trouble(self, uuid: str, *, mig_enabled: bool) -> str | None:
        """A GPU that has joined the fabric stays in it until a reset."""
        if not self._fabric or uuid in self._on_fabric:
            return None
        trouble = self._fabric.trouble(self._handles[uuid], mig_enabled=mig_enabled)
        if not trouble and not mig_enabled:
            self._on_fabric.add(uuid)
        return trouble

    def are_linked(self, one: str, other: str) -> bool:
        with reading(f"the links of {self._gpus[one]}"):
            handles = (self._handles[one], self._handles[other])
            status = _optional(pynvml.nvmlDeviceGetP2PStatus, *handles, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
        return bool(status == pynvml.NVML_P2P_STATUS_OK)

    def recovery_action(self, uuid: str) -> int | None:
        """What NVML says that the GPU needs. None before driver 565."""
        with reading(str(self._gpus[uuid])):
            wanted = [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION]
            also = (pynvml.NVML_ERROR_INVALID_ARGUMENT, _NO_PERMISSION)
            fields = _optional(pynvml.nvmlDeviceGetFieldValues, self._handles[uuid], wanted, also=also)
        return int(fields[0].value.uiVal) if fields and fields[0].nvmlReturn == pynvml.NVML_SUCCESS else None

    def busy_instances(self, uuid: str) -> frozenset[int | None]:
        """Where processes run, with None for the GPU itself. NVML shows only those of the caller's PID namespace."""
        handle = self._handles[uuid]
        with reading(f"the processes on {self._gpus[uuid]}"):
            processes = [
                *pynvml.nvmlDeviceGetComputeRunningProcesses(handle),
                *(_optional(pynvml.nvmlDeviceGetGraphicsRunningProcesses, handle) or ()),
                *(_optional(pynvml.nvmlDeviceGetMPSComputeRunningProcesses, handle) or ()),
            ]
        return frozenset(instance_id(each.gpuInstanceId) for each in processes if not is_mps_server(each.pid))

    def _describe(self, handle: Any) -> Gpu:
        pci = pynvml.nvmlDeviceGetPciInfo(handle)
        bus_id = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.{pci.busId.rpartition('.')[2]}"
        memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
        # Only the second version of the call, from driver 510 on, tells the reserve.
        itemized = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
        cuda = pynvml.nvmlSystemGetCudaDriverVersion()
        supports_mig = _optional(pynvml.nvmlDeviceGetMigMode, handle) is not None
        virtualization = _optional(pynvml.nvmlDeviceGetVirtualizationMode, handle)
        addressing_mode = _informational(pynvml.nvmlDeviceGetAddressingMode, handle)
        pcie_root, numa_node = self._topology(bus_id)
        profiles = tuple(_profiles(handle)) if supports_mig else ()
        # In MIG mode, only the profiles show whether there is an encoder.
        encoder = _informational(pynvml.nvmlDeviceGetEncoderCapacity, handle, pynvml.NVML_ENCODER_QUERY_H264)
        return Gpu(
            uuid=pynvml.nvmlDeviceGetUUID(handle),
            index=pynvml.nvmlDeviceGetIndex(handle),
            minor=pynvml.nvmlDeviceGetMinorNumber(handle),
            product_name=pynvml.nvmlDeviceGetName(handle),
            brand=_BRANDS.get(_informational(pynvml.nvmlDeviceGetBrand, handle) or 0, "Unknown"),
            architecture=_ARCHITECTURES.get(_informational(pynvml.nvmlDeviceGetArchitecture, handle) or 0, "Unknown"),
            compute_capability=pynvml.nvmlDeviceGetCudaComputeCapability(handle),
            memory_bytes=memory.total if memory else None,
            reserved_bytes=itemized.reserved if itemized else 0,
            driver_version=pynvml.nvmlSystemGetDriverVersion(),
            cuda_version=(cuda // 1000, cuda % 1000 // 10),
            pci_bus_id=bus_id,
            pcie_root=pcie_root,
            numa_node=numa_node,
            addressing_mode=None if addressing_mode is None else _ADDRESSING_MODES.get(addressing_mode),
            vgpu_guest=virtualization == pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU,
            supports_mig=supports_mig,
            profiles=profiles,
            has_encoder=bool(encoder) or any(profile.resources.encoders for profile in profiles),
            cuda_cores=_informational(pynvml.nvmlDeviceGetNumGpuCores, handle),
        )

    def _topology(self, bus_id: str) -> tuple[str | None, int | None]:
        device = self.root.kernel_file(f"/sys/bus/pci/devices/{bus_id}")
        root = re.search(r"/sys/devices/(pci[0-9a-f]{4}:[0-9a-f]{2})/", str(device.resolve()))
        numa_node = -1
        with suppress(OSError, ValueError):
            numa_node = int((device / "numa_node").read_text())
        return root[1] if root else None, numa_node if numa_node >= 0 else None


@contextmanager
def reading(gpu: str) -> Iterator[None]:
    try:
        yield
    except pynvml.NVMLError as error:
        kind = GpuLostError if error.value == pynvml.NVML_ERROR_GPU_IS_LOST else DriverError
        raise kind(f"cannot read {gpu}: NVML says {error}; check it with nvidia-smi") from None


def instance_id(number: int) -> int | None:
    """None for NVML's number that stands for no GPU instance."""
    return None if number == _NO_INSTANCE else number


def is_mps_server(pid: int) -> bool:
    """An MPS server stays on the GPU after its last client has gone."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_bytes().startswith(b"nvidia-cuda-mps")
    return False


def _optional(function: Callable[..., _T], *arguments: object, also: tuple[int, ...] = ()) -> _T | None:
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        if error.value in (*_UNSUPPORTED, *also):
            return None
        raise


def _informational(function: Callable[..., _T], *arguments: object) -> _T | None:
    """For a query that a GPU is usable without: only the loss of the GPU is an error."""
    try:
        return _optional(function, *arguments, also=(_NO_PERMISSION,))
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
            raise
        log.warning(
            "NVML does not answer a query that the GPU can do without", query=function.__name__, reason=str(error)
        )
        return None


def _profiles(handle: Any) -> Iterator[Profile]:
    seen = set()
    for number in _PROFILE_NUMBERS:
        info = _optional(
            pynvml.nvmlDeviceGetGpuInstanceProfileInfo, handle, number, also=(pynvml.NVML_ERROR_INVALID_ARGUMENT,)
        )
        if info is None or info.id in seen:
            continue
        seen.add(info.id)
        resources = Resources(
            info.memorySizeMB,
            info.multiprocessorCount,
            info.copyEngineCount,
            info.decoderCount,
            info.encoderCount,
            info.jpegCount,
            info.ofaCount,
        )
        if slots := _slots(handle, info.id):
            yield Profile(info.name.removeprefix("MIG "), info.id, info.sliceCount, resources, slots)


def _slots(handle: Any, profile_id: int) -> tuple[Slot, ...]:
    """The profile's possible placements. If NVML withholds them, as in a vGPU guest, those of its instances."""
    places = (pynvml.c_nvmlGpuInstancePlacement_t * _MOST_INSTANCES)()
    count = ctypes.c_uint(_MOST_INSTANCES)
    placements = pynvml.nvmlDeviceGetGpuInstancePossiblePlacements
    if _optional(placements, handle, profile_id, places, ctypes.byref(count), also=(_NO_PERMISSION,)) is not None:
        return tuple(Slot(profile_id, place.start, place.size) for place in places[: count.value])
    computes = _compute_instances(handle) if pynvml.nvmlDeviceGetMigMode(handle)[0] else {}
    return tuple(each.slot for each in _instances_of(handle, computes) if each.slot.profile_id == profile_id)


def _instances(handle: Any, gpu: Gpu) -> Iterator[GpuInstance]:
    computes = _compute_instances(handle)
    for profile in gpu.profiles:
        found = (pynvml.c_nvmlGpuInstance_t * _MOST_INSTANCES)()
        count = ctypes.c_uint()
        listing = pynvml.nvmlDeviceGetGpuInstances
        if _optional(listing, handle, profile.id, found, ctypes.byref(count), also=(_NO_PERMISSION,)) is None:
            instances = _instances_of(handle, computes)
        else:
            instances = [_instance(each, computes) for each in found[: count.value]]
        # A vGPU guest's instance is not seen while it has no MIG device, and so may have no slot.
        yield from (each for each in instances if each.slot in profile.slots)


def _instances_of(handle: Any, computes: dict[int, list[ComputeInstance]]) -> list[GpuInstance]:
    """The GPU instances that have MIG devices."""
    return [_instance(pynvml.nvmlDeviceGetGpuInstanceById(handle, number), computes) for number in computes]


def _instance(handle: Any, computes: dict[int, list[ComputeInstance]]) -> GpuInstance:
    info = pynvml.nvmlGpuInstanceGetInfo(handle)
    slot = Slot(info.profileId, info.placement.start, info.placement.size)
    return GpuInstance(info.id, slot, tuple(computes.get(info.id, ())))


def _compute_instances(handle: Any) -> dict[int, list[ComputeInstance]]:
    """By GPU instance id. Only a MIG device's handle gives its UUID: a compute instance's `device` is the parent."""
    computes: dict[int, list[ComputeInstance]] = {}
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        device = _optional(
            pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, index, also=(pynvml.NVML_ERROR_NOT_FOUND,)
        )
        if device is not None:
            attributes = pynvml.nvmlDeviceGetAttributes(device)
            compute = ComputeInstance(
                id=pynvml.nvmlDeviceGetComputeInstanceId(device),
                uuid=pynvml.nvmlDeviceGetUUID(device),
                compute_slices=attributes.computeInstanceSliceCount,
                multiprocessors=attributes.multiprocessorCount,
            )
            computes.setdefault(pynvml.nvmlDeviceGetGpuInstanceId(device), []).append(compute)
    return computes
