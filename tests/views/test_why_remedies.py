"""For generated pods that wait, the real scheduler places the pod that `why` says would fit."""

import random

import pytest

from dra_driver.kube.api import namespaced
from dra_driver.model.common.names import TRANSLATE_LABEL
from dra_driver.planning.translation.edits import Edit, edited
from tests.support import eventually
from tests.support.cluster import Sandbox
from tests.support.dialects import container, hami, ours, pod, tensorfusion, volcano
from tests.support.grants import results
from tests.support.manifests import DRIVER, pool, request, share, workload
from tests.support.views import gpu, gpu_json

PODS = namespaced("/api/v1", "default", "pods")
HOLDERS = {"node-0": [(0, 50), (1, 70), (2, 14)], "node-1": [(0, 30)]}
# Each dialect, with more than is free. They take GiB, a percentage of the compute, and a number of GPUs.
DIALECTS = {
    "annotations": lambda gib, percent, count: pod(annotations=ours(memory=f"{gib}Gi", compute=percent, count=count)),
    "percentages": lambda gib, percent, _: pod(annotations=ours(memory=f"{gib + 20}%", tflops=percent)),
    "hami": lambda gib, percent, count: pod(hami(gpu=count, gpumem=gib * 1024, gpucores=percent)),
    "hami-whole": lambda _, __, count: pod(hami(gpu=count, priority=1)),
    "two-containers": lambda gib, *_: pod(containers=[container(name, hami(gpumem=gib * 1000)) for name in "ab"]),
    "init": lambda gib, *_: pod(hami(gpumem=2000), initContainers=[container("first", hami(gpumem=gib * 1024))]),
    "volcano": lambda gib, percent, count: pod(volcano(number=count, memory_percentage=gib + 20, cores=percent)),
    "arena": lambda gib, _, count: pod(
        {"aliyun.com/gpu-mem": str(gib * count)}, None, {"aliyun.com/gpu-count": str(count)}
    ),
    "nos": lambda gib, *_: pod({f"nvidia.com/gpu-{gib}gb": "1"}),
    "kai": lambda gib, *_: pod(annotations={"gpu-fraction": str((gib + 20) / 100)}),
    "kai-container": lambda gib, *_: pod(annotations={"nvidia.com/container.main.gpu-memory.limit": f"{gib}Gi"}),
    "tensorfusion": lambda gib, percent, _: tensorfusion(
        vram_request="1Gi", vram_limit=f"{gib}Gi", tflops_request=percent
    ),
    "instaslice": lambda gib, _, count: pod({f"nvidia.com/mig-{'7g.80gb' if gib % 2 else '4g.40gb'}": str(count)}),
}
PLACES = [{}, {"model": "L4"}, {"model": "H100"}, {"pool": "team"}]


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("remedies"), ["h100:2,l4:1", "h100:1,h100+mig:1"]) as sandbox:
        sandbox.kubectl("label", "namespace", "default", f"{TRANSLATE_LABEL}=true")
        sandbox.set_pools(pool(name="team", node="node-0", gpus={"indices": [1, 2]}))
        for node, holders in HOLDERS.items():
            for index, gib in holders:
                selectors = [{"cel": {"expression": f"device.attributes['{DRIVER}'].index == {index}"}}]
                sandbox.apply(*workload(f"{node}-{index}", share(f"{gib}Gi", 40, selectors=selectors), node=node))
        sandbox.apply(*workload("partition", request("4g.40gb")))
        sandbox.running(5)
        yield sandbox


def remove(cluster, name):
    cluster.api.request("DELETE", f"{PODS}/{name}")
    claims = "/apis/resource.k8s.io/v1/resourceclaims"
    eventually(lambda: len(cluster.api.get(claims)["items"]) == 5)


def placed(cluster, name):
    """Its devices' attributes."""
    found = eventually(lambda: (it := cluster.api.get(f"{PODS}/{name}"))["spec"].get("nodeName") and it)
    offered = cluster.offered(found["spec"]["nodeName"])
    return [offered[each["device"]]["attributes"] for each in results(cluster, found)]


def is_in(place, attributes):
    has_model = place.get("model", "") in attributes["productName"]["string"]
    return has_model and place.get("pool") in (None, attributes["pool"]["string"])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_edits_are_in_the_pods_dialect_and_get_it_placed_in_its_pool_and_model(busy, dialect, seed):
    chance = random.Random(f"{dialect} {seed}")
    manifest = DIALECTS[dialect](chance.randint(52, 78), chance.choice([10, 55, 90]), chance.randint(1, 3))
    place = chance.choice([{}, {"model": "H100"}] if dialect == "instaslice" else PLACES)
    if dialect in ("annotations", "hami", "init", "two-containers", "arena", "nos", "kai-container", "tensorfusion"):
        place = {} if place == {"model": "L4"} else place  # the webhook refuses more than an L4 has
    annotations = manifest["metadata"].get("annotations", {}) | ours(**place)
    manifest["metadata"] |= {"name": f"{dialect}-{seed}", "annotations": annotations}
    name = manifest["metadata"]["name"]
    busy.api.request("POST", PODS, manifest)
    busy.unschedulable(name)
    answer, shown = gpu_json(busy, f"why {name}"), gpu(busy, f"why {name}").stdout
    remove(busy, name)
    edits = [Edit(**each) for each in answer["nearest"]["edits"]]
    assert (bool(edits), "deviceClassName" in shown, all(each.key in shown for each in edits)) == (True, False, True)
    assert {each.key.startswith("gpu.dra-driver.dev/") for each in edits} == {dialect in ("annotations", "percentages")}
    busy.api.request("POST", PODS, edited(manifest, edits))
    devices = placed(busy, name)
    remove(busy, name)
    assert all(is_in(place, each) for each in devices), shown


@pytest.mark.parametrize("seed", range(8))
def test_the_nearest_request_of_a_claim_gets_it_placed_in_its_pool_and_model(busy, seed):
    chance = random.Random(seed)
    place = PLACES[seed % len(PLACES)]
    fields = {"deviceClassName": f"team.pool.{DRIVER}"} if "pool" in place else {}
    if "model" in place:
        attributes = f"device.attributes['{DRIVER}']"
        fields["selectors"] = [{"cel": {"expression": f"{attributes}.productName.contains('{place['model']}')"}}]
    wanted = share(f"{chance.randint(52, 90)}Gi", chance.choice([10, 90]), **fields)
    busy.apply(*workload(f"claim-{seed}", wanted))
    busy.unschedulable(f"claim-{seed}")
    nearest = gpu_json(busy, f"why claim-{seed}")["nearest"]
    remove(busy, f"claim-{seed}")
    busy.apply(*workload(f"nearest-{seed}", {"name": "gpu", "exactly": nearest["exactly"]}))
    devices = placed(busy, f"nearest-{seed}")
    remove(busy, f"nearest-{seed}")
    assert all(is_in(place, each) for each in devices)


def test_the_remedy_is_the_most_that_fits(busy):
    busy.apply(pod(hami(gpu=1, gpumem=60000, gpucores=20), ours(pool="team"), name="most"))
    busy.unschedulable("most")
    shown = gpu(busy, "why most").stdout
    remove(busy, "most")
    assert shown.endswith('  In the resources of container main, set nvidia.com/gpumem: "9216"\n')
