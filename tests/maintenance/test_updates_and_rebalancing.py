"""A pool's updateStrategy and rebalancing, with the real scheduler."""

import threading
from contextlib import ExitStack, contextmanager

import pytest

from dra_driver.sandbox.machine import Machine
from tests.support import eventually
from tests.support.cluster import Sandbox
from tests.support.dialects import deployment
from tests.support.maintenance import (
    change_pool,
    cordons,
    evictions,
    killing_at_each_step,
    offered_gpus,
    placed,
    pool_status,
    restart_controller,
    settled,
    specs,
    window,
)
from tests.support.manifests import ask, pool, share, template, workload
from tests.support.teams import budget, job, replicas, told

NODE = "node-0"
TO_MIG = {"modes": ["MIG"]}


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("updates"), ["h100:3"]) as sandbox:
        yield sandbox


def never_idle(cluster, **spec):
    """One pod on each GPU, which takes a share if it can and otherwise a partition."""
    cluster.set_pools(pool(["Share"], **spec))
    ways = [{"name": "share", **share("45Gi")["exactly"]}, {"name": "partition", **ask("3g.40gb")}]
    _, pod = workload("app")
    cluster.apply(template("app", [{"name": "gpu", "firstAvailable": ways}]), deployment(pod, 3))
    before = settled(cluster, 3)
    assert len(set(before.values())) == 3
    return before


@contextmanager
def counting_unavailable(cluster):
    """How many GPUs were cordoned, and how many were not offered, at each look."""
    stop, counts = threading.Event(), set()

    def watch():
        while not stop.wait(0.1):
            counts.update([len(cordons(cluster)), 3 - len(offered_gpus(cluster, NODE))])

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield counts
    finally:
        stop.set()
        thread.join()


def is_updated(cluster):
    is_done = pool_status(cluster).get("update") == {"gpus": 3, "updated": 3, "cordoned": []}
    return is_done and len(offered_gpus(cluster, NODE)) == 3 and all("-mig-" in name for name in cluster.offered(NODE))


def test_a_pool_that_is_never_idle_changes_from_shares_to_mig_one_gpu_at_a_time(cluster):
    before = never_idle(cluster, updateStrategy={"type": "Drain"}, maintenanceWindows=[window(is_open=False)])
    cluster.apply(budget("app", {"app": "app"}, maxUnavailable=1))
    change_pool(cluster, **TO_MIG)
    eventually(lambda: "drained in its turn" in str(cluster.conditions("pool")))
    assert (pool_status(cluster)["maintenanceWindow"]["open"], pool_status(cluster)["update"]["updated"]) == (False, 0)
    change_pool(cluster, updateStrategy={"dryRun": True}, maintenanceWindows=[window(is_open=True)])
    assert "but for dryRun" in str(eventually(lambda: told(cluster, "GPUUpdateEviction")))
    assert (placed(cluster), cordons(cluster)) == (before, {})

    done = len(evictions(cluster))
    with counting_unavailable(cluster) as counts:
        change_pool(cluster, updateStrategy={"dryRun": None})
        eventually(lambda: is_updated(cluster), 120)
    assert (max(counts), sorted(evictions(cluster)[done:]), len(settled(cluster, 3))) == (1, sorted(before), 3)


def test_the_same_with_the_controller_and_the_plugin_killed_at_each_step(cluster):
    before = never_idle(cluster, updateStrategy={"type": "Drain"})
    done = len(evictions(cluster))
    with killing_at_each_step(cluster, NODE) as steps, counting_unavailable(cluster) as counts:
        change_pool(cluster, **TO_MIG)
        eventually(lambda: is_updated(cluster), 240)
    assert len(steps) >= 9, steps
    assert (max(counts), cordons(cluster)) == (1, {})
    evicted = evictions(cluster)[done:]
    assert (len(set(evicted)), set(evicted) - before.keys()) == (len(evicted), set())
    settled(cluster, 3)


def test_cordon_evicts_nothing_and_drain_spares_a_pod_that_would_be_lost(cluster):
    cluster.set_pools(pool(["Share"], updateStrategy={"type": "Cordon", "maxUnavailable": "50%"}))
    cluster.apply(*(each for name in "abc" for each in job(name, share("45Gi"))))
    before = settled(cluster, 3)
    change_pool(cluster, **TO_MIG)
    eventually(lambda: len(pool_status(cluster)["update"]["cordoned"]) == 2)
    cluster.kubectl("delete", "pod", next(name for name, place in before.items() if place in cordons(cluster)))
    eventually(lambda: pool_status(cluster)["update"]["updated"] == 1 and len(cordons(cluster)) == 2)

    change_pool(cluster, updateStrategy={"type": "Drain"})
    eventually(lambda: str(cordons(cluster)).count("no ReplicaSet, StatefulSet or Job would make it again") == 2)
    assert len(placed(cluster)) == 2
    change_pool(cluster, updateStrategy={"force": True})
    eventually(lambda: is_updated(cluster) and not cluster.pods())


@contextmanager
def computing(cluster, percents):
    """Each of those pods keeps its GPU that busy, by its name."""
    machine = Machine(cluster.paths.node(NODE).driver_root)
    uids = {each["metadata"]["name"]: each["metadata"]["uid"] for each in cluster.pods()}
    places = placed(cluster)
    with ExitStack() as stack:
        for name, percent in percents.items():
            load = {"memory_mib": 512, "busy_percent": percent, "pod_uid": uids[name]}
            stack.enter_context(machine.client(int(places[name][-1]), "workload", **load))
        yield


def test_the_cheapest_tenant_of_a_busy_gpu_moves_to_an_idle_one(cluster):
    settings = {"enabled": True, "interval": "3s", "coolDown": "1s"}
    cluster.set_pools(pool(["Share"], rebalancing=settings | {"dryRun": True}))
    cluster.kubectl("create", "priorityclass", "dear", "--value=100")
    cluster.apply(*replicas("cheap", share("4Gi"), 1), *replicas("dear", share("4Gi"), 1, "dear"))
    before = settled(cluster, 2)
    cheap, dear = sorted(before)
    assert set(before.values()) == {f"{NODE}-gpu-0"}

    with computing(cluster, {cheap: 50, dear: 50}):
        assert eventually(lambda: told(cluster, "GPURebalancingEviction")).keys() == {cheap}
        assert placed(cluster) == before
        change_pool(cluster, rebalancing={"dryRun": None})
        eventually(lambda: any(each.get("reservation") for each in specs(cluster).values()))
        restart_controller(cluster)
        after = eventually(lambda: cheap not in (found := settled(cluster, 2)) and found)
    (moved,) = after.keys() - {dear}
    # Left to itself, the scheduler would have put it back on the first GPU.
    assert after == {dear: f"{NODE}-gpu-0", moved: f"{NODE}-gpu-1"}
    eventually(lambda: not any(each.get("reservation") for each in specs(cluster).values()))
    assert evictions(cluster).count(cheap) == 1
