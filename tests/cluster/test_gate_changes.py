"""A running plugin, when the API server comes back with other gates."""

from dra_driver.model.kube.cluster import PARTITIONABLE_DEVICES
from tests.support import eventually
from tests.support.cluster import Sandbox


def test_partitions_are_offered_on_demand_only_while_the_cluster_has_counters(tmp_path):
    with Sandbox(tmp_path, ["l4:1,h100+mig:1"]) as sandbox:
        with_counters = sandbox.offered("node-0")
        assert len(with_counters) == 1 + 25

        sandbox.restart_api_server(PARTITIONABLE_DEVICES, enabled=False)
        eventually(lambda: list(sandbox.offered("node-0")) == ["gpu-0"])
        assert not any("sharedCounters" in each["spec"] for each in sandbox.slices("node-0"))

        sandbox.restart_api_server(PARTITIONABLE_DEVICES, enabled=True)
        eventually(lambda: sandbox.offered("node-0") == with_counters)
