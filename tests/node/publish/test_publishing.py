from dra_driver.kube.api import NODES, POOLS, SLICES
from tests.support import eventually
from tests.support.gpus import MIG_MODELS
from tests.support.manifests import pool


def versions(node):
    return {each["metadata"]["name"]: each["metadata"]["resourceVersion"] for each in node.sandbox.slices(node.name)}


def test_the_api_server_takes_every_model_and_nothing_is_written_without_a_change(make_node):
    node = make_node(
        ",".join([*(f"{model}+mig" for model in MIG_MODELS), "h100:5,l4,t4,p4,gb10"]), modes=["Whole", "MIG"]
    )
    assert len(node.offered()) == 2 * 25 + 13 + 8 * 26 + 31 + 4
    published = versions(node)
    claim = node.allocate("gpu-7-mig-1g10gb-19-6")
    node.prepare(claim)
    node.restart()
    eventually(lambda: len(node.events("detected cluster features")) == 2)
    node.unprepare(claim)
    assert versions(node) == published
    assert len(node.events("published slices")) == 1


def test_a_node_with_nothing_to_offer_publishes_one_empty_slice_once(make_node):
    node = make_node("l4:1", modes=["MIG"])
    assert node.offered() == {}
    eventually(lambda: node.events("published slices") and node.events("offers are limited"))
    node.restart()
    eventually(lambda: len(node.events("offers are limited")) == 2)
    assert len(node.events("published slices")) == 1
    node.set_pool(None)
    eventually(node.offered)


def test_slices_that_are_deleted_or_edited_are_restored(make_node):
    node = make_node("h100+mig:5")
    offered = node.offered()
    node.api.request("DELETE", SLICES, query={"fieldSelector": f"spec.nodeName={node.name}"})
    assert node.offered() == offered
    first = node.sandbox.slices(node.name)[0]
    assert first["metadata"]["ownerReferences"][0]["uid"] == node.api.get(f"{NODES}/{node.name}")["metadata"]["uid"]
    node.api.request("PATCH", f"{SLICES}/{first['metadata']['name']}", {"spec": {"devices": []}})
    eventually(lambda: node.offered() == offered)


def test_offers_follow_pools_and_node_labels(make_node):
    node = make_node("h100:2,l4:1")
    whole = ["gpu-0", "gpu-1", "gpu-2"]
    selection = {
        "nodeSelector": {"matchLabels": {"split": node.name}},
        "gpus": {"models": ["*H100*"], "indices": [1, 2]},
    }
    node.api.request("POST", POOLS, pool(["MIG"], name=node.name, **selection))
    assert list(node.offered()) == whole
    node.api.request("PATCH", f"{NODES}/{node.name}", {"metadata": {"labels": {"split": node.name}}})
    eventually(lambda: {name[:9] for name in node.offered()} == {"gpu-0", "gpu-1-mig", "gpu-2"})
    node.set_pool(None)
    eventually(lambda: list(node.offered()) == whole)


def test_offers_follow_an_administrators_change(make_node):
    node = make_node("h100:1")
    assert list(node.offered()) == ["gpu-0"]
    node.smi("-i 0 -mig 1")
    node.smi("mig -i 0 -cgi 7g.80gb -C")
    eventually(lambda: list(node.offered()) == ["gpu-0-mig-7g80gb-0-0"])


def test_a_gpu_that_cannot_report_its_memory_is_published_and_prepared(make_node):
    node = make_node("gb10:1")
    device = node.offered()["gpu-0"]
    assert (device["attributes"]["productName"], "capacity" in device) == ({"string": "NVIDIA GB10"}, False)
    assert "/dev/nvidia0" in node.prepare(node.allocate("gpu-0"))["deviceNodes"]


def test_mig_mode_can_be_switched_without_a_pool_and_devices_can_be_marked(make_node):
    node = make_node("h100:1,a100-40:1", start=False)
    node.start("--switch-mig-mode", "--mark=simulated")
    assert {name[:9] for name in node.offered()} == {"gpu-0", "gpu-0-mig", "gpu-1"}
    entries = [device for each in node.sandbox.slices(node.name) for device in each["spec"]["devices"]]
    assert all(device["attributes"]["simulated"] == {"bool": True} for device in entries)
    node.prepare(node.allocate("gpu-0-mig-1g10gb-19-6"))
    assert node.partitions() == [("1g.10gb", 6)]
