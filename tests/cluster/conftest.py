import pytest

from dra_driver.system.concurrency.waiting import wait_for


@pytest.fixture
def cluster(sandbox):
    """The module's sandbox. Each test must end with the hardware as it began, and nothing left on the nodes."""
    before = sandbox.hardware()
    yield sandbox
    sandbox.clear()
    # A pod that is deleted just as it is bound goes before its claim is unprepared.
    wait_for(lambda: (sandbox.hardware(), sandbox.leftovers()) == (before, []), 30, every=0.1)
    assert (sandbox.hardware(), sandbox.leftovers()) == (before, [])
