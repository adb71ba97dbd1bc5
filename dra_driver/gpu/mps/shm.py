"""A daemon's own /dev, with a /dev/shm that it shares with its clients and with nobody else."""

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


@contextmanager
def explained(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DriverError(
            f"cannot {action} for the MPS daemon: {error.strerror}; run the supervisor in a privileged container"
        ) from None


def mount_shm(directory: Path) -> None:
    with explained("mount shared memory"):
        mounts.mount_tmpfs(directory, "shm", "mode=1777,size=50%")
    open_to_containers(directory)


def unmount_shm(directory: Path) -> None:
    with explained("unmount shared memory"):
        mounts.unmount(directory)


def with_own_dev(shm: Path, nodes: Mapping[str, tuple[int, int]], start: Callable[[], _T]) -> _T:
    """Processes that `start` starts see `shm` as /dev/shm, and have `nodes`: majors and minors by name.

    A server runs as its clients' user, who cannot make the nodes that the supervisor's container started without.
    """

    def in_own_namespace() -> _T:
        with explained("mount /dev/shm"):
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
