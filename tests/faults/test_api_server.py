"""An API server that is away, throttles, or expires watches."""

from collections import Counter

import pytest

from dra_driver.kube.api import DEVICES, SLICES
from dra_driver.kube.retries import MOST_RETRIES
from dra_driver.sandbox import reports
from tests.support import eventually
from tests.support.gateway import Gateway
from tests.support.manifests import mps

SMALL = "gpu-0-mig-1g10gb-19-6"


@pytest.fixture
def node(make_node):
    node = make_node("h100+mig:1,h100:1,l4:2", start=False)
    with Gateway(node.sandbox.paths.plugin_kubeconfig, node.paths.root) as node.gateway:
        node.start_supervisor()
        node.start(f"--kubeconfig={node.gateway.kubeconfig}", "--poll-seconds=0.2")
        node.offered()
        yield node


@pytest.mark.parametrize("weather", ["away", "throttling"])
def test_running_claims_stay_pods_can_end_and_all_catches_up(node, weather):
    running, ending, waiting = node.allocate(SMALL, config=[mps("MigDeviceConfig")]), *map(node.allocate, ["gpu-2"] * 2)
    for claim in (running, ending):
        node.prepare(claim)
    state = node.hardware()[0], reports.mps_daemons(node.paths)
    with node.gateway.weather(weather):
        node.unprepare(ending)
        assert "the API server" in node.refuse(waiting)
        node.machine.xid(3, 119)
        node.set_pool(["MIG", "Whole"])
        tries = 1 + MOST_RETRIES if weather == "throttling" else 1
        # Several surveys for vanished claims, none of which may take silence for an answer.
        eventually(lambda: sum(running.name in line for _, line in node.gateway.turned_away) >= 8 * tries)
        assert (node.hardware()[0], reports.mps_daemons(node.paths)) == state
        assert not node.taints()
    eventually(lambda: set(node.taints()) == {"gpu-3"} and "gpu-1-mig-1g10gb-19-6" in node.offered())
    eventually(lambda: "XID 119" in str(node.reported("GPUUnhealthy")))
    node.prepare(waiting)
    assert (node.hardware()[0], reports.mps_daemons(node.paths)) == state


def test_prepare_outlasts_throttling_but_not_a_pause_that_kubelet_would_not_wait_for(node):
    first, second = node.allocate("gpu-2"), node.allocate("gpu-3")
    node.gateway.throttle(MOST_RETRIES, retry_after=0, saying=first.name)
    node.prepare(first)
    node.gateway.throttle(1, retry_after=32, saying=second.name)
    assert "too many requests" in node.refuse(second)
    node.prepare(second)


def test_a_plugin_that_starts_without_the_api_server_lets_pods_end(node):
    running, ending = node.allocate("gpu-0-mig-4g40gb-5-0"), node.allocate(SMALL)
    for claim in (running, ending):
        node.prepare(claim)
    with node.gateway.weather("away"):
        node.kill()
        node.start(f"--kubeconfig={node.gateway.kubeconfig}")
        node.unprepare(ending)
        assert node.partitions() == [("4g.40gb", 0)]
    eventually(lambda: not node.try_prepare(ending).error)


def test_a_newer_api_server_brings_no_layout_that_the_scheduler_may_not_handle(node):
    def why_no_partitions():
        found = node.api.get(DEVICES, fieldSelector=f"status.nodeName={node.name}")["items"]
        return str([each["status"].get("withheld") for each in found])

    def has_seen_the_version():
        """The plugin asks before each write, and may have asked just before the change."""
        if "1.36.3" in str(node.events("detected cluster features")):
            return True
        node.api.request("DELETE", SLICES, query={"fieldSelector": f"spec.nodeName={node.name}"})
        return False

    assert SMALL in node.offered()
    node.gateway.version = "v1.36.3"
    eventually(has_seen_the_version, every=1)
    eventually(lambda: "does not rule out a scheduler of 1.35.0 to 1.35.5" in why_no_partitions())
    assert SMALL not in node.offered()
    node.kill()
    node.start(f"--kubeconfig={node.gateway.kubeconfig}", "--scheduler-version=1.35.6")
    eventually(lambda: "does not rule out a scheduler of 1.36.0 to 1.36.1" in why_no_partitions())


def test_watches_that_expire_lose_no_change(node):
    offered = node.offered()
    with node.gateway.weather("expiring"):
        eventually(lambda: len(Counter(line.partition("?")[0] for _, line in node.gateway.turned_away)) >= 3)
        node.api.request("DELETE", SLICES, query={"fieldSelector": f"spec.nodeName={node.name}"})
        assert node.offered() == offered
        node.set_pool(["MIG", "Whole"])
        eventually(lambda: "gpu-1-mig-1g10gb-19-6" in node.offered())
    node.set_pool(None)
    eventually(lambda: node.offered() == offered)
