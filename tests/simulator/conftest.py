import pytest

from dra_driver.sandbox.driver_root import install_driver
from dra_driver.sandbox.models import parse_gpus
from tests.simulator.cuda_client import clients


@pytest.fixture
def install(workspace):
    """Makes `workspace` a driver root."""

    def make(gpus, tools=None):
        machine = install_driver(workspace, parse_gpus(gpus), seed="node")
        if tools:
            tools.install(workspace)
        return machine

    return make


@pytest.fixture(scope="session")
def run_on_gpu(tmp_path_factory):
    """Runs a function as a CUDA program on an idle L4."""
    root = tmp_path_factory.mktemp("cuda")
    install_driver(root, parse_gpus("l4"), seed="node")
    with clients(root) as run:
        yield run
