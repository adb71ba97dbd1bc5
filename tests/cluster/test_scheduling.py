"""Claims through the real scheduler, with the optional gates on."""

import pytest

from dra_driver.sandbox.processes import Processes
from tests.support.cluster import Sandbox
from tests.support.manifests import ask, claim, gpu_config, mps, opaque, pool, request, time_slicing, workload

FOUR, MIXED, MANY = "node-0", "node-1", "node-2"


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    nodes = ["h100:4", "l4:1,rtx-pro-6000+mig:1,a30+mig:1", "h200+mig:5,t4:1"]
    with Sandbox(tmp_path_factory.mktemp("sandbox"), nodes) as sandbox:
        sandbox.set_pools(pool(["Whole", "MIG"], node=FOUR))
        yield sandbox


def on(cluster, node):
    return [gpu for gpu in cluster.hardware() if gpu["node"] == node]


def many(count, *requests, prefix="p", node=FOUR):
    return [each for number in range(count) for each in workload(f"{prefix}{number}", *requests, node=node)]


def selecting(expression):
    return {"selectors": [{"cel": {"expression": expression}}]}


def test_seven_small_partitions_take_one_gpu_and_leave_three_whole(cluster):
    cluster.apply(*many(7, request("1g.10gb")))
    cluster.running(7)
    assert sorted(len(gpu["partitions"]) for gpu in on(cluster, FOUR)) == [0, 0, 0, 7]
    cluster.apply(*many(3, request(), prefix="whole"))
    cluster.running(10)
    cluster.apply(*workload("late", request("1g.10gb"), node=FOUR))
    assert "cannot allocate all claims" in cluster.unschedulable("late")
    cluster.kubectl("delete", "pod", "whole0")
    assert ("late", "main") in cluster.running(10)


def test_small_partitions_leave_room_for_a_large_one(cluster):
    cluster.apply(*many(3, request("1g.10gb")))
    cluster.running(3)
    cluster.apply(*workload("large", request("4g.40gb"), node=FOUR))
    cluster.running(4)
    assert [each["start"] for each in on(cluster, FOUR)[3]["partitions"]] == [0, 4, 5, 6]


def test_a_gpu_has_one_media_engine(cluster):
    cluster.apply(*many(4, request("1g.10gb+me")))
    cluster.running(4)
    assert [len(gpu["partitions"]) for gpu in on(cluster, FOUR)] == [1, 1, 1, 1]
    cluster.apply(*workload("fifth", request("1g.10gb+me"), node=FOUR))
    cluster.unschedulable("fifth")


def test_a_partition_with_all_media_engines_has_only_neighbours_with_none(cluster):
    cluster.apply(*workload("all", request("1g.24gb+me.all")), *workload("none", request("1g.24gb-me")))
    cluster.running(2)
    cluster.apply(*workload("plain", request("1g.24gb")))
    cluster.unschedulable("plain")


def test_no_count_crashes_the_scheduler(cluster):
    for count in (2, 13, 32):
        cluster.apply(*workload(f"fits-{count}", request("1g.18gb", count=count), node=MANY))
        assert len(cluster.running(1)[f"fits-{count}", "main"]["devices"]) == count
        cluster.clear()
    cluster.apply(*workload("over-the-limit", request("1g.18gb", count=33), node=MANY))
    assert "limit of 32" in cluster.unschedulable("over-the-limit", reason="SchedulerError")
    the_a30 = selecting("device.attributes['gpu.nvidia.com'].index == 2")
    for name, impossible, node in [
        ("too-many-whole", request(count=32), FOUR),
        ("past-a-short-slice", request(count=2), MANY),
        ("all-overlapping", request(deviceClassName="mig.nvidia.com", allocationMode="All", **the_a30), MIXED),
    ]:
        cluster.apply(*workload(name, impossible, node=node))
        assert "cannot allocate all claims" in cluster.unschedulable(name)
    cluster.apply(*workload("all", request(allocationMode="All"), node=FOUR))
    assert cluster.running(1)["all", "main"]["devices"] == ["gpu-0", "gpu-1", "gpu-2", "gpu-3"]
    assert Processes(cluster.paths).pid("kube-scheduler")


