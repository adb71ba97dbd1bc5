"""Mounting file systems, which needs CAP_SYS_ADMIN. Each function raises OSError."""

import ctypes
import os
from pathlib import Path

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mount.argtypes = [ctypes.c_char_p, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_ulong, ctypes.c_char_p]

_CLONE_NEWNS = 0x20000
_MS_NOSUID_NOEXEC = 2 | 8
_MS_NODEV = 4
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_SLAVE = 0x80000
_MNT_DETACH = 2


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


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
    _check(_libc.mount(bytes(source), bytes(target), None, _MS_BIND, None))


def enter_own_namespace() -> None:
    """For the calling thread alone. What it mounts from then on, only its children see."""
    _check(_libc.unshare(_CLONE_NEWNS))
    _check(_libc.mount(None, b"/", None, _MS_REC | _MS_SLAVE, None))
