"""Unix sockets at paths longer than the kernel's 107 characters."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dra_driver.system.files import opened


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A short, plain name for `path`, good in this process until the block ends."""
    with opened(path.parent, os.O_PATH | os.O_DIRECTORY) as directory:
        yield f"/proc/self/fd/{directory}/{path.name}"


def is_listening(path: Path) -> bool:
    """A socket's file outlives a server that was killed."""
    try:
        with socket.socket(socket.AF_UNIX) as probe, socket_address(path) as address:
            probe.setblocking(False)
            probe.connect(address)
    except (ConnectionRefusedError, FileNotFoundError):
        return False
    except OSError:
        pass  # busy, or not ours to use
    return True
