"""Two replicas and their Lease, on the real API server, and what the leader may evict. Each has a clock of its own."""

import random
import threading
import uuid
from types import SimpleNamespace

import pytest

from dra_driver.controller.cache.inventory import Inventory
from dra_driver.controller.reconcilers.overruns import OverrunEvictor
from dra_driver.kube.api import DEVICES, POOLS, Api, namespaced
from dra_driver.kube.leader import LeaderElector
from dra_driver.model.api.usage import Overrun
from dra_driver.model.common.names import API_VERSION
from tests.support import eventually
from tests.support.clock import FakeClock
from tests.support.gateway import Gateway
from tests.support.manifests import pool
from tests.support.relay import Relay

PODS = namespaced("/api/v1", "default", "pods")
DRIVER = "leader.example.com"


@pytest.fixture
def name():
    return f"n{uuid.uuid4().hex[:8]}"


@pytest.fixture
def lease(control_plane, name):
    yield (path := namespaced("/apis/coordination.k8s.io/v1", "default", "leases", name))
    if control_plane.api.find(path):
        control_plane.api.request("DELETE", path)


@pytest.fixture
def replica(control_plane, name, lease):
    def make(kubeconfig=control_plane.paths.kubeconfig, epoch=None, is_wanted=lambda: True):
        api = Api(kubeconfig, clock=FakeClock(epoch))
        return SimpleNamespace(api=api, clock=api.clock, elector=LeaderElector(api, "default", name, is_wanted))

    return make


def leaders(*replicas):
    return [each for each in replicas if each.elector.seconds_left]


def advance(seconds, *replicas):
    for each in replicas:
        each.clock.advance(seconds)


def test_the_first_leads_for_as_long_as_it_renews_whatever_the_wall_clocks_say(replica):
    first, second = replica(epoch=1e9), replica(epoch=3e9)
    for _ in range(10):
        first.elector.acquire_or_renew()
        second.elector.acquire_or_renew()
        advance(9, first, second)
        assert leaders(first, second) == [first]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_leader_that_cannot_renew_stops_20_seconds_before_another_starts(control_plane, replica, lease, is_deleted):
    first, second = replica(), replica()
    first.elector.acquire_or_renew()
    history = []
    for moment in range(31):
        second.elector.acquire_or_renew()
        history.append(leaders(first, second))
        advance(1, first, second)
        if is_deleted and not moment:
            control_plane.api.request("DELETE", lease)
    assert history == [[first]] * 10 + [[]] * 20 + [[second]]
    first.elector.acquire_or_renew()
    assert leaders(first, second) == [second]


def test_a_renewal_that_is_answered_late_counts_from_when_it_was_sent(replica):
    slow = replica()
    request = slow.api.request
    slow.api.request = lambda *given, **options: (request(*given, **options), slow.clock.advance(11))[0]
    slow.elector.acquire_or_renew()
    assert not leaders(slow)


def test_of_two_that_find_the_lease_free_only_one_leads(replica):
    old, first, second = replica(), replica(), replica()
    for each in (old, first, second):
        each.elector.acquire_or_renew()
    advance(30, old, first, second)
    find = second.api.find
    second.api.find = lambda path: (find(path), first.elector.acquire_or_renew())[0]
    second.elector.acquire_or_renew()
    assert leaders(old, first, second) == [first]


def test_no_order_of_renewals_and_silences_makes_two_leaders(replica):
    chance, replicas, seen = random.Random(1), [replica() for _ in range(3)], set()
    for _ in range(150):
        chance.choice(replicas).elector.acquire_or_renew()
        assert len(leaders(*replicas)) <= 1
        seen |= set(map(id, leaders(*replicas)))
        advance(chance.choice([0, 1, 2, 9, 31]), *replicas)
    assert len(seen) == 3


def test_there_is_no_lease_until_a_leader_is_wanted(control_plane, replica, lease):
    wanted, stop = threading.Event(), threading.Event()
    only = replica(is_wanted=wanted.is_set)
    threading.Thread(target=only.elector.run, args=[stop], daemon=True).start()
    eventually(lambda: only.clock.advance(2) or len(only.clock.pauses) > 3)
    assert not control_plane.api.find(lease)
    wanted.set()
    eventually(lambda: leaders(only) or only.clock.advance(2))
    stop.set()


