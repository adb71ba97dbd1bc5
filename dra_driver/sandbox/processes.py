"""The processes of a sandbox, which outlive the command that starts them."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from dra_driver.model.common.errors import DriverError
from dra_driver.sandbox.paths import SandboxPaths
from dra_driver.system.concurrency.waiting import wait_for

_START_SECONDS = 120
_STOP_SECONDS = 10
_POLL_SECONDS = 0.05


def _identity(pid: int) -> str | None:
    """Process ids are reused; with the boot and the starting tick, they are not. None once it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None if fields[0] == "Z" else f"{pid} {fields[19]} {boot}"


class Processes:
    def __init__(self, paths: SandboxPaths) -> None:
        self._paths = paths

    def start(self, name: str, command: Sequence[str | Path], *, cwd: Path) -> None:
        """In a session of its own, by which `stop` finds whatever it starts."""
        with self.log(name).open("ab") as log:
            child = subprocess.Popen(
                command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        (self._paths.processes / name).write_text(_identity(child.pid) or str(child.pid))
        child.returncode = 0  # it is meant to go on without this object

    def log(self, name: str) -> Path:
        return self._paths.logs / f"{name}.log"

    def names(self) -> list[str]:
        return sorted(path.name for path in self._paths.processes.glob("*"))

    def pid(self, name: str) -> int | None:
        """None unless it still runs."""
        recorded = (self._paths.processes / name).read_text()
        pid = int(recorded.split()[0])
        return pid if _identity(pid) == recorded else None

    def wait_until(self, ready: Callable[[], object], what: str, *, log: str) -> None:
        """Gives up at once if a process has ended."""

        def is_ready() -> bool:
            if ready():
                return True
            for name in self.names():
                if not self.pid(name):
                    raise DriverError(f"{name} ended while starting. {self._log_tail(name)}")
            return False

        if not wait_for(is_ready, _START_SECONDS, every=_POLL_SECONDS):
            raise DriverError(f"{what} was not ready within {_START_SECONDS} s. {self._log_tail(log)}")

    def stop(self) -> None:
        """The kubelets get SIGTERM first, to end what they started. The rest keep no state."""
        kubelets = [name for name in self.names() if name.endswith("-kubelet")]
        for pid in filter(None, map(self.pid, kubelets)):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        wait_for(lambda: not any(map(self.pid, kubelets)), _STOP_SECONDS, every=_POLL_SECONDS)
        self.kill(*self.names())
        for name in self.names():
            (self._paths.processes / name).unlink()

    def kill(self, *names: str) -> None:
        """Returns once they have ended, and all that they started."""
        while survivors := self.members(*names):
            for process in survivors:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(_POLL_SECONDS)

    def members(self, *names: str) -> list[psutil.Process]:
        """The processes of their sessions. Of a session whose leader is gone, only those that work in the sandbox."""
        led = set(filter(None, map(self.pid, names)))
        sessions = {int((self._paths.processes / name).read_text().split()[0]) for name in names}
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                session = os.getsid(process.pid)
                alive = session in sessions and process.status() != psutil.STATUS_ZOMBIE
                if alive and (session in led or Path(process.cwd()).is_relative_to(self._paths.root)):
                    found.append(process)
        return found

    def _log_tail(self, name: str) -> str:
        log = self.log(name)
        lines = log.read_text(errors="replace").splitlines()[-5:] if log.exists() else []
        return "\n".join([f"The end of {log}:", *lines])
