"""Starting processes with what a CDI spec gives a container, though with no container runtime."""

import os
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from dra_driver.gpu import cuda_client
from dra_driver.planning.prepare.cdi import LIMITER_DIRECTORY
from dra_driver.sandbox.kubelet.runtime import environment_for
from dra_driver.selftest.outcome import FailedError
from dra_driver.selftest.processes import GpuProgram, TimeLimit

_PROGRAMS = Path(__file__).with_name("programs")
_PACKAGES = Path(__file__).parents[2]
_NOT_INHERITED = ("CUDA_VISIBLE_DEVICES", "CUDA_MPS_", "LD_PRELOAD", "PYTORCH_", "XLA_PYTHON_CLIENT_", "NCCL_")
_CACHES = ("TMPDIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH", "TRITON_HOME", "TORCHINDUCTOR_CACHE_DIR", "CUPY_CACHE_DIR")


class Container(ExitStack):
    """Its processes end with it."""

    def __init__(self, directory: Path, edits: dict[str, Any], device: str, limit: TimeLimit) -> None:
        """`edits` are the spec's, merged. `device` is the UUID of the GPU or the partition."""
        super().__init__()
        self.device = device
        self.processes: list[GpuProgram] = []
        self._directory = directory
        self._limit = limit
        given = environment_for(directory, edits, device)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        self._environment = {
            **inherited,
            **dict.fromkeys(_CACHES, str(directory)),
            **given,
            "LD_LIBRARY_PATH": ":".join(filter(None, [given["LD_LIBRARY_PATH"], inherited.get("LD_LIBRARY_PATH")])),
        }
        self.shares = frozenset(path.name for path in Path(f"{directory}{LIMITER_DIRECTORY}").glob("shares/*"))

    def run_client(self, fill_mib: int = 0) -> dict[str, Any]:
        """Runs the CUDA client and returns its report. The client keeps its memory afterwards."""
        process = self._start(["-I", "-S", cuda_client.__file__, "--hold", f"--fill={fill_mib}"], {})
        report: dict[str, Any] = process.receive()
        if not report["ok"]:
            raise FailedError(f"the CUDA client failed: {report['error']}")
        if report["uuid"] != self.device:
            raise FailedError(f"the CUDA client ran on {report['uuid']}, and not on {self.device}")
        return report

    def start_cuda(self) -> GpuProgram:
        """Starts programs/cuda.py."""
        return self._start(["-S", "-P", "-m", "dra_driver.selftest.programs.cuda"], {"PYTHONPATH": str(_PACKAGES)})

    def start_frameworks(self, variables: Mapping[str, str]) -> GpuProgram:
        """Starts programs/frameworks.py, with the packages that are installed for this Python."""
        return self._start(["-P", str(_PROGRAMS / "frameworks.py")], variables)

    def _start(self, arguments: list[str], variables: Mapping[str, str]) -> GpuProgram:
        environment = {**self._environment, **variables}
        process = GpuProgram([sys.executable, *arguments], environment, self._directory, self._limit)
        self.callback(process.kill)
        self.processes.append(process)
        return process
