"""Bounding a daemon's logs, which grow with every client that a tenant connects."""

import os
from contextlib import suppress
from pathlib import Path

from dra_driver.gpu.mps.shm import explained
from dra_driver.system import mounts

_LONGEST_LOG = 256 << 10
# Room for the daemon's log and its servers'. Beyond it, lines are lost until the next `trim`.
_OPTIONS = f"mode=755,size={4 * _LONGEST_LOG},nr_inodes=16"


def mount(directory: Path) -> None:
    with explained("mount the log directory"):
        mounts.mount_tmpfs(directory, "mps-log", _OPTIONS)


def unmount(directory: Path) -> None:
    with explained("unmount the log directory"):
        mounts.unmount(directory)


def trim(directory: Path) -> None:
    """Empties the logs that have grown long, so that the latest lines find room."""
    for path in directory.glob("*.log"):
        with suppress(OSError):
            if path.lstat().st_blocks * 512 > _LONGEST_LOG:
                os.truncate(path, 0)
