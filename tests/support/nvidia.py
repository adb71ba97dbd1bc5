"""NVIDIA's own programs, which never run as root."""

import os
import shutil
import subprocess

import pytest

from dra_driver.sandbox.binaries import cache_directory
from dra_driver.sandbox.machine import DRIVER_VERSION

NOBODY = 65534


def as_user(uid):
    return [shutil.which("setpriv"), f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


def unprivileged():
    return as_user(NOBODY) if os.geteuid() == 0 else []


def find_nvidia_tools():
    directory = cache_directory() / "nvidia-tools"
    if not directory.exists():
        (pytest.fail if os.environ.get("REQUIRE_NVIDIA_TOOLS") else pytest.skip)("needs `make nvidia-tools`")
    return directory


class NvidiaTools:
    def __init__(self, directory):
        self.directory = directory

    def install(self, driver_root):
        """Puts them in the stand-ins' place."""
        for name in ("nvidia-smi", "nvidia-cuda-mps-control"):
            lines = ["#!/bin/sh"]
            if unprivileged():
                lines += [f'case "$1" in -d|-f) {shutil.which("chown")} {NOBODY} "$CUDA_MPS_PIPE_DIRECTORY";; esac']
            lines += [f'exec {" ".join(unprivileged())} {self.directory / name} "$@"']
            (driver_root / "usr/bin" / name).write_text("\n".join(lines) + "\n")
        shutil.copy(self.directory / "nvidia-cuda-mps-server", driver_root / "usr/bin")
        shutil.copy(self.directory / "libcuda.so.1", driver_root / f"usr/lib64/libcuda.so.{DRIVER_VERSION}")
        (driver_root / "simulator.state").chmod(0o666)


def smi(driver_root, arguments="", *, check=True):
    environment = {"LD_LIBRARY_PATH": str(driver_root / "usr/lib64")}
    command = [driver_root / "usr/bin/nvidia-smi", *arguments.split()]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def mps_control(driver_root, pipe, *commands, arguments=()):
    """Talks to the daemon whose socket is in `pipe`."""
    return subprocess.run(
        [driver_root / "usr/bin/nvidia-cuda-mps-control", *arguments],
        input="".join(f"{command}\n" for command in commands),
        cwd=pipe,
        env={"CUDA_MPS_PIPE_DIRECTORY": "/proc/self/cwd"},
        capture_output=True,
        text=True,
        check=False,
        timeout=30,
    )
