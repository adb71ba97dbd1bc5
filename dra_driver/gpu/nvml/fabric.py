"""Whether the NVSwitch fabric is ready. NVML answers long before that, and CUDA then fails with error 802."""

import ctypes
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

import pynvml

from dra_driver.gpu.driver.root import DriverRoot

_SYSTEM_NOT_READY = 802
_PROBE = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).cuInit(0))"
_PROBE_SECONDS = 15
_PAUSE_SECONDS = 2
_REMEDY = "check that NVIDIA's Fabric Manager runs, in the driver's version"
_PENDING = f"the NVSwitch fabric is not ready, so CUDA would fail with error {_SYSTEM_NOT_READY}; {_REMEDY}"


class Fabric:
    def __init__(self, root: DriverRoot) -> None:
        self._root = root
        self._probing = threading.Lock()
        self._cuda_is_ready = False
        self._probe_due = 0.0

    def trouble(self, handle: Any, *, mig_enabled: bool) -> str | None:
        """Why CUDA cannot use the GPU yet, with the remedy. Raises NVMLError."""
        info = pynvml.c_nvmlGpuFabricInfo_t()
        with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound, pynvml.NVMLError_NoPermission):
            pynvml.nvmlDeviceGetGpuFabricInfo(handle, ctypes.byref(info))
        if info.state == pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:  # which is 0
            return None if self._cuda_starts() else _PENDING
        if mig_enabled:  # which turns NVLink off and suspends the probe, so that it may never complete
            return None
        if info.state == pynvml.NVML_GPU_FABRIC_STATE_COMPLETED and info.status:
            return f"it could not join the NVSwitch fabric: NVML says {pynvml.NVMLError(info.status)}; {_REMEDY}"
        return None if info.state == pynvml.NVML_GPU_FABRIC_STATE_COMPLETED else _PENDING

    def _cuda_starts(self) -> bool:
        """Before Hopper only CUDA can tell. It is asked in another process, since it can never be unloaded."""
        with self._probing:
            if not self._cuda_is_ready and time.monotonic() >= self._probe_due:
                has_switches = any(self._root.kernel_file("/proc/driver/nvidia-nvswitch/devices").glob("*"))
                self._cuda_is_ready = not has_switches or self._cuda_init() != str(_SYSTEM_NOT_READY)
                self._probe_due = time.monotonic() + _PAUSE_SECONDS
            return self._cuda_is_ready

    def _cuda_init(self) -> str:
        """The result of cuInit, which blocks while the fabric is set up. So no answer counts as not ready."""
        library = self._root.find("libcuda.so.1", [str(self._root.library_directory())])
        command = [sys.executable, "-I", "-S", "-c", _PROBE, str(self._root.local(library or ""))]
        with suppress(subprocess.TimeoutExpired):
            result = subprocess.run(command, capture_output=True, text=True, timeout=_PROBE_SECONDS, check=False)
            return result.stdout.strip()
        return str(_SYSTEM_NOT_READY)
