"""The same pods on a cluster with none of the optional gates."""

import json

import pytest

from dra_driver.model.common.names import GPU_CLASS, MIG_CLASS
from tests.support import dra_driver, eventually
from tests.support.cluster import Sandbox
from tests.support.dialects import SAMPLES, hami, ours, pod
from tests.support.grants import grants, results, run
from tests.support.manifests import claim, pool, share, template, workload
from tests.support.views import gpu, gpu_json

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
        "tflops": [SLOT] * 2,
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


def test_a_share_that_would_book_a_whole_gpu_is_refused_with_the_pool_that_would_serve_it(cluster):
    def said(manifest):
        result = cluster.apply(manifest, check=False)
        assert result.returncode == 1
        return result.stderr

    assert "{gpus: {models: [NVIDIA L4]}, modes: [Share], share: {slots: 8}}" in said(
        pod(annotations=ours(memory="2Gi", model="L4"))
    )
    for build in (claim, template):
        assert "the GPUPool slots would serve it" in said(build("c", [share("2Gi", deviceClassName=GPU_CLASS)]))
        assert "would get only one slot" in said(build("c", [share("60Gi")]))


def test_a_pod_that_is_created_while_all_slots_are_drained_gets_its_slots_afterwards(cluster):
    gpu(cluster, "drain pool/slots")
    try:
        said = cluster.apply(pod(annotations=ours(memory="25%"))).stderr
    finally:
        gpu(cluster, "uncordon pool/slots")
    assert "so the pod will wait" in said
    cluster.running(1)
    assert grants(cluster, cluster.pods()[0]) == [SLOT] * 2


def test_a_request_that_a_slot_covers_gets_one_and_can_be_applied_again(cluster):
    manifests = [*workload("job", share("2Gi", 10)), claim("own", [share("2Gi")])]
    cluster.apply(*manifests)
    cluster.running(1)
    assert grants(cluster, cluster.pods()[0]) == [SLOT]
    cluster.apply(*manifests)


def test_a_partition_has_the_memory_that_was_asked_for(cluster):
    cluster.apply(*workload("job", share("15Gi", deviceClassName=MIG_CLASS)))
    cluster.running(1)
    assert grants(cluster, cluster.pods()[0]) == ["2g.20gb"]


def test_two_whole_gpus_are_given_and_two_shares_refused(cluster):
    assert "cannot promise" in cluster.apply(pod(hami(gpu=2, gpumem=1024)), check=False).stderr
    cluster.apply(pod(annotations=ours(count=2)))
    cluster.running(1)
    assert grants(cluster, cluster.pods()[0]) == ["whole"] * 2


def test_the_selftest_takes_a_slot_and_a_partition_of_the_layout(cluster):
    checks = {each["name"]: each for each in gpu_json(cluster, "selftest")["checks"]}
    assert [each["status"] for each in checks.values()] == ["passed"] * 5
    assert "a share on gpu-0 computed the right result, and was refused beyond" in checks["share"]["detail"]