@pytest.fixture
def overrun(control_plane, name):
    """A running pod over its limit, on a GPU of a pool that evicts. No plugin and no other controller knows the GPU."""
    api = control_plane.api
    api.request("POST", POOLS, pool(name=name, node=name, overrunPolicy="Evict"))
    status = {"nodeName": name, "driver": DRIVER, "name": "gpu-0", "uuid": "GPU-1", "index": 0, "model": "L4"}
    device = {"apiVersion": API_VERSION, "kind": "GPUDevice", "metadata": {"name": name}}
    api.request("POST", DEVICES, device | {"status": status | {"pool": name}})
    claims = [{"name": "gpu", "resourceClaimName": "none"}]
    spec = {"nodeName": name, "resourceClaims": claims, "containers": [{"name": "c", "image": "none"}]}
    uid = api.request("POST", PODS, {"metadata": {"name": name}, "spec": spec})["metadata"]["uid"]
    api.request("PATCH", f"{PODS}/{name}/status", {"status": {"phase": "Running"}})
    yield Overrun(memory_mib=1024, namespace="default", pod=name, pod_uid=uid)
    for collection in (POOLS, DEVICES, PODS):
        if api.find(f"{collection}/{name}"):
            api.request("DELETE", f"{collection}/{name}", {"gracePeriodSeconds": 0})


@pytest.fixture
def evicts(control_plane, overrun):
    """Whether a replica evicts the pod now, by what its `inventory` and its `scraper` have."""

    def evicts(replica):
        OverrunEvictor(replica.api, replica.inventory, replica.scraper).reconcile(replica.elector)
        pod = control_plane.api.find(f"{PODS}/{overrun.pod}")
        return not pod or "deletionTimestamp" in pod["metadata"]

    return evicts


def informed(replica, overrun, kubeconfig):
    """Its watches go by `kubeconfig`. Once that leads nowhere, they sleep on a clock that stands still."""
    replica.inventory = Inventory(Api(kubeconfig, clock=FakeClock()), DRIVER)
    replica.inventory.start()
    eventually(lambda: not replica.inventory.is_stale)
    replica.scraper = SimpleNamespace(listeners=[], overruns={"GPU-1": {overrun}}, scraped_at=replica.clock.monotonic())
    return replica


@pytest.fixture
def gateway(control_plane, tmp_path):
    with Gateway(control_plane.paths.kubeconfig, tmp_path) as gateway:
        yield gateway


def test_only_the_leader_evicts_and_only_while_it_renews(replica, overrun, evicts, gateway):
    first, second = (informed(replica(), overrun, gateway.kubeconfig) for _ in range(2))
    for each in (first, second):
        each.elector.acquire_or_renew()
    assert not evicts(second)
    advance(10, first)
    assert not evicts(first)
    first.elector.acquire_or_renew()
    assert evicts(first)


def test_a_throttled_eviction_is_not_sent_again_after_the_lead_has_ended(replica, overrun, evicts, gateway):
    leader = informed(replica(gateway.kubeconfig), overrun, gateway.kubeconfig)
    leader.clock.sleep = leader.clock.advance
    leader.elector.acquire_or_renew()
    gateway.throttle(1, retry_after=11, saying="/eviction")
    assert not evicts(leader)
    assert evicts(leader)


def test_nothing_is_evicted_by_old_usage(replica, overrun, evicts, gateway):
    leader = informed(replica(), overrun, gateway.kubeconfig)
    advance(30, leader)
    leader.elector.acquire_or_renew()
    assert not evicts(leader)
    leader.scraper.scraped_at += 30
    assert evicts(leader)


def test_nothing_is_evicted_while_the_watches_fail(replica, overrun, evicts, gateway):
    leader = informed(replica(), overrun, gateway.kubeconfig)
    leader.elector.acquire_or_renew()
    with gateway.weather("away"):
        eventually(lambda: leader.inventory.is_stale)
        assert leader.inventory.synced
        assert not evicts(leader)
    assert evicts(informed(leader, overrun, gateway.kubeconfig))


def test_nothing_is_evicted_for_a_policy_that_a_silent_watch_still_shows(
    control_plane, replica, overrun, evicts, name, tmp_path
):
    with Relay(control_plane.paths.kubeconfig, tmp_path) as relay:
        leader = informed(replica(), overrun, relay.kubeconfig)
        leader.elector.acquire_or_renew()
        control_plane.api.request("PATCH", f"{POOLS}/{name}", {"metadata": {"labels": {"is-watched": ""}}})
        eventually(lambda: "is-watched" in str(leader.inventory.pools.objects))
        relay.fail_over()
        control_plane.api.request("PATCH", f"{POOLS}/{name}", {"spec": {"overrunPolicy": "Report"}})
        assert "'Evict'" in str(leader.inventory.pools.objects)
        assert not evicts(leader)
