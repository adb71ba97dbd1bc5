"""One control daemon: its process and its directory."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from dra_driver.gpu.driver_root import DriverRoot
from dra_driver.gpu.installation import Installation
from dra_driver.gpu.mps import shm
from dra_driver.gpu.mps.control import Control, pipe_directory_variable
from dra_driver.gpu.mps.protocol import DaemonSpec, MpsPaths
from dra_driver.model.errors import DriverError, quote
from dra_driver.system.files import replace_file

_CONTROL = "nvidia-cuda-mps-control"
_START_SECONDS = 10
_QUIT_SECONDS = 5
_POLL_SECONDS = 0.002


class ControlDaemon:
    """Not thread-safe. All that it knows is on disk, so a new supervisor takes over the daemons of the last."""

    def __init__(self, daemon_id: str, paths: MpsPaths, root: DriverRoot, *, private_shm: bool) -> None:
        self._root = root
        self._private_shm = private_shm
        self._directory = paths.daemon(daemon_id)
        self._client = paths.client_directory(daemon_id)
        self._shm = paths.shm_directory(daemon_id)
        self._pipe = self._directory / "pipe"
        self._log = self._directory / "log" / "control.log"
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def spec(self) -> DaemonSpec | None:
        """The settings that were last confirmed."""
        try:
            return DaemonSpec.model_validate_json((self._directory / "spec.json").read_bytes())
        except (OSError, ValueError):
            return None

    def is_running(self) -> bool:
        return self._pid() is not None

    def ensure(self, spec: DaemonSpec) -> None:
        """Clients can connect only once the limits hold. The directories stay, since containers have them mounted."""
        control = Control(self._root.program(_CONTROL), self._pipe)
        # Readable by all: the daemon runs each server as its clients' user.
        for directory in (self._directory, self._pipe, self._client, self._log.parent, self._shm):
            directory.mkdir(exist_ok=True)
        if self.spec != spec:
            self.stop()
        if self.is_running():
            control.configure(spec)
        else:
            try:
                self._start(spec, control)
                control.configure(spec)
            except DriverError:
                self.stop()
                raise
        replace_file(self._directory / "spec.json", spec.model_dump_json())
        # A link in a mounted directory can be replaced after a restart; a socket mounted by itself goes stale.
        draft = self._directory / "control.draft"
        draft.unlink(missing_ok=True)
        draft.hardlink_to(self._pipe / "control")
        draft.replace(self._client / "control")
        draft.unlink(missing_ok=True)

    def stop(self) -> None:
        if (pid := self._pid()) is None:
            return
        with suppress(DriverError, OSError):
            Control(self._root.program(_CONTROL), self._pipe).quit()
        if not self._wait_for_exit():
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            if not self._wait_for_exit():
                raise DriverError(f"the MPS daemon (process {pid}) does not end; check the GPU with nvidia-smi")

    def remove(self) -> None:
        self.stop()
        if self._directory.exists():
            (self._directory / "spec.json").unlink(missing_ok=True)
            shm.unmount_shm(self._shm)
            shutil.rmtree(self._directory)

    def _pid(self) -> int | None:
        if self._child:
            return self._child.pid if self._child.poll() is None else None
        with suppress(OSError, ValueError):
            pid = int((self._directory / "pid").read_text())
            if Path(f"/proc/{pid}/cwd").samefile(self._pipe):
                return pid
        return None

    def _wait_for_exit(self) -> bool:
        deadline = time.monotonic() + _QUIT_SECONDS
        while self.is_running() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return not self.is_running()

    def _start(self, spec: DaemonSpec, control: Control) -> None:
        program = self._root.program(_CONTROL)
        server = self._root.find_program("nvidia-cuda-mps-server")
        environment = pipe_directory_variable(self._pipe) | {
            "CUDA_VISIBLE_DEVICES": ",".join(spec.uuids),
            "CUDA_MPS_LOG_DIRECTORY": str(self._log.parent),
            "PATH": str(self._root.local(server).parent if server else program.parent),
            "LD_LIBRARY_PATH": str(self._link_libraries()),
        }
        command = [str(program), "-f", *(["-M"] if spec.multi_user else [])]

        def spawn() -> subprocess.Popen[bytes]:
            with self._log.open("wb") as log:
                return subprocess.Popen(
                    command,
                    cwd=self._pipe,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    process_group=0,
                )

        if self._private_shm:
            shm.mount_shm(self._shm)
        self._shm.chmod(0o1777)
        (self._pipe / "control").unlink(missing_ok=True)
        self._child = child = shm.with_shm(self._shm, spawn) if self._private_shm else spawn()
        replace_file(self._directory / "pid", str(child.pid))
        deadline = time.monotonic() + _START_SECONDS
        while child.poll() is None and time.monotonic() < deadline:
            if (self._pipe / "control").exists() and control.answers():
                return
            time.sleep(_POLL_SECONDS)
        raise self._start_failure(spec, child.returncode)

    def _start_failure(self, spec: DaemonSpec, status: int | None) -> DriverError:
        last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        cause = f"it exited with {status}, saying {quote(last_words)}" if status is not None else "it does not answer"
        if spec.multi_user:
            return DriverError(
                f"the MPS daemon did not start in multi-user mode: {cause}; "
                "mpsConfig.multiUser needs NVIDIA driver 570 or later, so update the driver or remove the field"
            )
        return DriverError(f"the MPS daemon did not start: {cause}; check that {_CONTROL} -f runs on the node")

    def _link_libraries(self) -> Path:
        """The driver's libraries alone. Its own directory would also give the server the host's libc."""
        directory = self._directory / "lib"
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        links = {name: path for path, names in Installation(self._root).libraries() for name in names}
        for name, path in links.items():
            if "/" not in name:
                (directory / name).symlink_to(self._root.local(path))
        return directory