def test_a_capacity_request_is_not_blocked_by_a_small_first_device(cluster):
    large = request(deviceClassName="mig.nvidia.com", capacity={"requests": {"memory": "40Gi"}})
    cluster.apply(*workload("large", large, node=MIXED))
    assert cluster.running(1)["large", "main"]["devices"] == ["gpu-1-mig-2g48gb-5-0"]


def test_a_class_that_selects_on_the_driver_alone_gets_a_real_gpu(cluster):
    loose = {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "loose"}}
    by_memory = selecting("device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('1Gi'))")
    by_index = selecting("device.attributes['gpu.nvidia.com'].index <= 0")
    cluster.apply(
        loose | {"spec": selecting("device.driver == 'gpu.nvidia.com'")},
        *workload("memory", request(deviceClassName="loose", **by_memory), node=FOUR),
        *workload("index", request(deviceClassName="loose", **by_index), node=MIXED),
    )
    assert [each["devices"] for each in cluster.running(2).values()] == [["gpu-0"], ["gpu-0"]]


def test_an_optional_selector_passes_over_partitions_without_a_uuid(cluster):
    without_uuid = selecting("device.attributes['gpu.nvidia.com'].?uuid.orValue('') == ''")
    cluster.apply(*workload("optional", request(deviceClassName="mig.nvidia.com", **without_uuid), node=FOUR))
    assert cluster.running(1)["optional", "main"]["devices"] == ["gpu-3-mig-1g10gb-19-6"]


def test_a_subrequest_gets_its_config_and_reaches_the_container(cluster):
    choices = {"name": "gpu", "firstAvailable": [{"name": "part", **ask("9g.99gb")}, {"name": "whole", **ask()}]}
    template, pod = workload("choice", choices, config=[opaque(time_slicing("Short"), "gpu/whole")], node=MIXED)
    pod["spec"]["containers"][0]["resources"]["claims"][0]["request"] = "gpu"
    cluster.apply(template, pod)
    assert cluster.running(1)["choice", "main"]["devices"] == ["gpu-0"]
    assert on(cluster, MIXED)[0]["timeSlice"] == "Short"


def test_admin_access_sees_a_gpu_that_one_claim_has_unless_it_could_be_shared(cluster):
    cluster.kubectl("label", "namespace", "default", "resource.kubernetes.io/admin-access=true")
    cluster.apply(*workload("first", request(), node=MIXED))
    cluster.running(1)
    cluster.apply(*workload("refused", request(adminAccess=True), node=MIXED))
    assert "cannot allocate all claims" in cluster.unschedulable("refused")
    cluster.kubectl("delete", "pods", "refused", "first")

    cluster.set_pools(pool(["Whole"], name="exclusive", node=MIXED, gpus={"indices": [0]}))
    cluster.apply(*workload("owner", request(), config=[opaque(time_slicing("Long"))], node=MIXED))
    cluster.running(1)
    cluster.apply(*workload("admin", request(adminAccess=True), node=MIXED))
    assert cluster.running(2)["admin", "main"]["devices"] == ["gpu-0"]
    cluster.kubectl("delete", "pod", "admin")
    assert on(cluster, MIXED)[0]["timeSlice"] == "Long"
    cluster.kubectl("delete", "gpupool", "exclusive")


def test_a_typo_is_refused_when_it_is_applied(cluster):
    result = cluster.apply(claim("typo", [request()], [opaque(gpu_config({"strategy": "mps"}))]), check=False)
    field = "spec.devices.config[0].opaque.parameters.sharing.strategy"
    assert result.returncode == 1
    assert f'{field}: unknown value "mps"; did you mean "MPS"?' in result.stderr


def test_a_refusal_reaches_the_pods_events(cluster):
    cluster.apply(*workload("stranger", request(), config=[opaque(mps(limits={"GPU-elsewhere": "1Gi"}))]))
    field = "spec.devices.config[0].opaque.parameters.sharing.mpsConfig.defaultPerDevicePinnedMemoryLimit"
    assert f'{field}["GPU-elsewhere"]: invalid device' in cluster.refusal("stranger")
    assert not cluster.leftovers()
