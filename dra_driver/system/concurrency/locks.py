"""Named locks that hold between threads and between processes, and end with their holder."""

import fcntl
import hashlib
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dra_driver.system.files import opened

_FLOCK = struct.Struct("hhqqi4x")


def is_locked(descriptor: int, offset: int, *, even_shared: bool = False) -> bool:
    """Whether someone else has a write lock on that byte. Never waits."""
    wanted = fcntl.F_WRLCK if even_shared else fcntl.F_RDLCK
    answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(wanted, os.SEEK_SET, offset, 1, 0))
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)


class Locks:
    """Each name is one byte of one empty file, so no lock leaves a file behind."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)

    @contextmanager
    def hold(self, names: Iterable[str], *, shared: bool = False) -> Iterator[None]:
        """Takes them in one fixed order, so that holders of several cannot deadlock."""
        with opened(self._path, os.O_RDWR | os.O_CREAT) as descriptor:
            for name in sorted(set(names)):
                lock = _FLOCK.pack(fcntl.F_RDLCK if shared else fcntl.F_WRLCK, os.SEEK_SET, _offset_of(name), 1, 0)
                fcntl.fcntl(descriptor, fcntl.F_OFD_SETLKW, lock)
            yield

    def is_held(self, name: str) -> bool:
        with opened(self._path, os.O_RDWR | os.O_CREAT) as descriptor:
            return is_locked(descriptor, _offset_of(name), even_shared=True)


def _offset_of(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
