import pytest

from dra_driver.kube.api import DEVICES
from tests.support import eventually


@pytest.fixture
def cluster(sandbox):
    """The module's sandbox, with no workload, budget or tenant left after a test."""
    yield sandbox
    sandbox.kubectl("delete", "poddisruptionbudgets,workloadprofiles", "--all")
    sandbox.clear()
    eventually(lambda: not any(each["status"]["tenants"] for each in sandbox.api.get(DEVICES)["items"]))
