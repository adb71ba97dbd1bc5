"""The same pods on a cluster with none of the optional gates."""

import json

import pytest

from tests.support import dra_driver, eventually
from tests.support.cluster import Sandbox
from tests.support.dialects import SAMPLES, hami, ours, pod
from tests.support.grants import grants, results, run
from tests.support.manifests import pool

SLOT = (10194, 12)


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("gateless"), ["h100:3,h100+mig:1,l4:1"], gates="none") as sandbox:
        slots = pool(["Share"], name="slots", gpus={"indices": [0, 1]}, share={"slots": 8})
        layout = {"1g.10gb": 2, "2g.20gb": 1}
        sandbox.set_pools(slots, pool(["MIG"], name="mig", gpus={"indices": [3]}, mig={"layout": layout}))
        devices = "/apis/gpu.dra-driver.dev/v1alpha1/gpudevices"
        eventually(lambda: sum(it["status"].get("slots", 0) for it in sandbox.api.get(devices)["items"]) == 16)
        yield sandbox


@pytest.mark.parametrize("options", [None, ["--gates=none", "--slots=8"], ["--cluster"]], ids=str)
def test_shares_become_slots_of_one_gpu(cluster, options):
    wanted = {
        "annotations": [SLOT] * 3,
        "tflops": [SLOT] * 3,
        "volcano": [SLOT] * 2,
        "nos": [SLOT],
        "kai": [SLOT] * 2,
        "tensorfusion": [SLOT],
        "hami-type": ["whole"],
        "instaslice": ["1g.10gb"] * 2,
        "hami-mig": ["2g.20gb"],
    }
    manifests = [SAMPLES[name][0] | {"metadata": SAMPLES[name][0]["metadata"] | {"name": name}} for name in wanted]
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    if options:
        text = dra_driver(
            "convert", "-", *options, input=text, env={"KUBECONFIG": str(cluster.paths.kubeconfig)}
        ).stdout
    run(cluster, text, len(wanted))
    assert {each["metadata"]["name"]: grants(cluster, each) for each in cluster.pods()} == wanted
    assert all(len({it["device"][:5] for it in results(cluster, each)}) == 1 for each in cluster.pods())


def test_a_model_with_no_slots_is_given_whole(cluster):
    assert "gets whole GPUs" in cluster.apply(pod(annotations=ours(memory="1Gi", model="L4"))).stderr
    cluster.running(1)
    assert grants(cluster, cluster.pods()[0]) == ["whole"]


def test_two_whole_gpus_are_given_and_two_shares_refused(cluster):
    assert "cannot promise" in cluster.apply(pod(hami(gpu=2, gpumem=1024)), check=False).stderr
    cluster.apply(pod(annotations=ours(count=2)))
    cluster.running(1)
    assert grants(cluster, cluster.pods()[0]) == ["whole"] * 2
