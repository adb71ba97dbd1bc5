"""A /dev/shm that one daemon shares with its clients and with nobody else."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from dra_driver.model.errors import DriverError
from dra_driver.system import mounts

_T = TypeVar("_T")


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


def unmount_shm(directory: Path) -> None:
    with explained("unmount shared memory"):
        mounts.unmount(directory)


def with_shm(directory: Path, start: Callable[[], _T]) -> _T:
    """Processes that `start` starts see `directory` as /dev/shm."""

    def in_own_namespace() -> _T:
        with explained("mount /dev/shm"):
            mounts.enter_own_namespace()
            mounts.bind(directory, Path("/dev/shm"))
        return start()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(in_own_namespace).result()
