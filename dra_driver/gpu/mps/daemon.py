"""One control daemon: its process and its directory."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from dra_driver.gpu.driver.device_nodes import DeviceNodes
from dra_driver.gpu.driver.installation import Installation
from dra_driver.gpu.driver.root import DriverRoot, DriverRoots
from dra_driver.gpu.mps import filesystems
from dra_driver.gpu.mps.control import Control, reachable
from dra_driver.gpu.mps.protocol import DaemonSpec, MpsPaths
from dra_driver.model.common.errors import DriverError, quote
from dra_driver.system.concurrency.waiting import wait_for
from dra_driver.system.files import replace_file
from dra_driver.system.selinux import open_to_containers

_CONTROL = "nvidia-cuda-mps-control"
_START_SECONDS = 10
_QUIT_SECONDS = 5
_POLL_SECONDS = 0.002


def _points_to(pid: int, link: str, path: Path) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/{link}").samefile(path)
    return False


def _group_of(pid: int) -> int | None:
    with suppress(ProcessLookupError):
        return os.getpgid(pid)
    return None


def _kill(pids: list[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


class ControlDaemon:
    """Not thread-safe. All that it knows is on disk, so a new supervisor takes over the daemons of the last."""

    def __init__(self, daemon_id: str, paths: MpsPaths, roots: DriverRoots, *, private_shm: bool) -> None:
        self._id = daemon_id
        self._paths = paths
        self._roots = roots
        self._private_shm = private_shm
        self._directory = paths.daemon(daemon_id)
        self._client = paths.client_directory(daemon_id)
        self._shm = paths.shm_directory(daemon_id)
        self._pipe = self._directory / "pipe"
        self._log = self._directory / "log" / "control.log"
        self._child: subprocess.Popen[bytes] | None = None

    def is_running(self) -> bool:
        return self._child.poll() is None if self._child else any(map(self._is_ours, self._started()[-1:]))

    def ensure(self, spec: DaemonSpec) -> None:
        """Clients can connect only once the limits hold. The directories stay, since containers have them mounted."""
        spec.check_supported()
        root = self._roots.find()  # only now, since the supervisor may start before NVIDIA's driver is installed
        control = Control(root.program(_CONTROL), self._pipe)
        # Readable by all: the daemon runs each server as its clients' user.
        for directory in (self._directory, self._pipe, self._client, self._log.parent, self._shm):
            directory.mkdir(exist_ok=True)
        # The socket takes the label of the directory in which it is made.
        for directory in (self._pipe, self._client):
            open_to_containers(directory)
        if self._paths.confirmed_spec(self._id) != spec:
            self.stop()
        if self.is_running():
            control.configure(spec)
        else:
            try:
                self._start(root, spec, control)
                control.configure(spec)
            except (DriverError, OSError):
                # Only the new daemon: the server of one that died may still have running clients.
                if self._child:
                    self._child.kill()
                    self._child.wait()
                raise
        replace_file(self._paths.spec_file(self._id), spec.model_dump_json())
        # A link in a mounted directory can be replaced after a restart; a socket mounted by itself goes stale.
        draft = self._directory / "control.draft"
        draft.unlink(missing_ok=True)
        draft.hardlink_to(self._pipe / "control")
        draft.replace(self._client / "control")
        draft.unlink(missing_ok=True)

    def stop(self) -> None:
        """Also ends the servers that earlier daemons left when they died, which still hold the GPU."""
        if self.is_running():
            with suppress(DriverError, OSError):
                Control(self._roots.find().program(_CONTROL), self._pipe).quit()
            wait_for(lambda: not self.is_running(), _QUIT_SECONDS, every=_POLL_SECONDS)
        _kill(self._processes())
        if not wait_for(lambda: not self.is_running() and not self._processes(), _QUIT_SECONDS, every=_POLL_SECONDS):
            raise DriverError(f"MPS processes {self._processes()} do not end; check the GPU with nvidia-smi")

    def remove(self) -> None:
        self.stop()
        if self._directory.exists():
            self._paths.spec_file(self._id).unlink(missing_ok=True)
            filesystems.unmount(self._shm, self._log.parent)
            shutil.rmtree(self._directory)

    def trim_logs(self) -> None:
        filesystems.trim_logs(self._log.parent)

    def _started(self) -> list[int]:
        """The process ids of the daemons that were started here, the latest last. Each leads a process group."""
        try:
            return [int(pid) for pid in (self._directory / "pids").read_text().split()]
        except (FileNotFoundError, ValueError):  # a loss of power can leave it damaged
            return []

    def _is_ours(self, pid: int) -> bool:
        """Process ids are reused, so one counts only while it has the working directory that it was given."""
        return _points_to(pid, "cwd", self._pipe)

    def _processes(self) -> list[int]:
        """The daemons and their servers, with any daemon whose supervisor was killed before it recorded the id."""
        groups = set(self._started())
        if not groups and not self._log.exists():
            return []
        found = []
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            group = _group_of(pid)
            is_candidate = group in groups or (group == pid and _points_to(pid, "fd/1", self._log))
            if is_candidate and self._is_ours(pid):
                found.append(pid)
        return found

    def _end_unrecorded(self) -> None:
        """No client can have reached such a daemon, and it would keep a new one from starting."""

        def unrecorded() -> list[int]:
            return [pid for pid in self._processes() if _group_of(pid) not in self._started()]

        _kill(unrecorded())
        wait_for(lambda: not unrecorded(), _QUIT_SECONDS, every=_POLL_SECONDS)

    def _start(self, root: DriverRoot, spec: DaemonSpec, control: Control) -> None:
        program = root.program(_CONTROL)
        server = root.find_program("nvidia-cuda-mps-server")
        pipe = reachable(self._pipe)
        libraries = self._directory / "lib"
        Installation(root).link_libraries(libraries)
        environment = {
            "CUDA_MPS_PIPE_DIRECTORY": pipe,
            "CUDA_VISIBLE_DEVICES": ",".join(spec.uuids),
            "CUDA_MPS_LOG_DIRECTORY": f"{pipe}/../{self._log.parent.name}",
            "PATH": str(root.local(server).parent if server else program.parent),
            "LD_LIBRARY_PATH": f"{pipe}/../{libraries.name}",
        }
        command = [str(program), "-f", *(["-M"] if spec.multi_user else [])]

        def spawn() -> subprocess.Popen[bytes]:
            # For appending, so that it can be emptied under the daemon.
            with self._log.open("ab") as log:
                log.truncate(0)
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
            filesystems.mount_shm(self._shm)
        self._shm.chmod(0o1777)
        self._end_unrecorded()
        (self._pipe / "control").unlink(missing_ok=True)
        if self._private_shm:
            filesystems.mount_logs(self._log.parent)
            nodes = DeviceNodes(root).of_every_gpu(partitions=any(uuid.startswith("MIG-") for uuid in spec.uuids))
            child = filesystems.with_own_dev(self._shm, nodes, spawn)
        else:
            child = spawn()
        self._child = child
        earlier = self._started() if self._processes() else []
        replace_file(self._directory / "pids", " ".join(map(str, [*earlier, child.pid])))

        def answers() -> bool:
            if child.poll() is not None:
                raise self._start_failure(spec, child.returncode)
            return (self._pipe / "control").exists() and control.answers()

        if not wait_for(answers, _START_SECONDS, every=_POLL_SECONDS):
            raise self._start_failure(spec, child.poll())

    def _start_failure(self, spec: DaemonSpec, status: int | None) -> DriverError:
        last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        cause = f"it exited with {status}, saying {quote(last_line)}" if status is not None else "it does not answer"
        if spec.multi_user:
            return DriverError(
                f"the MPS daemon did not start in multi-user mode: {cause}; "
                "mpsConfig.multiUser needs NVIDIA driver 570 or later, so update the driver or remove the field"
            )
        return DriverError(f"the MPS daemon did not start: {cause}; check that {_CONTROL} -f runs on the node")
