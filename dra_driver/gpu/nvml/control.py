"""The NVML calls that change a GPU."""

import ctypes
from functools import cached_property
from typing import Any

import pynvml

from dra_driver.gpu.nvml.reader import Nvml
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.gpu import ComputeMode, Gpu, GpuInstance, Slot
from dra_driver.system.native import declared

# A test compiles these against NVIDIA's nvml.h.
DECLARATIONS = """
typedef enum {
    NVML_SUCCESS = 0, NVML_ERROR_INVALID_ARGUMENT = 2, NVML_ERROR_NOT_SUPPORTED = 3, NVML_ERROR_NO_PERMISSION = 4,
    NVML_ERROR_NOT_FOUND = 6, NVML_ERROR_RESET_REQUIRED = 16, NVML_ERROR_IN_USE = 19,
    NVML_ERROR_INSUFFICIENT_RESOURCES = 23
} nvmlReturn_t;
typedef enum { NVML_COMPUTEMODE_DEFAULT = 0, NVML_COMPUTEMODE_EXCLUSIVE_PROCESS = 3 } nvmlComputeMode_t;
typedef struct nvmlDevice_st *nvmlDevice_t;
typedef struct nvmlGpuInstance_st *nvmlGpuInstance_t;
typedef struct nvmlComputeInstance_st *nvmlComputeInstance_t;
typedef struct { unsigned int start, size; } nvmlGpuInstancePlacement_t;
typedef struct {
    unsigned int id, sliceCount, instanceCount, multiprocessorCount;
    unsigned int sharedCopyEngineCount, sharedDecoderCount, sharedEncoderCount, sharedJpegCount, sharedOfaCount;
} nvmlComputeInstanceProfileInfo_t;

const char *nvmlErrorString(nvmlReturn_t);
nvmlReturn_t nvmlDeviceSetComputeMode(nvmlDevice_t, nvmlComputeMode_t);
nvmlReturn_t nvmlDeviceSetMigMode(nvmlDevice_t, unsigned int, nvmlReturn_t *);
nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t, unsigned int *, unsigned int *);
nvmlReturn_t nvmlDeviceCreateGpuInstanceWithPlacement(
    nvmlDevice_t, unsigned int, const nvmlGpuInstancePlacement_t *, nvmlGpuInstance_t *);
nvmlReturn_t nvmlDeviceGetGpuInstanceById(nvmlDevice_t, unsigned int, nvmlGpuInstance_t *);
nvmlReturn_t nvmlGpuInstanceDestroy(nvmlGpuInstance_t);
nvmlReturn_t nvmlGpuInstanceGetComputeInstanceProfileInfo(
    nvmlGpuInstance_t, unsigned int, unsigned int, nvmlComputeInstanceProfileInfo_t *);
nvmlReturn_t nvmlGpuInstanceCreateComputeInstance(nvmlGpuInstance_t, unsigned int, nvmlComputeInstance_t *);
nvmlReturn_t nvmlGpuInstanceGetComputeInstanceById(nvmlGpuInstance_t, unsigned int, nvmlComputeInstance_t *);
nvmlReturn_t nvmlComputeInstanceDestroy(nvmlComputeInstance_t);
"""

_COMPUTE_PROFILE_NUMBERS = range(16)
_SHARED_ENGINES = 0
_REMEDIES = {
    pynvml.NVML_ERROR_NO_PERMISSION: "run the plugin as root in a privileged container",
    pynvml.NVML_ERROR_IN_USE: "it is tried again once the processes that use it have ended",
    pynvml.NVML_ERROR_INSUFFICIENT_RESOURCES: "other partitions hold what it needs: see nvidia-smi mig -lgi",
}


class ModePendingError(DriverError):
    """A switch of MIG mode did not take effect, and was taken back."""


class PlacementTakenError(DriverError):
    """Someone else made an instance in this very slot, after the plugin last read the GPU."""

    def __init__(self, message: str, slot: Slot) -> None:
        super().__init__(message)
        self.slot = slot


