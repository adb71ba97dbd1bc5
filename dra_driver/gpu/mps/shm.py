"""A /dev/shm that one daemon shares with its clients and with nobody else."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from cffi import FFI

from dra_driver.model.errors import DriverError

_T = TypeVar("_T")

_ffi = FFI()
_ffi.cdef("""
int unshare(int flags);
int mount(const char *source, const char *target, const char *type, unsigned long flags, const char *data);
int umount2(const char *target, int flags);
""")
_libc: Any = _ffi.dlopen(None)

_CLONE_NEWNS = 0x20000
_MS_NOSUID_NODEV_NOEXEC = 2 | 4 | 8
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_MNT_DETACH = 2


def _check(result: int, action: str) -> None:
    if result != 0:
        raise DriverError(
            f"cannot {action} for the MPS daemon: {os.strerror(_ffi.errno)}; "
            "run the supervisor in a privileged container"
        )


def mount_shm(directory: Path) -> None:
    if not directory.is_mount():
        result = _libc.mount(b"shm", bytes(directory), b"tmpfs", _MS_NOSUID_NODEV_NOEXEC, b"mode=1777,size=50%")
        _check(result, "mount shared memory")


def unmount_shm(directory: Path) -> None:
    if directory.is_mount():
        _check(_libc.umount2(bytes(directory), _MNT_DETACH), "unmount shared memory")


def with_shm(directory: Path, start: Callable[[], _T]) -> _T:
    """Processes that `start` starts see `directory` as /dev/shm. A mount namespace can belong to a single thread."""

    def in_own_namespace() -> _T:
        _check(_libc.unshare(_CLONE_NEWNS), "make a mount namespace")
        _check(_libc.mount(_ffi.NULL, b"/", _ffi.NULL, _MS_REC | _MS_SLAVE, _ffi.NULL), "make a mount namespace")
        _check(_libc.mount(bytes(directory), b"/dev/shm", _ffi.NULL, _MS_BIND, _ffi.NULL), "mount /dev/shm")
        return start()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(in_own_namespace).result()
