"""Seeded bursts of every kind of pod, with deletions and a change of pools, under each set of gates.

BURST_SEEDS=1,2,3 and BURST_ROUNDS=10 make a longer run.
"""

import os
import random
import warnings

import pytest

from dra_driver.kube.api import POOLS, RESOURCE_API, namespaced
from dra_driver.model.kube.cluster import CONSUMABLE_CAPACITY, OPTIONAL_GATES, parse_version
from dra_driver.sandbox.processes import Processes
from tests.support import eventually
from tests.support.allocations import Device, NodeAllocations
from tests.support.cluster import Sandbox, refusal
from tests.support.manifests import mps, opaque, pool, request, share, time_slicing, workload

SEEDS = os.environ.get("BURST_SEEDS", "1").split(",")
ROUNDS, BURST = int(os.environ.get("BURST_ROUNDS", "2")), 30
MODELS, TENANTS = ["h100"] * 7 + ["l4"], 48
RACY_SCHEDULERS = [(1, 34, 2), (1, 34, 3), (1, 35, 0)]
LAYOUT = {"layout": {"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1}}
POOLS_AT_FIRST = {
    "mps": ([1], ["Whole", "Share"], {"share": {"strategy": "MPS", "slots": 4}}),
    "mig": ([2, 3], ["Whole", "MIG"], {"mig": LAYOUT}),
    "everything": ([4], ["Whole", "Share", "MIG"], {"share": {"slots": 3}, "mig": LAYOUT}),
    "shared-mig": ([5], ["MIG", "Share"], {"mig": LAYOUT}),
    "small": ([7], ["Share"], {}),
}


@pytest.fixture(scope="module", params=["all", "none", *OPTIONAL_GATES])
def sandbox(request, tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("sandbox"), ["h100:7,l4:1"], request.param) as sandbox:
        sandbox.set_pools(
            *(pool(modes, name=n, gpus={"indices": on}, **more) for n, (on, modes, more) in POOLS_AT_FIRST.items())
        )
        yield sandbox


def any_pod(chance, name, *, has_capacity):
    """Without consumable capacity, a share that no slot covers would be refused."""
    config = chance.choice([None, None, mps(), time_slicing("Short"), time_slicing("Long")])
    constraints, kind = (), chance.choices(["whole", "share", "tied", "mig"], [2, 5, 1, 4])[0]
    if kind == "whole":
        asked = request(count=chance.choice([1, 1, 1, 2]))
    elif kind == "mig":
        asked = request(chance.choice(["1g.10gb", "1g.10gb", "1g.10gb+me", "2g.20gb", "3g.40gb", "4g.40gb"]))
        config = chance.choice([None, mps("MigDeviceConfig")])
    else:
        memory = chance.choice(["1Gi", "4Gi", "10Gi", "19Gi", "30Gi" if has_capacity else "26Gi"])
        compute = chance.choice([0, 0, 10, 25, 50 if has_capacity else 33])
        asked = share(memory, compute, count=2 if kind == "tied" else 1)
        constraints = [{"matchAttribute": "gpu.nvidia.com/uuid"}] if kind == "tied" else ()
    return workload(name, asked, config=[opaque(config)] if config else (), constraints=constraints)


class OverbookedError(AssertionError):
    pass


def delete(api, name):
    """A pod that is deleted just as it is bound goes at once, as if by force, and its successor must wait for it."""
    path = namespaced("/api/v1", "default", "pods", name)

    def deleted():
        unchanged = {"preconditions": {"resourceVersion": api.get(path)["metadata"]["resourceVersion"]}}
        return refusal(api, "DELETE", path, unchanged) is None

    eventually(deleted)


def refusals(cluster):
    events = cluster.api.get("/api/v1/events", fieldSelector="source=stand-in-kubelet")["items"]
    return [event["message"] for event in events]


def books_once_settled(cluster):
    """Overbooking fails at once. All else gets the time that the scheduler and the node need."""
    unsettled = allocations = None

    def is_settled():
        nonlocal unsettled, allocations
        failed = refusals(cluster)  # before the allocations, which then show any overbooking that caused them
        pods, claims = cluster.pods(), cluster.api.get(f"{RESOURCE_API}/resourceclaims")["items"]
        allocations = NodeAllocations(claims, MODELS)
        if faults := allocations.overbooked(TENANTS):
            raise OverbookedError(faults)
        assert failed == []
        running = [
            pod for pod in pods if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        ]
        if len(claims) != len(pods) or len(running) != len(claims) - len(allocations.waiting):
            unsettled = (
                f"{len(pods)} pods, {len(running)} running; {len(claims)} claims, {len(allocations.waiting)} waiting"
            )
        else:
            unsettled = allocations.stranded(cluster.offered("node-0")) or allocations.wrong_partitions(
                cluster.hardware()
            )
        return not unsettled

    try:
        eventually(is_settled, every=0.3)
    finally:
        print(unsettled)
    return allocations


def run_bursts(cluster, seed):
    """The allocations after each."""
    cluster.api.request("DELETE", namespaced("/api/v1", "default", "events"))
    chance, api, alive, seen = random.Random(f"{seed} {cluster.gates}"), cluster.api, [], []
    for burst in range(ROUNDS):
        leaving = chance.sample(alive, len(alive) * 3 // 5)
        arriving = [f"p{burst}-{number}" for number in range(BURST)]
        if burst % 2:
            # Two GPUs swap pools, in the thick of it.
            first, second = chance.sample([1, 3], 2) if burst > 1 else (3, 1)
            for name, indices in (("mps", [first]), ("mig", [2, second])):
                api.request("PATCH", f"{POOLS}/{name}", {"spec": {"gpus": {"indices": indices}}})
        for name in chance.sample(leaving + arriving, len(leaving) + BURST):
            if name in leaving:
                delete(api, name)
            else:
                template, pod = any_pod(chance, name, has_capacity=cluster.gates in ("all", CONSUMABLE_CAPACITY))
                api.request("POST", namespaced(RESOURCE_API, "default", "resourceclaimtemplates"), template)
                api.request("POST", namespaced("/api/v1", "default", "pods"), pod)
        alive = [name for name in alive if name not in leaving] + arriving
        seen.append(books_once_settled(cluster))
    return seen


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_is_overbooked_fails_or_waits_needlessly(cluster, seed):
    try:
        seen = run_bursts(cluster, seed)
    except OverbookedError as error:
        # These schedulers, rarely and with any layout, lose sight of an allocation that they have just made
        # (kubernetes/kubernetes#136269). The plugin must catch that. A fault of the layout shows again.
        if parse_version(cluster.api.get("/version")["gitVersion"]) not in RACY_SCHEDULERS:
            raise
        eventually(lambda: refusals(cluster))
        warnings.warn(f"running this seed again, after {error}", stacklevel=1)
        cluster.clear()
        seen = run_bursts(cluster, seed)
    assert Processes(cluster.paths).pid("kube-scheduler")

    # The run must have put the allocations to the test.
    devices = [Device(name) for allocations in seen for name in allocations.booked]
    assert any(allocations.waiting for allocations in seen)
    assert {device.profile is None for device in devices} == {True, False}
    if cluster.gates in ("all", CONSUMABLE_CAPACITY):
        assert max(len(bookings) for allocations in seen for bookings in allocations.booked.values()) > 2
    else:
        assert any(device.slots for device in devices)


def allocated(*devices, waiting=()):
    results = [{"device": name} | ({"consumedCapacity": used} if used else {}) for name, used in devices]
    claims = [{"status": {"allocation": {"devices": {"results": [result]}}}} for result in results]
    return NodeAllocations([*claims, *waiting], MODELS)


HALF = {"memory": "40Gi", "compute": "0", "shares": "1"}


@pytest.mark.parametrize(
    "devices",
    [
        [("gpu-0", None), ("gpu-0", None)],
        [("gpu-0", None), ("gpu-0", HALF)],
        [("gpu-0", HALF), ("gpu-0", HALF)],
        [("gpu-0", HALF), ("gpu-0-mig-1g10gb-19-6", None)],
        [("gpu-0-slot-0-of-2", None), ("gpu-0-slot-1-of-4", None)],
        [("gpu-0-mig-3g40gb-9-4", None), ("gpu-0-mig-1g10gb-19-6", None)],
        [("gpu-0-mig-1g10gb-me-20-0", None), ("gpu-0-mig-1g10gb-me-20-6", None)],
    ],
)
def test_the_audit_finds_overbooking(devices):
    assert allocated(*devices).overbooked(TENANTS)
    assert not allocated(devices[0]).overbooked(TENANTS)


def test_the_audit_finds_a_stranded_claim():
    claim = {"metadata": {"name": "c"}, "spec": {"devices": {"requests": [request(count=1)]}}, "status": {}}
    attributes = {"type": {"string": "gpu"}, "shareable": {"bool": False}}
    offered = {"gpu-0": {"name": "gpu-0", "attributes": attributes, "capacity": {}}}
    assert allocated(waiting=[claim]).stranded(offered) == ["c would fit on gpu-0"]
    assert not allocated(("gpu-0-slot-0-of-2", None), waiting=[claim]).stranded(offered)


@pytest.mark.parametrize(("least", "is_stranded"), [("19Gi", True), ("26Gi", False)])
def test_the_audit_reads_the_selector_that_stands_for_a_shares_amounts(least, is_stranded):
    cel = f"device.capacity['gpu.nvidia.com']['usableMemory'].compareTo(quantity('{least}')) >= 0"
    asked = share(count=1, selectors=[{"cel": {"expression": cel}}])
    claim = {"metadata": {"name": "c"}, "spec": {"devices": {"requests": [asked]}}, "status": {}}
    attributes = {"type": {"string": "share"}, "shareable": {"bool": True}}
    slot = {"name": "gpu-0-slot-0-of-4", "attributes": attributes, "capacity": {"usableMemory": {"value": "20260Mi"}}}
    assert bool(allocated(waiting=[claim]).stranded({slot["name"]: slot})) == is_stranded