class NvmlControl:
    def __init__(self, nvml: Nvml) -> None:
        self._nvml = nvml

    @cached_property
    def _ffi(self) -> Any:
        """Not at start-up, which it would slow by 30 ms."""
        return declared(DECLARATIONS)

    @cached_property
    def _lib(self) -> Any:
        return self._ffi.dlopen(str(self._nvml.library_path))

    def set_compute_mode(self, gpu: Gpu, mode: ComputeMode) -> None:
        status = self._lib.nvmlDeviceSetComputeMode(self._device(gpu), mode)
        self._check(status, f"set the compute mode of {gpu} to {mode.name}")

    def set_mig_mode(self, gpu: Gpu, enabled: bool) -> None:
        """Never leaves a switch pending: it would take effect at some later reset, under whoever has the GPU then."""
        lib = self._lib
        device = self._device(gpu)
        action = f"switch MIG mode {'on' if enabled else 'off'} for {gpu}"
        activation = self._ffi.new("nvmlReturn_t *")
        modes = self._ffi.new("unsigned int[2]")
        status = lib.nvmlDeviceSetMigMode(device, enabled, activation) or activation[0]
        self._check(lib.nvmlDeviceGetMigMode(device, modes, modes + 1), action)
        current, pending = modes
        if current != pending:
            self._check(lib.nvmlDeviceSetMigMode(device, current, activation), f"take back the attempt to {action}")
            raise ModePendingError(
                f"cannot {action}: the switch stayed pending ({self._text(status)}) and was taken back; "
                "stop whatever holds the GPU, such as DCGM, or set the mode yourself with nvidia-smi -mig"
            )
        self._check(status, action)

    def create_instance(self, gpu: Gpu, slot: Slot, existing: GpuInstance | None) -> None:
        """Creates a GPU instance, unless one is `existing`, and a compute instance that fills it."""
        lib = self._lib
        profile = gpu.profile(slot)
        name = f"{profile.name} at memory slice {slot.start} of {gpu}"
        instance = self._ffi.new("nvmlGpuInstance_t *")
        if existing:
            status = lib.nvmlDeviceGetGpuInstanceById(self._device(gpu), existing.id, instance)
        else:
            placement = self._ffi.new("nvmlGpuInstancePlacement_t *", [slot.start, slot.size])
            status = lib.nvmlDeviceCreateGpuInstanceWithPlacement(self._device(gpu), profile.id, placement, instance)
            if status != lib.NVML_SUCCESS and self._nvml.observe(gpu.uuid).instance_at(slot):
                raise PlacementTakenError(
                    f"cannot create {name}: someone else just did; the next try uses theirs", slot
                )
        self._check(status, f"create the GPU instance {name}")

        filling: dict[int, int] = {}  # profile IDs by their number of multiprocessors
        info = self._ffi.new("nvmlComputeInstanceProfileInfo_t *")
        for number in _COMPUTE_PROFILE_NUMBERS:
            status = lib.nvmlGpuInstanceGetComputeInstanceProfileInfo(instance[0], number, _SHARED_ENGINES, info)
            if status not in (lib.NVML_ERROR_NOT_SUPPORTED, lib.NVML_ERROR_INVALID_ARGUMENT):
                self._check(status, f"list the compute profiles of {name}")
                if info.sliceCount == profile.compute_slices:
                    filling.setdefault(info.multiprocessorCount, info.id)
        status = lib.NVML_ERROR_NOT_SUPPORTED
        if filling:
            compute = self._ffi.new("nvmlComputeInstance_t *")
            status = lib.nvmlGpuInstanceCreateComputeInstance(instance[0], filling[max(filling)], compute)
        self._check(status, f"create the compute instance in {name}")

    def destroy_instance(self, gpu: Gpu, instance: GpuInstance) -> None:
        """What is already gone counts as destroyed."""
        lib = self._lib
        action = f"destroy {gpu.profile(instance.slot).name} at memory slice {instance.slot.start} of {gpu}"
        handle = self._ffi.new("nvmlGpuInstance_t *")
        compute_handle = self._ffi.new("nvmlComputeInstance_t *")
        if not self._found(lib.nvmlDeviceGetGpuInstanceById(self._device(gpu), instance.id, handle), action):
            return
        for compute in instance.computes:
            if self._found(lib.nvmlGpuInstanceGetComputeInstanceById(handle[0], compute.id, compute_handle), action):
                self._check(lib.nvmlComputeInstanceDestroy(compute_handle[0]), action)
        self._check(lib.nvmlGpuInstanceDestroy(handle[0]), action)

    def _device(self, gpu: Gpu) -> object:
        return self._ffi.cast("nvmlDevice_t", ctypes.cast(self._nvml.handle(gpu.uuid), ctypes.c_void_p).value or 0)

    def _text(self, status: int) -> str:
        return str(self._ffi.string(self._lib.nvmlErrorString(status)), "utf-8")

    def _found(self, status: int, action: str) -> bool:
        if status == self._lib.NVML_ERROR_NOT_FOUND:
            return False
        self._check(status, action)
        return True

    def _check(self, status: int, action: str) -> None:
        if status != self._lib.NVML_SUCCESS:
            remedy = _REMEDIES.get(status, "if this lasts, check the GPU with nvidia-smi and the kernel's log")
            raise DriverError(f"cannot {action}: NVML says {self._text(status)}; {remedy}")
