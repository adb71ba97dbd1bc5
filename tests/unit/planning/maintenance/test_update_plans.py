"""Which GPUs take a pool's change next."""

import random
from datetime import timedelta

import pytest

from dra_driver.model.api.maintenance.device_spec import ADMINISTRATOR, UPDATE
from tests.support.maintenance_plans import Fleet


def changed(tenants=(2, 1, 3), windows=None, **strategy):
    spec = {"updateStrategy": {"type": "Drain"} | strategy} | ({"maintenanceWindows": windows} if windows else {})
    fleet = Fleet(len(tenants), spec, outdated=set(range(len(tenants))))
    for index, count in enumerate(tenants):
        for number in range(count):
            fleet.add_pod(f"{index}-{number}", index)
    return fleet


@pytest.mark.parametrize(
    ("strategy", "cordoned", "evicted"),
    [
        ({"type": "WhenIdle"}, [], set()),
        ({"type": "Cordon"}, [1], set()),
        ({"type": "Drain"}, [1], {"1-0"}),
        ({"maxUnavailable": "50%"}, [0, 1], {"0-0", "0-1", "1-0"}),
        ({"dryRun": True}, [], set()),
    ],
)
def test_it_begins_with_the_gpus_that_have_the_fewest_tenants(strategy, cordoned, evicted):
    fleet = changed(**strategy)
    assert (fleet.settle(), [*fleet.cordoned(UPDATE)]) == (evicted, cordoned)


def test_one_pod_that_would_be_lost_spares_its_neighbours_too():
    fleet = changed([2])
    fleet.cluster.pods[0]["metadata"]["ownerReferences"] = []
    assert (fleet.settle(), "updateStrategy.force" in fleet.cordoned(UPDATE)[0].message) == (set(), True)


def test_a_gpu_keeps_its_turn_while_its_plugin_is_down():
    fleet = changed(type="Cordon")
    fleet.settle()
    fleet.has_plugin = False
    fleet.settle()
    assert [*fleet.cordoned(UPDATE)] == [1]


def test_a_gpu_that_an_administrator_has_cordoned_is_passed_over():
    fleet = changed()
    fleet.patch(1, {"cordons": {ADMINISTRATOR: {}}})
    assert fleet.settle() == {"0-0", "0-1"}


def test_a_drain_begins_only_in_a_window_and_a_gpu_that_it_cannot_empty_takes_pods_until_the_next():
    fleet = changed([1], [{"schedule": "0 13 * * *", "duration": "1h"}])
    assert (fleet.settle(), fleet.cordoned(UPDATE)) == (set(), {})
    fleet.now += timedelta(hours=1)
    fleet.reconcile()
    assert fleet.cordoned(UPDATE)
    fleet.now += timedelta(hours=1)
    assert (fleet.settle(), fleet.cordoned(UPDATE)) == (set(), {})


@pytest.mark.parametrize("seed", range(20))
def test_however_the_plugin_lags_it_finishes_within_its_limit(seed):
    chance = random.Random(seed)
    most = chance.randint(1, 3)
    fleet = changed([chance.randint(1, 3) for _ in range(6)], maxUnavailable=most)
    for _ in range(120):
        for name in fleet.reconcile():
            assert fleet.gpus[int(name[0])].is_withdrawn
            if chance.random() < 0.5:
                fleet.end_pod(name)
        assert sum(bool(each.spec.cordons or each.is_withdrawn) for each in fleet.gpus) <= most
        if chance.random() < 0.5:
            fleet.outdated = {index for index in fleet.outdated if fleet.gpus[index].tenant_count}
            fleet.publish()
    assert (fleet.outdated, fleet.cordoned(UPDATE)) == (set(), {})
