"""Starting processes with what a CDI spec gives a container, though with no container runtime.

Links under a directory stand for the mounts, LD_PRELOAD for /etc/ld.so.preload, and CUDA_VISIBLE_DEVICES for the device
nodes. No hook is run.
"""

import os
import shutil
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from dra_driver.gpu import cuda_client
from dra_driver.planning.cdi import LIMITER_DIRECTORY, MPS_PIPE_DIRECTORY, PRELOAD_LISTS
from dra_driver.selftest.outcome import FailedError
from dra_driver.selftest.processes import Process, TimeLimit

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
        self.processes: list[Process] = []
        self._directory = directory
        self._limit = limit
        mounts = {path: mount["hostPath"] for path, mount in edits["mounts"].items()}
        libraries = edits["env"]["NVIDIA_CTK_LIBCUDA_DIR"]
        for path in sorted(mounts):
            if path.startswith((f"{libraries}/", f"{LIMITER_DIRECTORY}/", MPS_PIPE_DIRECTORY)):
                self._mount(mounts[path], path)
        preloaded = Path(mounts[PRELOAD_LISTS[0]]).read_text().split() if PRELOAD_LISTS[0] in mounts else []
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        given = {name: self._outside(value) if value.startswith("/") else value for name, value in edits["env"].items()}
        self._environment = {
            **inherited,
            **dict.fromkeys(_CACHES, str(directory)),
            "CUDA_MPS_PIPE_DIRECTORY": str(directory),  # so that it joins no daemon of the host's
            **given,
            "CUDA_VISIBLE_DEVICES": device,
            "LD_LIBRARY_PATH": ":".join(filter(None, [self._outside(libraries), inherited.get("LD_LIBRARY_PATH")])),
            "LD_PRELOAD": ":".join(map(self._outside, preloaded)),
        }
        self.shares = frozenset(path.name for path in Path(self._outside(LIMITER_DIRECTORY)).glob("shares/*"))

    def run_client(self, fill_mib: int = 0) -> dict[str, Any]:
        """The report of a CUDA client, which then keeps its memory."""
        process = self._start(["-I", "-S", cuda_client.__file__, "--hold", f"--fill={fill_mib}"], {})
        report: dict[str, Any] = process.receive()
        if not report["ok"]:
            raise FailedError(f"the CUDA client failed: {report['error']}")
        if report["uuid"] != self.device:
            raise FailedError(f"the CUDA client ran on {report['uuid']}, and not on {self.device}")
        return report

    def start_cuda(self) -> Process:
        """programs/cuda.py"""
        return self._start(["-S", "-P", "-m", "dra_driver.selftest.programs.cuda"], {"PYTHONPATH": str(_PACKAGES)})

    def start_frameworks(self, variables: Mapping[str, str]) -> Process:
        """programs/frameworks.py, with the packages that this Python has by itself."""
        return self._start(["-P", str(_PROGRAMS / "frameworks.py")], variables)

    def _start(self, arguments: list[str], variables: Mapping[str, str]) -> Process:
        environment = {**self._environment, **variables}
        process = Process([sys.executable, *arguments], environment, self._directory, self._limit)
        self.callback(process.kill)
        self.processes.append(process)
        return process

    def _outside(self, path: str) -> str:
        return f"{self._directory}{path}"

    def _mount(self, source: str, path: str) -> None:
        target = Path(self._outside(path))
        if target.exists():  # a ledger, which without a tmpfs of its own is in its share's directory
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        # The limiter looks for its shares beside the file that it was loaded from.
        if path.startswith(LIMITER_DIRECTORY) and os.path.isfile(source):
            shutil.copy(source, target)
        else:
            target.symlink_to(source)
