"""Shares and pools through the real scheduler and the controller, with all gates and with none."""

import re
import threading
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dra_driver.kube.api import CLASSES, NODES, POOLS
from dra_driver.kube.publisher import Publisher
from dra_driver.model.api.shares import USABLE_MEMORY
from dra_driver.planning.prepare.cdi import LIMITER_DIRECTORY
from dra_driver.sandbox.processes import Processes
from tests.support import eventually, gpus, manifests
from tests.support.cluster import Sandbox
from tests.support.limiter import Rig
from tests.support.manifests import mps, opaque, request, share
from tests.support.nvidia import smi

NODE, ONE, TWO, MIG = "node-0", [0], [1, 2], [3]
SAME_GPU = [{"matchAttribute": "gpu.nvidia.com/uuid"}]
SHARES = Path(LIMITER_DIRECTORY, "shares")


@pytest.fixture(scope="module", params=["all", "none"])
def sandbox(request, tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("sandbox"), ["a100-40:1,h100:2,a100-40+mig:1"], request.param) as sandbox:
        for name in ("red", "blue"):
            sandbox.api.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        yield sandbox


@pytest.fixture
def cluster(cluster):
    yield cluster
    for each in cluster.api.get(POOLS)["items"]:
        cluster.api.request("DELETE", f"{POOLS}/{each['metadata']['name']}")


def pool(modes=None, *, on, **spec):
    return manifests.pool(modes, gpus={"indices": on}, **spec)


def workload(name, *requests, on=(0, 1, 2, 3), **options):
    selector = {"cel": {"expression": f"device.attributes['gpu.nvidia.com'].index in {list(on)}"}}
    for each in requests:
        each["exactly"]["selectors"] = [selector, *each["exactly"].get("selectors", ())]
    return manifests.workload(name, *requests, **options)


def offered(cluster, on):
    return {name: each for name, each in cluster.offered(NODE).items() if each["attributes"]["index"]["int"] in on}


def needs_capacity(cluster):
    if cluster.gates == "none":
        pytest.skip("needs consumable capacity")


def limits(container):
    return tuple(
        container["env"].get(f"CUDA_MPS_{name}") for name in ("PINNED_DEVICE_MEM_LIMIT", "ACTIVE_THREAD_PERCENTAGE")
    )


def daemons(cluster):
    return sum(gpu["mpsDaemons"] for gpu in cluster.hardware())


def test_two_namespaces_share_one_daemon_with_separate_limits_until_the_last_leaves(cluster):
    cluster.set_pools(pool(["Whole", "Share"], on=ONE, share={"strategy": "MPS", "slots": 4}))
    for name, compute in (("red", 25), ("blue", 10)):
        cluster.apply(*workload(name, share("9Gi", compute), on=ONE), namespace=name)
    blue, red = cluster.running(2).values()
    assert red["mounts"]["/tmp/nvidia-mps"] == blue["mounts"]["/tmp/nvidia-mps"]
    assert (limits(red), limits(blue)) == (
        (("0=9216M", "25"), ("0=9216M", "10")) if cluster.gates == "all" else (("0=10110M", "25"),) * 2
    )
    for name in ("red", "blue"):
        assert daemons(cluster) == 1
        cluster.kubectl("delete", "pod", name, "-n", name)
    assert daemons(cluster) == 0


def test_a_claim_that_spans_two_daemons_is_told_so(cluster):
    cluster.set_pools(pool(["Share"], on=TWO, share={"strategy": "MPS", "slots": 1}))
    cluster.apply(*workload("wide", share("50Gi", count=2), on=TWO))
    assert "a process can reach only one daemon" in cluster.refusal("wide")
    assert (daemons(cluster), cluster.leftovers()) == (0, [])


def test_two_halves_get_half_each_and_a_third_waits(cluster):
    cluster.set_pools(pool(["Share"], on=ONE, share={"strategy": "MPS", "slots": 2}))
    cluster.apply(*(each for name in "ab" for each in workload(name, share("20220Mi", 50), on=ONE)))
    assert [limits(each) for each in cluster.running(2).values()] == [("0=20220M", "50")] * 2
    cluster.apply(*workload("c", share("20220Mi", 50), on=ONE))
    assert "cannot allocate all claims" in cluster.unschedulable("c")
    cluster.kubectl("delete", "pod", "a")
    eventually(lambda: ("c", "main") in cluster.running(2))


def test_shares_stop_at_usable_memory_and_can_then_all_fill_up(cluster):
    """The A100 has 40Gi, of which the driver reserves 520Mi. Without the gate each share is a slot."""

    def of(size):
        at_least = "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('20Gi')) >= 0"
        capacity = {"requests": {"memory": size, USABLE_MEMORY: size}}
        return share(capacity=capacity, selectors=[{"cel": {"expression": at_least}}])

    cluster.set_pools(pool(["Share"], on=ONE, share={"slots": 2}))
    cluster.apply(*(each for name in "ab" for each in workload(name, of("20220Mi"), on=ONE)))
    containers = cluster.running(2).values()
    cluster.apply(*workload("c", of("1Mi"), on=ONE))
    assert "cannot allocate all claims" in cluster.unschedulable("c")
    node = cluster.paths.node(NODE)
    with Rig(node.state, node.driver_root / "usr/lib64", [], context_mib=None) as rig:
        for container in containers:
            (own,) = (it for path, it in container["mounts"].items() if Path(path).parent == SHARES)
            client = rig.client(Path(own["hostPath"]).name)
            memory = client.memory()
            assert (memory["total"], client.take(memory["free"])) == (20220, None)


