"""Resetting one GPU, which only nvidia-smi can do."""

from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.gpu.smi import run_smi, smi_failure
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.gpu import ComputeMode
from dra_driver.model.state.reset import DetachedGpu

_TIMEOUT_SECONDS = 180


class GpuResetter:
    """It names the GPU by its index, since nvidia-smi opens every GPU to find a UUID. Methods raise DriverError."""

    def __init__(self, root: DriverRoot, gpu: DetachedGpu) -> None:
        self._root = root
        self._gpu = gpu

    def has_persistence_mode(self) -> bool:
        return self._run("--query-gpu=persistence_mode", "--format=csv,noheader") == "Enabled"

    def set_persistence_mode(self, enabled: bool) -> None:
        """While it is on, the GPU counts as in use."""
        self._change("-pm", str(int(enabled)))

    def reset(self) -> None:
        self._change("--gpu-reset")

    def enable_mig_mode(self) -> None:
        self._change("-mig", "1")

    def set_compute_mode(self, mode: ComputeMode) -> None:
        self._change("-c", mode.name)

    def _change(self, *arguments: str) -> None:
        if self._run("--query-gpu=uuid", "--format=csv,noheader") != self._gpu.uuid:
            raise DriverError(f"GPU {self._gpu.index} is no longer {self._gpu.uuid}")
        self._run(*arguments)

    def _run(self, *arguments: str) -> str:
        gpu = self._gpu
        result = run_smi(self._root, gpu.name, "-i", str(gpu.index), *arguments, seconds=_TIMEOUT_SECONDS)
        if result.returncode:
            raise smi_failure(f"nvidia-smi {arguments[0]} fails", result)
        return result.stdout.strip()
