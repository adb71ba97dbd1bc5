import pytest

from dra_driver.kube.api import DEVICES
from tests.support import eventually


@pytest.fixture
def cluster(sandbox):
    """The module's sandbox. Each test must end with no tenant on any GPU."""
    yield sandbox
    sandbox.clear()
    eventually(lambda: not any(each["status"]["tenants"] for each in sandbox.api.get(DEVICES)["items"]))