def test_a_selector_on_the_total_gets_the_whole_gpu(cluster):
    total = "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('40Gi')) == 0"
    cluster.apply(*workload("whole", request(selectors=[{"cel": {"expression": total}}]), on=ONE))
    (container,) = cluster.running(1).values()
    assert (container["devices"], "/etc/ld.so.preload" in container["mounts"]) == (["gpu-0"], False)


def test_shares_of_one_gpu_in_one_claim_add_up(cluster):
    cluster.set_pools(pool(["Share"], on=TWO, share={"strategy": "MPS", "slots": 4}))
    by_count, one_by_one = [share(compute=25, count=3)], [share("20260Mi", 25, name=name) for name in "xyz"]
    for name, requests in (("a", by_count), ("b", one_by_one)):
        cluster.apply(*workload(name, *requests, constraints=SAME_GPU, on=TWO))
    containers = cluster.running(2).values()
    assert [limits(each) for each in containers] == [("0=60780M", "75")] * 2
    assert sorted(len({"/dev/nvidia1", "/dev/nvidia2"} & set(each["deviceNodes"])) for each in containers) == [1, 1]
    assert daemons(cluster) == 2


def test_slices_follow_a_change_of_the_static_layout_and_running_claims_are_untouched(cluster):
    root = cluster.paths.node(NODE).driver_root

    def existing():
        return {
            name for name, each in offered(cluster, MIG).items() if each["attributes"].get("uuid", {}).get("string")
        }

    smi(root, "mig -i 3 -cgi 3g.20gb:4,4g.20gb:0 -C")
    eventually(lambda: existing() == {"gpu-3-mig-3g20gb-9-4", "gpu-3-mig-4g20gb-5-0"})
    cluster.apply(*workload("stays", request("3g.20gb"), config=[opaque(mps("MigDeviceConfig"))], on=MIG))
    container, partition = cluster.running(1), cluster.hardware()[-1]["partitions"][-1]
    instance = re.search(r"4g\.20gb +5 +(\d+)", smi(root, "mig -lgi").stdout)[1]
    for command in (f"-gi {instance} -dci", f"-gi {instance} -dgi", "-cgi 2g.10gb:0,2g.10gb:2 -C"):
        smi(root, f"mig -i 3 {command}")
    eventually(lambda: existing() == {"gpu-3-mig-3g20gb-9-4", "gpu-3-mig-2g10gb-14-0", "gpu-3-mig-2g10gb-14-2"})
    cluster.apply(*workload("new", request("2g.10gb", count=2), on=MIG))
    assert cluster.running(2).items() > container.items()
    assert (cluster.hardware()[-1]["partitions"][-1], daemons(cluster)) == (partition, 1)
    cluster.clear()
    for command in ("-dci", "-dgi"):
        smi(root, f"mig -i 3 {command}")


def test_a_fixed_layout_is_made_on_demand_and_shared_where_that_can_be_counted(cluster):
    cluster.set_pools(pool(["Share", "MIG"][cluster.gates == "none" :], on=TWO, mig={"layout": {"3g.40gb": 1}}))
    assert list(offered(cluster, TWO)) == ["gpu-1-mig-3g40gb-9-4", "gpu-2-mig-3g40gb-9-4"]
    assert not any(gpu["partitions"] for gpu in cluster.hardware())
    asked = share("10Gi") if cluster.gates == "all" else request("3g.40gb")
    cluster.apply(*(each for name in "ab" for each in workload(name, asked, on=TWO)))
    cluster.running(2)
    assert sum(len(gpu["partitions"]) for gpu in cluster.hardware()) == (1 if cluster.gates == "all" else 2)


def test_a_pool_has_a_class_and_conditions_that_explain_what_it_does_not_get(cluster):
    cluster.set_pools(pool(["Whole", "Share", "MIG"], name="first", on=[2]))
    cluster.set_pools(pool(["Whole"], name="second", on=TWO))
    cluster.apply(
        *(
            each
            for name in ("first", "second")
            for each in workload(name, request(deviceClassName=f"{name}.pool.gpu.nvidia.com"))
        )
    )
    assert [each["devices"] for each in cluster.running(2).values()] == [["gpu-2"], ["gpu-1"]]
    first, second = (cluster.conditions(name) for name in ("first", "second"))
    assert ("miscounts shares" if cluster.gates == "all" else "set mig.layout") in first["Limited"]["message"]
    assert "node-0/gpu-2: also selected by GPUPool first" in second["Ready"]["message"]
    assert "Conflict" in cluster.kubectl("get", "gpupool", "second").stdout

    cluster.kubectl("delete", "gpupool", "first")
    eventually(lambda: cluster.conditions("second")["Ready"]["reason"] == "Updating")
    eventually(
        lambda: not any(each["metadata"]["name"].startswith("first") for each in cluster.api.get(CLASSES)["items"])
    )
    cluster.kubectl("delete", "pod", "first")
    eventually(lambda: cluster.conditions("second")["Ready"]["status"] == "True")
    assert {each["attributes"]["pool"]["string"] for each in offered(cluster, TWO).values()} == {"second"}


