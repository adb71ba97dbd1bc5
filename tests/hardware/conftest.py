"""Tests for a machine with real GPUs, which skip anywhere else. None changes a setting of a GPU."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from dra_driver.gpu.driver_root import DriverRoot
from dra_driver.gpu.nvml import Nvml


@pytest.fixture(scope="session")
def root():
    if not Path("/dev/nvidiactl").exists():
        pytest.skip("needs a real GPU")
    path = Path(os.environ.get("DRIVER_ROOT", "/"))
    return DriverRoot(path, path)


@pytest.fixture
def real(root):
    with closing(Nvml(root)) as nvml:
        return [nvml.observe(gpu.uuid) for gpu in nvml.gpus]
