"""The time slice, which only nvidia-smi can read and set."""

import re
import subprocess

from dra_driver.gpu.driver_root import DriverRoot
from dra_driver.model.errors import DriverError
from dra_driver.model.gpu import Gpu, TimeSlice

_NOT_SUPPORTED = 3
_TIMEOUT_SECONDS = 15


class NvidiaSmi:
    def __init__(self, root: DriverRoot) -> None:
        self._root = root

    def time_slice(self, gpu: Gpu) -> TimeSlice | None:
        """None if the GPU cannot tell."""
        match = re.search(r"Timeslice +(Default|Short|Medium|Long)\b", self._run(gpu, "-l").stdout)
        return TimeSlice[match[1].upper()] if match else None

    def set_time_slice(self, gpu: Gpu, length: TimeSlice) -> None:
        result = self._run(gpu, "--set-timeslice", str(length.value))
        action = f"cannot set the time slice of {gpu} to {length.label}"
        if result.returncode == _NOT_SUPPORTED:
            # A GPU that has no such setting is at its default.
            if length is not TimeSlice.DEFAULT:
                raise DriverError(f"{action}: Not Supported by this GPU; remove timeSlicingConfig, or select another")
        elif result.returncode:
            output = " ".join((result.stdout + result.stderr).split())
            raise DriverError(f"{action}: nvidia-smi exited with {result.returncode}: {output}; run it on the node")

    def _run(self, gpu: Gpu, *arguments: str) -> subprocess.CompletedProcess[str]:
        root = self._root
        command = [str(root.program("nvidia-smi")), "compute-policy", "-i", gpu.uuid, *arguments]
        # Preloading gives it this one library. A search path would also give it the host's libc.
        environment = {"LD_PRELOAD": str(root.local(root.nvml_library()))}
        try:
            return subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS, check=False
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise DriverError(f"cannot run nvidia-smi for {gpu}: {error}; check the driver's installation") from None
