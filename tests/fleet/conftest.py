import pytest


@pytest.fixture
def cluster(sandbox):
    """The module's sandbox, with no workload left after a test."""
    yield sandbox
    sandbox.clear()
