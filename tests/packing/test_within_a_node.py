"""The best connected GPUs, and the order of partitions, through the real controller, plugin and scheduler."""

import pytest

from dra_driver.model.common.names import STEER_LABEL
from tests.support import eventually
from tests.support.cluster import Sandbox
from tests.support.grants import results
from tests.support.manifests import DRIVER, pool, request, workload


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("within"), ["h100+nvlink:4"]) as sandbox:
        sandbox.kubectl("label", "namespace", "default", f"{STEER_LABEL}=true")
        yield sandbox


def devices_of(cluster, name, asked):
    cluster.apply(*workload(name, asked))
    cluster.running(len(cluster.pods()))
    return [each["device"] for each in results(cluster, cluster.api.get(f"/api/v1/namespaces/default/pods/{name}"))]


def test_a_pair_gets_linked_gpus_beside_a_pod_that_has_split_another(cluster):
    cluster.set_pools(pool(["Whole"], placement="CompactFirst"))
    assert devices_of(cluster, "one", request()) == ["gpu-0"]
    assert devices_of(cluster, "pair", request(count=2)) == ["gpu-2", "gpu-3"]


def test_a_partition_goes_to_the_gpu_on_which_it_blocks_least(cluster):
    cluster.set_pools(pool(["MIG"], placement="LeastFragmentation"))
    pinned = request("3g.40gb")
    pinned["exactly"]["selectors"].append({"cel": {"expression": f"device.attributes['{DRIVER}'].index == 2"}})
    devices_of(cluster, "pinned", pinned)
    eventually(lambda: next(name for name in cluster.offered("node-0") if "-4g40gb-" in name).startswith("gpu-2-"))
    assert devices_of(cluster, "next", request("4g.40gb")) == ["gpu-2-mig-4g40gb-5-0"]
