import pytest


@pytest.fixture
def cluster(sandbox):
    """The module's sandbox. Each test must end with the hardware as it began, and nothing left on the nodes."""
    before = sandbox.hardware()
    yield sandbox
    sandbox.clear()
    assert (sandbox.hardware(), sandbox.leftovers()) == (before, [])
