import pytest

from dra_driver.sandbox.processes import Processes
from dra_driver.system.concurrency.waiting import wait_for


@pytest.fixture
def cluster(sandbox):
    """The module's sandbox. Each test must end with the hardware as it began, and nothing left on the nodes."""
    before = sandbox.hardware()
    yield sandbox
    for name in ("kube-scheduler", "kube-controller-manager"):
        processes = Processes(sandbox.paths)
        assert processes.pid(name), f"{name} has ended:\n{processes.log(name).read_text()[-4000:]}"
    sandbox.clear()
    # A pod that is deleted just as it is bound goes before its claim is unprepared.
    wait_for(lambda: (sandbox.hardware(), sandbox.leftovers()) == (before, []), 30, every=0.1)
    assert (sandbox.hardware(), sandbox.leftovers()) == (before, [])
