"""The manifests of NVIDIA's own DRA driver, unchanged, with the optional gates and without."""

from collections import Counter

import pytest

from tests.support import dra_driver, eventually, outside_data
from tests.support.cluster import Sandbox
from tests.support.grants import run
from tests.support.manifests import pool, request, share, workload
from tests.support.nvidia import smi

# File: running pods, distinct devices, MPS daemons, and the time slices that are set.
OUTCOMES = {
    "quickstart/gpu-test1.yaml": (2, 2, 0, []),
    "quickstart/gpu-test2.yaml": (1, 1, 0, []),
    "quickstart/gpu-test3.yaml": (2, 1, 0, []),
    "quickstart/gpu-test4.yaml": (4, 16, 0, []),
    "quickstart/gpu-test5.yaml": (1, 2, 1, ["Long"]),
    "quickstart/gpu-test-mps.yaml": (1, 1, 1, []),
    "tests/gpu-1pod-2cnt-1gpu.yaml": (1, 1, 0, []),
    "tests/gpu-2pods-1gpu.yaml": (2, 1, 0, []),
    "tests/gpu-2pods-2gpus.yaml": (2, 2, 0, []),
    "tests/gpu-anymig.yaml": (1, 1, 0, []),
    "tests/gpu-mps.yaml": (1, 1, 1, []),
    "tests/gpu-multiple-mig.yaml": (1, 2, 0, []),
    "tests/gpu-simple-full.yaml": (1, 1, 0, []),
    "tests/gpu-simple-mig-ts.yaml": (1, 1, 0, []),
    "tests/gpu-simple-mig.yaml": (1, 1, 0, []),
    "tests/gpu-timeslicing.yaml": (1, 1, 0, ["Short"]),
    "tests/gpu-two-claims-one-pod.yaml": (1, 2, 0, []),
}
# File: share.consumableShares, and pods.
SHARED = {
    "consumable-shares/integer-sharing.yaml": (4, 4),
    "consumable-shares/memory-sharing.yaml": ("memory", 2),
    "consumable-shares/unlimited-sharing.yaml": ("unlimited", 2),
    "tests/gpu-consumable-shares-integer.yaml": (2, 2),
    "tests/gpu-consumable-shares-memory.yaml": ("memory", 2),
}
VFIO = ("quickstart/gpu-test-vfiopci.yaml", "quickstart/gpu-test-vfio-config.yaml")
TESTED_APART = {
    *VFIO,
    "quickstart/gpu-test6.yaml",
    "tests/gpu-cel-nomatch.yaml",
    "tests/pods-shared-gpu.yaml",
    "tests/rc-shared-gpu.yaml",
}


@pytest.fixture(scope="module")
def manifests():
    return outside_data("manifests/nvidia")


@pytest.fixture(scope="module", params=["all", "none"])
def sandbox(request, manifests, tmp_path_factory):
    """NVIDIA's half-balanced A100s, made on demand where the cluster allows it; then whole A100s, and a large MIG."""
    nodes = ["a100-40+mig:4,a100-40:4", "a100-40:1,l4:1,a100-40:1,a100-80+mig:1"]
    with Sandbox(tmp_path_factory.mktemp("sandbox"), nodes, request.param) as sandbox:
        if request.param == "none":
            first, second = (node.driver_root for node in sandbox.paths.nodes())
            for index in range(4):
                smi(first, f"mig -i {index} -cgi 3g.20gb,2g.10gb,1g.5gb,1g.5gb -C")
            smi(second, "mig -i 3 -cgi 4g.40gb,1g.20gb -C")
            eventually(lambda: (len(sandbox.offered("node-0")), len(sandbox.offered("node-1"))) == (20, 5))
        yield sandbox


def test_every_manifest_is_covered(manifests):
    names = {
        f"{path.parent.name}/{path.name}"
        for folder in ("quickstart", "tests", "consumable-shares")
        for path in manifests.glob(f"{folder}/*")
    }
    assert names - {"quickstart/mig-parted-config.yaml"} == {*OUTCOMES, *SHARED, *TESTED_APART}