def test_a_plain_claim_is_exclusive_and_the_share_class_matches_only_what_can_be_shared(cluster):
    cluster.set_pools(pool(["Whole"], on=TWO))
    cluster.apply(*workload("whole", request(), on=ONE))
    cluster.running(1)
    cluster.apply(*workload("small", share("1Mi") if cluster.gates == "all" else share()))
    assert "cannot allocate all claims" in cluster.unschedulable("small")


def test_an_oversold_gpu_takes_more_than_it_has_but_no_claim_does(cluster):
    needs_capacity(cluster)
    cluster.set_pools(
        pool(["Share"], on=ONE, share={"oversubscription": {"memory": 200, "compute": 300}, "maxTenants": 3})
    )
    for name, asked in {"large": share("41Gi"), "whole": request()}.items():
        cluster.apply(*workload(name, asked, on=ONE))
        cluster.unschedulable(name)
    cluster.apply(*(each for name in "abc" for each in workload(name, share("25Gi", 100), on=ONE)))
    cluster.running(3)
    cluster.apply(*workload("fourth", share("1Gi"), on=ONE))
    cluster.unschedulable("fourth")


def test_two_requests_can_be_kept_apart_and_a_small_admin_request_fits_beside_them(cluster):
    needs_capacity(cluster)
    cluster.set_pools(pool(["Whole", "Share"], on=TWO))
    cluster.kubectl("label", "namespace", "default", "resource.kubernetes.io/admin-access=true")
    apart = [{"distinctAttribute": "gpu.nvidia.com/uuid"}]
    cluster.apply(*workload("two", share("1Gi", name="a"), share("1Gi", name="b"), constraints=apart, on=TWO))
    cluster.running(1)
    admin = request(adminAccess=True, allocationMode="All", capacity={"requests": {"memory": "1Mi"}})
    cluster.apply(*workload("admin", admin, on=TWO))
    assert [each["devices"] for each in cluster.running(2).values()] == [["gpu-1", "gpu-2"]] * 2


def test_admin_access_is_served_on_a_gpu_that_shares_have_filled(cluster):
    needs_capacity(cluster)
    cluster.set_pools(pool(["Whole", "Share"], on=TWO))
    cluster.kubectl("label", "namespace", "default", "resource.kubernetes.io/admin-access=true", "--overwrite")
    usable = cluster.offered(NODE)["gpu-1"]["capacity"][USABLE_MEMORY]["value"]
    cluster.apply(*workload("full", share(usable, 100), on=TWO))
    cluster.running(1)
    template, pod = workload("admin", request(adminAccess=True, allocationMode="All"), on=TWO)
    own = manifests.claim("own", template["spec"]["spec"]["devices"]["requests"])
    cluster.apply(template, pod, own)
    assert cluster.running(2)["admin", "main"]["devices"] == ["gpu-1", "gpu-2"]
    cluster.apply(own)


def test_no_count_of_shares_crashes_the_scheduler(cluster):
    needs_capacity(cluster)
    cluster.set_pools(pool(on=TWO, share={"maxTenants": 20}))
    cluster.apply(*workload("many", share("1Gi", count=32), on=TWO))
    assert Counter(cluster.running(1)["many", "main"]["devices"]) == {"gpu-1": 20, "gpu-2": 12}
    assert Processes(cluster.paths).pid("kube-scheduler")


def test_devices_that_are_added_while_a_class_changes_do_not_crash_the_scheduler(cluster):
    """A new pool causes both. It is a race in the scheduler, so it is tried many times."""
    node = cluster.api.request("POST", NODES, {"metadata": {"name": "node"}})
    publisher = Publisher(cluster.api, lambda: None, driver="gpu.nvidia.com", node="node")
    layouts = [gpus.slices(each, "1.34.3", cluster.gates) for each in ("l4:1", "l4:8")]
    done = threading.Event()

    def keep_changing_a_class():
        while not done.is_set():
            change = {"metadata": {"annotations": {"example.com/change": str(uuid.uuid4())}}}
            cluster.api.request("PATCH", f"{CLASSES}/gpu.nvidia.com", change)

    with ThreadPoolExecutor() as executor:
        changing = [executor.submit(keep_changing_a_class) for _ in range(2)]
        try:
            for wanted in layouts * (60 if cluster.gates == "all" else 1):
                publisher.publish(lambda _, wanted=wanted: wanted, node)
        finally:
            done.set()
            cluster.kubectl("delete", "node", "node")
    assert [each.exception() for each in changing] == [None, None]
    assert Processes(cluster.paths).pid("kube-scheduler")
