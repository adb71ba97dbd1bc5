"""From NVML's processes, through the real plugin and controller, to refusals, Events, metrics, `top` and evictions."""

import json

import pytest

from dra_driver.kube.api import POOLS
from dra_driver.planning.prepare.cdi import LIMITER_DIRECTORY
from tests.support import eventually
from tests.support.limiter import OUT_OF_MEMORY
from tests.support.tenants import BUDGETS, events, leaving, pod, share, with_tenants
from tests.support.views import gpu, gpu_json, scrape, values

GIB = 1024
PARTITION = "gpu-1-mig-3g40gb-9-4"


@pytest.fixture
def node(make_node):
    with with_tenants(make_node("l4:1,h100:1", modes=["Whole", "Share", "MIG"])) as node:
        yield node


def hold(node, pod_uid, mib, *, index=0, kind="workload", instance=-1):
    node.stack.enter_context(node.machine.client(index, kind, instance, memory_mib=mib, pod_uid=pod_uid))


def test_each_share_is_charged_for_the_processes_of_its_own_pods_and_containers(node):
    (common, common_files), (left, left_files), (right, right_files) = (share(node) for _ in range(3))
    part, part_files = share(node, PARTITION)
    first, second, two = pod(node, "first", common, part), pod(node, "second", common), pod(node, "two", left, right)
    hold(node, first, GIB)
    hold(node, second, GIB, kind="mps")
    hold(node, None, 5 * GIB)
    hold(node, first, 3 * GIB, index=1, instance=node.machine.instance_ids(1)[0])
    hold(node, two, 3 * GIB)
    (process,) = (it.parent for it in node.paths.driver_root.glob("proc/*/cgroup") if two[-12:] in it.read_text())
    mounts = (f"1 1 0:1 / {LIMITER_DIRECTORY}/shares/{name} ro - tmpfs a ro\n" for name in (left_files, common_files))
    (process / "mountinfo").write_text("".join(mounts))

    on_partition = node.rig.client(part_files, CUDA_VISIBLE_DEVICES="1")
    clients = [*map(node.rig.client, (common_files, left_files, right_files)), on_partition]
    eventually(lambda: [each.memory()["free"] for each in clients[:2]] == [2 * GIB, GIB])
    assert [each.take(2 * GIB + 2) for each in clients] == [OUT_OF_MEMORY, OUT_OF_MEMORY, None, OUT_OF_MEMORY]
    assert clients[0].take(2 * GIB) is None

    node.kill()
    assert clients[1].take(2 * GIB) is None


def test_a_lasting_overrun_is_told_and_evicted_only_where_the_pool_asks_and_no_budget_forbids(node):
    (claim, files), (neighbour, _) = share(node), share(node)
    small, large, quiet = pod(node, "small", claim), pod(node, "large", claim), pod(node, "quiet", neighbour)
    # What a tenant writes into its ledger hides nothing.
    node.rig.files.ledger(files).write_bytes(b"\xff" * 8224)
    hold(node, quiet, 4 * GIB + 100)
    hold(node, small, GIB)
    hold(node, large, 4 * GIB)

    (told,) = eventually(lambda: events(node, "large", "GPUMemoryOverrun"))
    assert f"claim {claim.name} is 1024Mi over its memory limit of 4096Mi on gpu-0" in told
    assert events(node, "small", "GPUMemoryOverrun") == [told]
    page = scrape(node.sandbox, node.name)
    figures = [
        values(page, f"gpu_dra_claim_memory_{name}_bytes", claim=each.name)
        for each in (claim, neighbour)
        for name in ("overrun", "excess")
    ]
    assert figures == [[1 << 30], [5 << 30], [0], [(4 * GIB + 100) << 20]]

    def marked():
        return {each["name"]: each["used"]["overrunMiB"] for each in gpu_json(node.sandbox, "top pod")["items"]}

    eventually(lambda: marked().items() >= {"small": GIB, "large": GIB, "quiet": None}.items())
    assert "4Gi!," in gpu(node.sandbox, "top pod large").stdout
    assert gpu(node.sandbox, f"top node -d {node.name}").stdout.count("!") == 3
    assert json.dumps(gpu_json(node.sandbox, f"top node {node.name}")).count('"overrunMiB": 1024') == 1

    def evicted():
        marked()  # which has the controller gather usage now
        return leaving(node)

    assert not evicted()
    budget = {"metadata": {"name": "b"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "large"}}}}
    node.api.request("POST", BUDGETS, budget)
    node.api.request("PATCH", f"{POOLS}/{node.name}", {"spec": {"overrunPolicy": "Evict"}})
    (refused,) = eventually(lambda: evicted() or events(node, "large", "GPUOverrunEviction"))
    assert "disruption budget" in refused
    node.api.request("DELETE", BUDGETS)
    assert eventually(evicted) == ["large"]
    assert not events(node, "quiet", "GPUMemoryOverrun")
