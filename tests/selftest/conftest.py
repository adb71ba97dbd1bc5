import pytest

from dra_driver.gpu.driver.root import DriverRoot, DriverRoots
from dra_driver.sandbox.driver_root import install_driver
from dra_driver.sandbox.models import parse_gpus
from dra_driver.selftest.runner import RunOptions, run_checks


class Simulated:
    def __init__(self, directory, gpus):
        self.root = directory / "driver"
        self.plugin_state = directory / "plugin"
        self.machine = install_driver(self.root, parse_gpus(gpus), seed="selftest")

    def outcomes(self, *only, **options):
        """By name."""
        roots = DriverRoots((DriverRoot(self.root, self.root),))
        return {each.name: each for each in run_checks(RunOptions(roots, self.plugin_state, only, **options))}

    def failure(self, check, **options):
        """The detail of that check of the first GPU, which must fail."""
        outcome = self.outcomes(check, **options)[f"gpu-0/{check}"]
        assert outcome.status == "failed", outcome
        return outcome.detail


@pytest.fixture
def simulate(workspace):
    return lambda gpus: Simulated(workspace, gpus)


@pytest.fixture
def h100(simulate):
    return simulate("h100")
