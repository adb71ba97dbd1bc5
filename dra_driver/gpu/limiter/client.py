"""Running the CUDA client for a check, in a directory of its own. No setting changes, and no process is left."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dra_driver.gpu.driver.installation import Installation
from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.model.api.device import FAILED, NOT_RUN, LimiterCheck
from dra_driver.model.common.errors import DriverError, one_line
from dra_driver.model.common.quantity import MIB
from dra_driver.system.cgroup import spare_memory

LONGEST_REASON = 300

_PACKAGE = Path(__file__).parents[2]
_POLL_SECONDS = 0.01
_EXIT_SECONDS = 10
_LAST_HOST_MEMORY_MIB = 64
_LIMITER_SAYS = "gpu-dra-driver: "
_GIVEN_UP = f"{_LIMITER_SAYS}CUDA could not"  # which says more than the error of the call that follows


class _StoppedError(Exception):
    """The caller asked the check to stop."""


def why_no_preloading_from(directory: Path) -> str | None:
    """Neither cause affects containers, which have their own mount of the limiter."""
    if os.statvfs(directory).f_flag & os.ST_NOEXEC:
        return f"the limiter cannot be loaded from {directory}, which is mounted noexec"
    if {" ", ":"} & set(str(directory.absolute())):
        return f"the limiter cannot be loaded from {directory}, whose path has a space or a colon"
    return None


def run_check(
    root: DriverRoot, client: "CheckClient", check: Callable[["CheckClient"], LimiterCheck]
) -> LimiterCheck | None:
    """The client's directory is made and removed. None once its `must_stop` is true, which is asked every 10 ms."""
    directory = client.directory.absolute()
    client = replace(client, directory=directory)
    shutil.rmtree(directory, ignore_errors=True)
    try:
        directory.mkdir(mode=0o700, parents=True)
        if why := why_no_preloading_from(directory):
            raise DriverError(why)
        Installation(root).link_libraries(directory / "lib")
        # One failure may be chance, so it counts only if the check goes the same way again.
        first = check(client)
        return check(client) if first.result == FAILED else first
    except _StoppedError:
        return None
    except (DriverError, OSError) as error:  # neither says anything about the limiter
        return LimiterCheck(result=NOT_RUN, message=one_line(str(error)))
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@dataclass(frozen=True)
class CheckClient:
    uuid: str
    """Of a GPU or a MIG device."""
    directory: Path
    must_stop: Callable[[], object]
    seconds: float
    """For each run."""
    host_memory_mib: int = 512
    """What it needs, with room to spare."""

    def run(
        self, *arguments: str, preload: Path | None = None, meanwhile: Callable[[], object] = bool
    ) -> dict[str, Any]:
        """The client's report. If it crashed or hung, the report has only `error`."""
        self._check_may_run(self.host_memory_mib)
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
        status = self._wait_for(process, meanwhile)
        if status is None:
            return {"error": f"it did not end within {self.seconds:g} s"}
        if status == -signal.SIGKILL:
            raise DriverError("its process was killed, perhaps for want of memory")
        return _report_in(output.read_text(errors="replace").splitlines(), status)

    def _wait_for(self, process: subprocess.Popen[bytes], meanwhile: Callable[[], object]) -> int | None:
        """None if it ran out of time."""
        deadline = time.monotonic() + self.seconds
        try:
            while process.poll() is None and time.monotonic() < deadline:
                self._check_may_run(_LAST_HOST_MEMORY_MIB)
                meanwhile()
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
            needed = self.host_memory_mib
            raise DriverError(
                f"the container's memory limit leaves less than the {needed}Mi that a CUDA process needs; "
                "raise or remove the limit in the chart's kubeletPlugin.containers.gpus.resources"
            )


def _report_in(lines: list[str], status: int) -> dict[str, Any]:
    """A crash counts even after the report, as in the limiter's handlers at exit."""
    for line in lines if status in (0, 1) else ():
        with suppress(ValueError):
            report = json.loads(line)
            if isinstance(report, dict) and report.get("ok") == (status == 0):
                given_up = (each.removeprefix(_LIMITER_SAYS) for each in lines if each.startswith(_GIVEN_UP))
                return report | {"error": next(given_up, report["error"])}
    ending = f"was ended by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
    last_line = [line for line in lines if line.strip() and not line.startswith("{")][-1:]
    return {"error": ": ".join([f"it {ending}", *last_line])[:LONGEST_REASON]}
