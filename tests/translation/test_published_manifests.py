"""Manifests that other projects and cloud vendors publish, where they are at hand."""

import pytest

from dra_driver.model.common.names import TRANSLATE_LABEL
from tests.support import dra_driver, eventually, outside_data
from tests.support.cluster import Sandbox
from tests.support.grants import grants, results, run
from tests.support.manifests import pool
from tests.support.views import gpu_json

SMALL, LARGE = "node-0", "node-1"
LABELS = {
    "node.kubernetes.io/instance-type": "p4de.24xlarge",
    "nvidia.com/gpu.present": "true",
    "NodeGroupType": "gpu-dra",
    "cloud.google.com/compute-class": "inference-1x8x24",
}
# The node that each file needs, and what each of its pods gets, in the order of their names.
FILES = {
    "aks-dra-mig-job": ("node-2", [["1g.5gb"]]),
    "aks-dra-shared-claim": (SMALL, [["whole"]]),
    "aliyun-gpu-mem": (SMALL, [[(2048, 0)]]),
    "eks-dra-mig": (LARGE, [["3g.40gb"], ["2g.20gb"], ["1g.10gb"]]),
    "eks-dra-mps": (LARGE, [["whole"]]),
    "eks-dra-timeslicing": (LARGE, [["whole"], ["whole"]]),
    "gke-dra-all-gpus": (LARGE, [["whole"] * 2]),
    "hami-dra-capacity": (SMALL, [[(4096, 30)], [(4096, 30), (8192, 60)]]),
    "hami-dynamic-mig": (SMALL, [["1g.10gb"] * 2]),
    "hami-gpu-type": (SMALL, [["whole"] * 2]),
    "hami-memory-cores": (SMALL, [[(3000, 30)]]),
    "hami-vllm-two-fractions": (SMALL, [[(12132, 30)] * 2]),
    "instaslice-two-slices": (SMALL, [["1g.5gb"] * 2]),
    "instaslice-vllm": (SMALL, [["3g.20gb"]]),
    "kai-fraction-named-container": (SMALL, [[(20220, 0)]]),
    "kai-gpu-memory": (SMALL, [[(2000, 0)]]),
    "nos-mps-slice": (SMALL, [[(10240, 0)]]),
    "tensorfusion-tflops": (SMALL, [[(1024, 4)]]),
    "volcano-vgpu-deployment": (SMALL, [[(16384, 0)]] * 10),
}
# A percentage is of the A100's 40440Mi that are usable. With no cluster to look at, `convert` takes 97% of 40Gi.
OFFLINE = {"hami-vllm-two-fractions": [[(11919, 30)] * 2], "kai-fraction-named-container": [[(19866, 0)]]}
OF_AN_OLD_API = [name for name in FILES if name.startswith(("eks-", "gke-"))]
NEED_CONVERT = [*OF_AN_OLD_API, "hami-dra-capacity"]


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    assert {path.stem for path in outside_data("manifests/peers").glob("*.yaml")} == FILES.keys()
    nodes = ["a100-40:5,a100-40+mig:1", "a100-80:2,a100-80+mig:1", "a100-40+mig:1"]
    with Sandbox(tmp_path_factory.mktemp("published"), nodes) as sandbox:
        sandbox.kubectl("label", "node", LARGE, *(f"{key}={value}" for key, value in LABELS.items()))
        for namespace in ("dra-gpu-share-test", "tensor-fusion"):
            sandbox.kubectl("create", "namespace", namespace)
        sandbox.kubectl("label", "namespace", "tensor-fusion", f"{TRANSLATE_LABEL}=true")
        sandbox.set_pools(pool(name="shared-tensor-fusion-cluster-shared", node=SMALL))
        yield sandbox


@pytest.mark.parametrize(
    ("name", "way"), [(name, way) for name in FILES for way in ("convert", "webhook")[: 2 - (name in NEED_CONVERT)]]
)
def test_it_runs_with_the_amounts_that_it_states(cluster, name, way):
    path, (node, wanted) = outside_data(f"manifests/peers/{name}.yaml"), FILES[name]
    for other in cluster.paths.nodes():
        cluster.api.request("PATCH", f"/api/v1/nodes/{other.name}", {"spec": {"unschedulable": other.name != node}})
    text = dra_driver("convert", path).stdout if way == "convert" else path.read_text()
    wanted = OFFLINE.get(name, wanted) if way == "convert" else wanted
    containers = run(cluster, text, len(wanted))
    assert [grants(cluster, each) for each in cluster.pods()] == wanted
    for each in cluster.pods():
        devices = [result["device"] for result in results(cluster, each)]
        assert len(set(devices)) == len(devices)
    if name == "kai-fraction-named-container":
        assert [container for (_, container), got in containers.items() if got["devices"]] == ["gpu-workload"]
    if name in ("nos-mps-slice", "eks-dra-mps"):
        assert sum(gpu["mpsDaemons"] for gpu in cluster.hardware()) == 1


@pytest.mark.parametrize("name", OF_AN_OLD_API)
def test_one_of_an_old_api_is_refused_with_the_reason(cluster, name):
    path = outside_data(f"manifests/peers/{name}.yaml")
    applied = cluster.kubectl("apply", "--dry-run=server", "-f", path, check=False)
    assert 'in version "resource.k8s.io/v1beta1"' in applied.stderr
    assert "as `dra-driver convert` does" in dra_driver("validate", path, check=False).stdout


def test_why_sends_claims_for_hamis_dra_driver_to_convert(cluster):
    cluster.kubectl("apply", "-f", outside_data("manifests/peers/hami-dra-capacity.yaml"))
    eventually(lambda: gpu_json(cluster, "why pod-0 -n test-dra")["cause"] == "NotTranslated")
    assert "dra-driver convert" in gpu_json(cluster, "why pod-0 -n test-dra")["remedy"]
