"""Tests for a machine with real GPUs, which skip anywhere else. None changes a setting of a GPU.

DRIVER_ROOT names the driver root, which may be the simulator's, and GPU an idle GPU, such as gpu-0.
"""

import os
import signal
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.gpu.nvml.reader import Nvml
from dra_driver.model.hardware.gpu import ComputeMode
from dra_driver.system.concurrency.waiting import wait_for

TEST_SECONDS = 60


@pytest.fixture(scope="session")
def root():
    if not (os.environ.get("DRIVER_ROOT") or Path("/dev/nvidiactl").exists()):
        pytest.skip("needs a real GPU")
    path = Path(os.environ.get("DRIVER_ROOT", "/"))
    return DriverRoot(path, path)


@pytest.fixture
def real(root):
    """The state of the chosen GPU."""
    with closing(Nvml(root)) as nvml:
        name = os.environ.get("GPU", nvml.gpus[0].name)
        state = next(nvml.observe(gpu.uuid) for gpu in nvml.gpus if gpu.name == name)
        # The last test's processes take a moment to leave.
        is_busy = not wait_for(lambda: not nvml.busy_instances(state.gpu.uuid), 3, every=0.05)
    if state.mig_enabled or state.compute_mode is not ComputeMode.DEFAULT or is_busy:
        pytest.skip("needs an idle GPU with MIG off, in the default compute mode")
    return state


@pytest.fixture
def workspace():
    """As in tests/conftest.py, which the kit does not have."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


@pytest.fixture(autouse=True)
def time_limit():
    before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"it did not end within {TEST_SECONDS} s"))
    signal.alarm(TEST_SECONDS)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, before)