@pytest.mark.parametrize("name", OUTCOMES)
def test_runs(cluster, manifests, name):
    pods, devices, daemons, time_slices = OUTCOMES[name]
    cluster.kubectl("apply", "-f", manifests / name)
    containers = cluster.running(pods).values()
    hardware = cluster.hardware()
    assert all(each["devices"] for each in containers)
    assert len({(each["node"], device) for each in containers for device in each["devices"]}) == devices
    assert sum(gpu["mpsDaemons"] for gpu in hardware) == daemons
    assert [gpu["timeSlice"] for gpu in hardware if gpu["timeSlice"] != "Default"] == time_slices
    for each in containers:
        wants_mps = bool(daemons) and not each["container"].startswith("ts-")
        assert ("CUDA_MPS_PIPE_DIRECTORY" in each["env"]) == wants_mps
    if name.endswith("test4.yaml"):
        assert sorted(Counter((each["pod"], each["devices"][0][:5]) for each in containers).values()) == [4] * 4
        layouts = [sorted(each["profile"] for each in gpu["partitions"]) for gpu in hardware[:4]]
        assert layouts == [["1g.5gb", "1g.5gb", "2g.10gb", "3g.20gb"]] * 4


def test_a_selector_on_index_and_product_name(cluster, manifests):
    run(cluster, (manifests / "quickstart/gpu-test6.yaml").read_text(), 4)
    sliced = [(gpu["node"], gpu["index"]) for gpu in cluster.hardware() if gpu["timeSlice"] == "Long"]
    assert sliced == [("node-0", 4), ("node-0", 6), ("node-1", 0), ("node-1", 2)]


def test_a_selector_that_matches_nothing_stays_pending(cluster, manifests):
    cluster.kubectl("apply", "-f", manifests / "tests/gpu-cel-nomatch.yaml")
    assert "cannot allocate all claims" in cluster.unschedulable("pod-cel-nomatch")


def test_a_pod_that_asks_for_the_extended_resource_gets_a_gpu_where_the_gate_is_on(cluster, manifests):
    cluster.kubectl("apply", "-f", manifests / "extended-resources/gpu-full.yaml")
    if cluster.gates == "none":
        assert "Insufficient nvidia.com/gpu" in cluster.unschedulable("gpu-full-pod", "extended-resource-gpu-full")
    else:
        assert [len(each["devices"]) for each in cluster.running(1).values()] == [1]
        # 1.34 never frees such a claim if it is deleted before its pod.
        cluster.kubectl("delete", "pod", "gpu-full-pod", "-n", "extended-resource-gpu-full")


def test_many_pods_share_one_claim(cluster, manifests):
    cluster.kubectl("apply", "-f", manifests / "tests/rc-shared-gpu.yaml")
    template = (manifests / "tests/pods-shared-gpu.yaml").read_text()
    cluster.kubectl("apply", "-f", "-", input="\n".join(template.replace("__INDEX__", str(n)) for n in range(10)))
    assert len({(each["node"], *each["devices"]) for each in cluster.running(10).values()}) == 1
    cluster.kubectl("delete", "pod", *(f"stress-pod-{n}" for n in range(9)))
    assert cluster.leftovers()


@pytest.mark.parametrize("name", VFIO)
def test_vfio_is_refused(cluster, manifests, name):
    result = dra_driver("validate", manifests / name, check=False)
    assert (result.returncode, "VFIO passthrough is not supported" in result.stdout) == (1, True)
    result = cluster.kubectl("apply", "-f", manifests / name, check=False)
    assert (result.returncode, "VFIO passthrough is not supported" in result.stderr) == (1, True)


@pytest.fixture(scope="module")
def one_gpu(manifests, tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("one-gpu"), ["l4:1"]) as sandbox:
        yield sandbox


@pytest.mark.parametrize("name", SHARED)
def test_consumable_shares_run_on_one_gpu(one_gpu, manifests, name):
    setting, pods = SHARED[name]
    one_gpu.set_pools(pool(share={"consumableShares": setting}))
    one_gpu.kubectl("apply", "-f", manifests / name)
    assert [each["devices"] for each in one_gpu.running(pods).values()] == [["gpu-0"]] * pods
    if isinstance(setting, int):
        one_gpu.apply(*workload("one-too-many", request()))
        assert "cannot allocate all claims" in one_gpu.unschedulable("one-too-many")
    one_gpu.clear()
    assert one_gpu.leftovers() == []


def test_the_extended_resource_gives_a_gpu_that_no_share_can_join(one_gpu, manifests):
    one_gpu.set_pools(pool(["Whole", "Share"]))
    one_gpu.kubectl("apply", "-f", manifests / "extended-resources/gpu-full.yaml")
    one_gpu.running(1)
    one_gpu.apply(*workload("small", share("1Mi")))
    assert "cannot allocate all claims" in one_gpu.unschedulable("small")
    one_gpu.kubectl("delete", "pod", "gpu-full-pod", "-n", "extended-resource-gpu-full")
    eventually(lambda: ("small", "main") in one_gpu.running(1))
    one_gpu.clear()
