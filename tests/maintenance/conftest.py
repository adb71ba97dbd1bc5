import pytest

from dra_driver.kube.api import DEVICES
from tests.support import eventually
from tests.support.maintenance import specs


@pytest.fixture
def cluster(sandbox):
    """The module's sandbox, with no workload, pool, cordon, fault or Event left after a test."""
    yield sandbox
    sandbox.kubectl("delete", "gpupools,poddisruptionbudgets,daemonsets", "--all")
    sandbox.clear()
    for name in specs(sandbox):
        sandbox.api.request("PATCH", f"{DEVICES}/{name}", {"spec": None})
    sandbox.api.request("DELETE", "/api/v1/namespaces/default/events")

    def is_idle(status):
        return status["state"] == "Healthy" and status["offers"] and not (status["tenants"] or status.get("pool"))

    eventually(lambda: all(is_idle(each["status"]) for each in sandbox.api.get(DEVICES)["items"]))
    logs = "".join(
        path.read_text() for pattern in ("controller", "*-plugin") for path in sandbox.paths.logs.glob(f"{pattern}.log")
    )
    assert "Traceback" not in logs, logs[logs.index("Traceback") :][:4000]
