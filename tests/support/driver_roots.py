"""Mocks of the directories in which NVIDIA's driver and toolkit are installed."""

import platform
from pathlib import Path

from dra_driver.gpu.driver.installation import Installation
from dra_driver.gpu.driver.root import DriverRoot

MULTIARCH = f"usr/lib/{platform.machine()}-linux-gnu"


def root_with(directory, *entries):
    """An entry is a file, or `link -> target`."""
    for entry in entries:
        name, _, target = entry.partition(" -> ")
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).symlink_to(target) if target else (directory / name).touch()
    return DriverRoot(directory, Path("/host"))


def driver_in(directory, version="570.1.02"):
    for name in ("libnvidia-ml", "libcuda"):
        yield from (f"{directory}/{name}.so.{version}", f"{directory}/{name}.so.1 -> {name}.so.{version}")


def names(root):
    return {name: library.host_path for library in Installation(root).files().libraries for name in library.names}


def install_hook(path, version):
    """It only tells its version, in the words of the toolkit's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho 'NVIDIA CDI Hook version {version}'\necho 'commit: 0123abc'\n")
    path.chmod(0o755)
