import pytest

from dra_driver.kube.api import DEVICES
from tests.support import eventually


@pytest.fixture
def cluster(sandbox):
    """The module's sandbox, with no quota, workload, budget or Event left after a test."""
    yield sandbox
    # 1.34 never frees the claim of an extended resource that is deleted before its pod.
    sandbox.kubectl("delete", "deployments,pods", "--all", "--all-namespaces", "--wait=false")
    eventually(lambda: not any("extendedResourceClaimStatus" in each["status"] for each in sandbox.pods()))
    sandbox.clear()
    sandbox.kubectl("delete", "gpuquotas,poddisruptionbudgets", "--all", "--all-namespaces")
    for namespace in ("default", "a", "b", "c"):
        sandbox.api.request("DELETE", f"/api/v1/namespaces/{namespace}/events")
    eventually(lambda: not any(each["status"]["tenants"] for each in sandbox.api.get(DEVICES)["items"]))
    log = (sandbox.paths.logs / "controller.log").read_text()
    assert "Traceback" not in log, log[-4000:]
