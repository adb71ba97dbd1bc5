"""Mounting file systems, which needs CAP_SYS_ADMIN. Each function raises OSError."""

import os
from pathlib import Path
from typing import Any

from cffi import FFI

_ffi = FFI()
_ffi.cdef("""
int unshare(int flags);
int mount(const char *source, const char *target, const char *type, unsigned long flags, const char *data);
int umount2(const char *target, int flags);
""")
_libc: Any = _ffi.dlopen(None)

_CLONE_NEWNS = 0x20000
_MS_NOSUID_NOEXEC = 2 | 8
_MS_NODEV = 4
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_SLAVE = 0x80000
_MNT_DETACH = 2


def _check(result: int) -> None:
    if result != 0:
        raise OSError(_ffi.errno, os.strerror(_ffi.errno))


def mount_tmpfs(directory: Path, name: str, options: str, *, devices: bool = False) -> None:
    """Unless something is mounted there. `name` is what the mount table shows."""
    if not directory.is_mount():
        flags = _MS_NOSUID_NOEXEC if devices else _MS_NOSUID_NOEXEC | _MS_NODEV
        _check(_libc.mount(name.encode(), bytes(directory), b"tmpfs", flags, options.encode()))


def unmount(directory: Path) -> None:
    """If something is mounted there. It does not wait for those who still use it."""
    if directory.is_mount():
        _check(_libc.umount2(bytes(directory), _MNT_DETACH))


def bind(source: Path, target: Path) -> None:
    _check(_libc.mount(bytes(source), bytes(target), _ffi.NULL, _MS_BIND, _ffi.NULL))


def enter_own_namespace() -> None:
    """For the calling thread alone. What it mounts from then on, only its children see."""
    _check(_libc.unshare(_CLONE_NEWNS))
    _check(_libc.mount(_ffi.NULL, b"/", _ffi.NULL, _MS_REC | _MS_SLAVE, _ffi.NULL))
