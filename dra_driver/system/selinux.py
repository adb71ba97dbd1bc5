"""The SELinux label of files that the driver mounts into containers."""

import os
from contextlib import suppress
from pathlib import Path

_ATTRIBUTE = "security.selinux"


def open_to_containers(path: Path) -> None:
    """What is then made in a directory inherits its label. Without SELinux there is none to change."""
    with suppress(OSError):
        os.getxattr(path, _ATTRIBUTE)
        os.setxattr(path, _ATTRIBUTE, b"system_u:object_r:container_file_t:s0")
