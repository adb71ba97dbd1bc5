"""Which tenant moves, where, and how often."""

import random
from datetime import timedelta

import pytest

from dra_driver.model.api.maintenance.device_spec import ADMINISTRATOR
from dra_driver.model.api.maintenance.settings import RebalancingThreshold
from dra_driver.model.api.usage import Reading
from dra_driver.planning.maintenance.loads import Load, next_load
from tests.support.maintenance_plans import Fleet

IDLE = Load(idle_seconds=300)


def busy(seconds=300, **memory_mib):
    return Load(seconds, tenants={name.replace("_", "-"): Reading(memory_mib=it) for name, it in memory_mib.items()})


def crowded(size=2, **settings):
    fleet = Fleet(size, {"rebalancing": {"enabled": True} | settings})
    fleet.add_pod("large-0", 0)
    fleet.add_pod("small-0", 0)
    fleet.loads = {0: busy(large_0=900, small_0=100), 1: IDLE}
    return fleet


def reserved(fleet):
    return [index for index, gpu in enumerate(fleet.gpus) if gpu.spec.reservation]


def test_the_tenant_with_the_least_to_load_moves_once_its_gpu_is_reserved():
    fleet = crowded()
    assert (fleet.reconcile(), reserved(fleet), fleet.reconcile()) == (set(), [1], set())
    assert fleet.settle() == {"small-0"}
    fleet.add_pod("small-1", 1)
    assert (fleet.settle(), reserved(fleet)) == (set(), [])


@pytest.mark.parametrize(
    ("holds", "moved"), [({"pool": 1}, set()), ({"pool": 0}, {"small-0"}), ({"other": 1}, {"small-0"})]
)
def test_no_pod_moves_whose_replacement_the_pools_budget_would_hold_back(holds, moved):
    fleet = crowded()
    fleet.holds = holds
    assert fleet.settle() == moved


def test_priority_counts_before_memory():
    fleet = crowded()
    fleet.cluster.pods[1]["spec"]["priority"] = 1
    assert fleet.settle() == {"large-0"}


@pytest.mark.parametrize(
    "change",
    [
        lambda fleet: fleet.spec["rebalancing"].update(enabled=False),
        lambda fleet: fleet.spec["rebalancing"].update(dryRun=True),
        lambda fleet: fleet.spec.update(maintenanceWindows=[{"schedule": "0 2 * * *", "duration": "1h"}]),
        lambda fleet: fleet.loads.update({0: busy(299, large_0=1, small_0=1)}),
        lambda fleet: fleet.loads.update({1: Load(idle_seconds=299)}),
        lambda fleet: fleet.loads.pop(1),
        lambda fleet: fleet.patch(1, {"cordons": {ADMINISTRATOR: {}}}),
        lambda fleet: fleet.cluster.nodes[0]["spec"].update(unschedulable=True),
        lambda fleet: [each["metadata"].update(ownerReferences=[]) for each in fleet.cluster.pods],
        lambda fleet: [each["spec"].update(terminationGracePeriodSeconds=601) for each in fleet.cluster.pods],
    ],
)
def test_nothing_moves(change):
    fleet = crowded()
    change(fleet)
    assert (fleet.settle(), reserved(fleet)) == (set(), [])


def test_a_reservation_ends_when_no_replacement_comes():
    fleet = crowded()
    fleet.settle()
    fleet.now += timedelta(seconds=151)
    assert (fleet.settle(), reserved(fleet)) == (set(), [])


@pytest.mark.parametrize("seed", range(10))
def test_under_any_load_gpus_cool_down_and_no_workload_moves_twice_in_a_day(seed):
    chance = random.Random(seed)
    fleet = Fleet(4, {"rebalancing": {"enabled": True}})
    places = {f"{owner}-0": chance.randrange(2) for owner in "abcdef"}
    for name, index in places.items():
        fleet.add_pod(name, index)
    moved, touched = [], {}
    for step in range(1, 40):
        fleet.now += timedelta(minutes=10)
        for index in range(4):
            tenants = {name: 1 for name, place in places.items() if place == index}
            fleet.loads[index] = busy(**tenants) if len(tenants) > 1 and chance.random() < 0.6 else IDLE
        for name in fleet.settle():
            (target,) = reserved(fleet)
            for index in (places.pop(name), target):
                assert step - touched.get(index, -3) >= 3
                touched[index] = step
            moved.append(name[0])
            places[f"{name[0]}-{step}"] = target
            fleet.add_pod(f"{name[0]}-{step}", target)
            fleet.reconcile()
    assert len(moved) == len(set(moved)) > 1


def test_a_gpu_is_busy_only_while_several_tenants_compete_and_each_lull_starts_the_count_again():
    load, two, found = Load(), busy(a=1, b=1).tenants, []
    for percent, tenants in [(95, two), (90, two), (89, two), (99, two), (99, {}), (20, {}), (0, {}), (None, {})]:
        load = next_load(load, 30, percent, tenants, RebalancingThreshold())
        found.append(load[:2])
    neither = (None, None)
    assert found == [(0, None), (30, None), neither, (0, None), neither, (None, 0), (None, 30), neither]
