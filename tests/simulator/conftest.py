import pytest

from dra_driver.sandbox.driver_root import install_driver
from dra_driver.sandbox.models import parse_gpus


@pytest.fixture
def install(workspace):
    """Makes `workspace` a driver root."""

    def make(gpus, tools=None):
        machine = install_driver(workspace, parse_gpus(gpus), seed="node")
        if tools:
            tools.install(workspace)
        return machine

    return make
