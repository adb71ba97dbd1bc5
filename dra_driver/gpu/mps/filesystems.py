"""A daemon's own file systems: its /dev, a /dev/shm that only its clients share, and a bounded log directory."""

import os
import stat
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from dra_driver.model.common.errors import DriverError
from dra_driver.system import mounts
from dra_driver.system.selinux import open_to_containers

_T = TypeVar("_T")

_BASIC_NODES = {"null": (1, 3), "zero": (1, 5), "random": (1, 8), "urandom": (1, 9)}
# The logs grow with every client that a tenant connects.
_LONGEST_LOG = 256 << 10


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DriverError(
            f"cannot {action} for the MPS daemon: {error.strerror}; run the supervisor in a privileged container"
        ) from None


def mount_shm(directory: Path) -> None:
    with _explained("mount shared memory"):
        mounts.mount_tmpfs(directory, "shm", "mode=1777,size=50%")
    open_to_containers(directory)


def mount_logs(directory: Path) -> None:
    """It has room for the daemon's log and its servers'. Beyond that, lines are lost until `trim_logs` runs."""
    with _explained("mount the log directory"):
        mounts.mount_tmpfs(directory, "mps-log", f"mode=755,size={4 * _LONGEST_LOG},nr_inodes=16")


def trim_logs(directory: Path) -> None:
    """Empties the logs that have grown long, so that the latest lines find room."""
    for path in directory.glob("*.log"):
        with suppress(OSError):
            if path.lstat().st_blocks * 512 > _LONGEST_LOG:
                os.truncate(path, 0)


def unmount(shm: Path, logs: Path) -> None:
    with _explained("unmount shared memory"):
        mounts.unmount(shm)
    with _explained("unmount the log directory"):
        mounts.unmount(logs)


def with_own_dev(shm: Path, nodes: Mapping[str, tuple[int, int]], start: Callable[[], _T]) -> _T:
    """Processes that `start` starts see `shm` as /dev/shm, and have `nodes`: majors and minors by name.

    A server runs as its clients' user, who cannot make the nodes that the supervisor's container started without.
    """

    def in_own_namespace() -> _T:
        with _explained("mount /dev/shm"):
            mounts.enter_own_namespace()
            # In a user namespace no node can be made, and the supervisor's must do.
            with suppress(PermissionError):
                mounts.bind(_make_dev(shm.with_name("dev"), {**_BASIC_NODES, **nodes}), Path("/dev"))
            mounts.bind(shm, Path("/dev/shm"))
        return start()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(in_own_namespace).result()


def _make_dev(directory: Path, nodes: Mapping[str, tuple[int, int]]) -> Path:
    directory.mkdir(exist_ok=True)
    mounts.mount_tmpfs(directory, "dev", "mode=755", devices=True)
    for name in ("shm", "nvidia-caps"):
        (directory / name).mkdir()
    for name, numbers in nodes.items():
        os.mknod(directory / name, stat.S_IFCHR, os.makedev(*numbers))
        (directory / name).chmod(0o444 if name.startswith("nvidia-caps/") else 0o666)
    return directory
