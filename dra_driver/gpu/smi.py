"""Running nvidia-smi, and the time slice, which only it can read and set."""

import re
import subprocess
from collections.abc import Callable
from functools import partial

from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.gpu import Gpu, TimeSlice
from dra_driver.model.state.health import GpuAwayError

_Result = subprocess.CompletedProcess[str]

_NOT_SUPPORTED = 3
_OTHER_ERROR = 255
_TIMEOUT_SECONDS = 15


class NvidiaSmi:
    def __init__(self, root: DriverRoot, is_any_gpu_away: Callable[[], bool] = lambda: False) -> None:
        self._root = root
        self._is_any_gpu_away = is_any_gpu_away

    def time_slice(self, gpu: Gpu) -> TimeSlice | None:
        """None if the GPU has none."""
        result = self._compute_policy(gpu, "-l")
        if result.returncode not in (0, _NOT_SUPPORTED):
            raise smi_failure(f"cannot read the time slice of {gpu}", result)
        match = re.search(r"Timeslice +(Default|Short|Medium|Long)\b", result.stdout)
        return TimeSlice[match[1].upper()] if match else None

    def set_time_slice(self, gpu: Gpu, length: TimeSlice) -> None:
        result = self._compute_policy(gpu, "--set-timeslice", str(length.value))
        action = f"cannot set the time slice of {gpu} to {length.label}"
        if result.returncode == _NOT_SUPPORTED:
            # A GPU that has no such setting is at its default.
            if length is not TimeSlice.DEFAULT:
                raise DriverError(f"{action}: Not Supported by this GPU; remove timeSlicingConfig, or select another")
        elif result.returncode:
            raise smi_failure(action, result)

    def _compute_policy(self, gpu: Gpu, *arguments: str) -> _Result:
        """To find a UUID, nvidia-smi opens every GPU, and so fails or hangs if any of them does.

        The GPU is then named by its index, once nvidia-smi has confirmed that the index has not shifted.
        """
        run = partial(run_smi, self._root, gpu)
        if not self._is_any_gpu_away():
            result = run("compute-policy", "-i", gpu.uuid, *arguments)
            if result.returncode != _OTHER_ERROR:
                return result
        found = run("-i", str(gpu.index), "--query-gpu=uuid", "--format=csv,noheader").stdout.strip()
        return run("compute-policy", "-i", str(gpu.index) if found == gpu.uuid else gpu.uuid, *arguments)


def run_smi(root: DriverRoot, subject: object, *arguments: str, seconds: float = _TIMEOUT_SECONDS) -> _Result:
    """`subject` is the GPU that an error names."""
    command = [str(root.program("nvidia-smi")), *arguments]
    # Preloading gives it this one library. A search path would also give it the host's libc.
    environment = {"LD_PRELOAD": str(root.local(root.nvml_library()))}
    try:
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=seconds, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        kind = DriverError if isinstance(error, OSError) else GpuAwayError
        raise kind(f"cannot run nvidia-smi for {subject}: {error}; check the driver's installation") from None


def smi_failure(action: str, result: _Result) -> DriverError:
    output = " ".join((result.stdout + result.stderr).split())
    return DriverError(f"{action}: nvidia-smi exited with {result.returncode}: {output}; run it on the node")
