"""Checks the limiter by running the CUDA client on an idle device, without it and with it. No setting changes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dra_driver.gpu.driver.installation import Installation
from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.gpu.limiter.files import LimiterFiles
from dra_driver.model.api.device import FAILED, NOT_RUN, PASSED, LimiterCheck
from dra_driver.model.api.share_config import DEFAULT_QOS
from dra_driver.model.common.errors import DriverError, one_line
from dra_driver.model.common.quantity import MIB
from dra_driver.model.state.record import ShareBounds
from dra_driver.model.state.tenant import Tenant
from dra_driver.planning.prepare.cdi import LIMITER_LIBRARY
from dra_driver.system.cgroup import spare_memory

_PACKAGE = Path(__file__).parents[2]
_POLL_SECONDS = 0.01
_EXIT_SECONDS = 10
_HOST_MEMORY_MIB = 512
"""What the client needs of the host's memory, with room to spare."""
_LAST_HOST_MEMORY_MIB = 64
_CONTEXT_STEP_MIB = 16
_FREE_MIB = 128
"""What the client's share has free beside its context."""
_FILL_SLACK_MIB = 8
_LONGEST_REASON = 300


class _StoppedError(Exception):
    """The caller asked the check to stop."""


def why_no_preloading_from(directory: Path) -> str | None:
    """Neither cause affects containers, which have their own mount of the limiter."""
    if os.statvfs(directory).f_flag & os.ST_NOEXEC:
        return f"the limiter cannot be loaded from {directory}, which is mounted noexec"
    if {" ", ":"} & set(str(directory.absolute())):
        return f"the limiter cannot be loaded from {directory}, whose path has a space or a colon"
    return None


def check_limiter(
    root: DriverRoot, uuid: str, directory: Path, *, must_stop: Callable[[], object] = bool, seconds: float = 30
) -> LimiterCheck | None:
    """`uuid` is that of a GPU or a MIG device, and each run may take `seconds`. `directory` is made and removed.

    Returns None as soon as `must_stop` is true; it is polled every 10 ms. No process outlasts the call.
    """
    shutil.rmtree(directory, ignore_errors=True)
    try:
        directory.mkdir(mode=0o700, parents=True)
        if why := why_no_preloading_from(directory):
            raise DriverError(why)
        Installation(root).link_libraries(directory / "lib")
        client = _Client(uuid, directory.absolute(), must_stop, seconds)
        # One failure may be chance, so it counts only if both runs go the same way again.
        first = _compare(client)
        return _compare(client) if first.result == FAILED else first
    except _StoppedError:
        return None
    except (DriverError, OSError) as error:  # neither says anything about the limiter
        return LimiterCheck(result=NOT_RUN, message=one_line(str(error)))
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _compare(client: "_Client") -> LimiterCheck:
    plain = client.run()
    if plain["error"]:
        raise DriverError(f"CUDA fails even without the limiter: {plain['error']}")
    taken = plain["total_bytes"] - plain["free_bytes"]
    context_mib = -(-taken // (_CONTEXT_STEP_MIB * MIB)) * _CONTEXT_STEP_MIB
    if plain["free_bytes"] < 2 * _FREE_MIB * MIB:
        raise DriverError("the GPU has too little free memory")
    limit_mib = context_mib + _FREE_MIB
    bounds = ShareBounds(
        memory_mib=limit_mib, context_mib=context_mib, compute_request=50, compute_limit=50, qos=DEFAULT_QOS
    )
    files = LimiterFiles(client.directory)
    files.provide(Tenant("check", client.uuid, bounds))
    limited = client.run(f"--fill={2 * _FREE_MIB}", preload=files.directory / LIMITER_LIBRARY)
    fault = _fault_in(limited, limit_mib)
    return LimiterCheck(result=FAILED if fault else PASSED, message=fault, context_mib=context_mib)


def _fault_in(report: dict[str, Any], limit_mib: int) -> str | None:
    if report["error"]:
        return one_line(report["error"])[:_LONGEST_REASON]
    filled_mib = report["filled_bytes"] // MIB
    if not _FREE_MIB - _FILL_SLACK_MIB <= filled_mib <= _FREE_MIB:
        return f"it could allocate {filled_mib}Mi in a share that had room for {_FREE_MIB}Mi"
    if report["total_bytes"] != limit_mib * MIB:
        return f"CUDA gave {report['total_bytes'] // MIB}Mi as the size of a share of {limit_mib}Mi"
    return None


@dataclass(frozen=True)
class _Client:
    uuid: str
    directory: Path
    must_stop: Callable[[], object]
    seconds: float

    def run(self, *arguments: str, preload: Path | None = None) -> dict[str, Any]:
        """The client's report. If it crashed or hung, the report has only `error`."""
        self._check_may_run(_HOST_MEMORY_MIB)
        libraries = [str(self.directory / "lib"), os.environ.get("LD_LIBRARY_PATH")]
        environment = {
            "CUDA_VISIBLE_DEVICES": self.uuid,
            "CUDA_MPS_PIPE_DIRECTORY": str(self.directory),  # where no daemon is
            "LD_LIBRARY_PATH": ":".join(filter(None, libraries)),
            "LD_PRELOAD": str(preload or ""),
        }
        command = [sys.executable, "-I", "-S", str(_PACKAGE / "system/expendable.py"), str(os.getpid())]
        command += [str(_PACKAGE / "gpu/cuda_client.py"), *arguments]
        output = self.directory / "output"
        with output.open("wb") as file:
            process = subprocess.Popen(
                command, cwd=self.directory, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )
        status = self._wait_for(process)
        if status is None:
            return {"error": f"it did not end within {self.seconds:g} s"}
        if status == -signal.SIGKILL:
            raise DriverError("its process was killed, perhaps for want of memory")
        return _report_in(output.read_text(errors="replace").splitlines(), status)

    def _wait_for(self, process: subprocess.Popen[bytes]) -> int | None:
        """None if it ran out of time."""
        deadline = time.monotonic() + self.seconds
        try:
            while process.poll() is None and time.monotonic() < deadline:
                self._check_may_run(_LAST_HOST_MEMORY_MIB)
                time.sleep(_POLL_SECONDS)
            return process.returncode
        finally:
            process.kill()
            with suppress(subprocess.TimeoutExpired):  # it is stuck in NVIDIA's driver
                process.wait(_EXIT_SECONDS)

    def _check_may_run(self, needed_mib: int) -> None:
        """Under cgroup v2, kubelet has all of a container's processes killed when one of them passes its limit."""
        if self.must_stop():
            raise _StoppedError
        spare = spare_memory()
        if spare is not None and spare < needed_mib * MIB:
            raise DriverError(
                f"the container's memory limit leaves less than the {_HOST_MEMORY_MIB}Mi that a CUDA process needs; "
                "raise or remove the limit in the chart's kubeletPlugin.containers.gpus.resources"
            )


def _report_in(lines: list[str], status: int) -> dict[str, Any]:
    """A crash counts even after the report, as in the limiter's handlers at exit."""
    for line in lines if status in (0, 1) else ():
        with suppress(ValueError):
            report = json.loads(line)
            if isinstance(report, dict) and report.get("ok") == (status == 0):
                return report
    ending = f"was ended by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
    last_line = [line for line in lines if line.strip() and not line.startswith("{")][-1:]
    return {"error": ": ".join([f"it {ending}", *last_line])[:_LONGEST_REASON]}
