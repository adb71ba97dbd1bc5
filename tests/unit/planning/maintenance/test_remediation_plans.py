"""The steps of a repair, and the limit on repairs."""

import random
from datetime import timedelta

import pytest

from dra_driver.model.api.device import FAILED, PASSED, REBOOT, REFUSED, REPLACE, RESET, RUNNING, ResetStatus
from dra_driver.model.api.maintenance.device_spec import ADMINISTRATOR, FAILING, REMEDIATION
from tests.support.maintenance_plans import Fleet
from tests.support.teams import budget

ON = {"enabled": True, "reset": True}


def sick(remedy=RESET, **settings):
    fleet = Fleet(2, {"remediation": ON | settings})
    fleet.add_pod("hit", 0)
    fleet.add_pod("spared", 1)
    fleet.set_fault(0, remedy)
    return fleet


def answer(fleet, index, result):
    """As the plugin does to a cordon that asks for a reset."""
    fleet.change(index, reset=ResetStatus(requested=fleet.cordoned(REMEDIATION)[index].since, result=result))
    if result in (PASSED, FAILED):
        fleet.set_fault(index)


def test_no_pod_goes_before_the_gpu_is_withdrawn_and_no_reset_comes_before_the_last_has_ended():
    fleet = sick()
    assert fleet.reconcile() == fleet.reconcile() == set()
    fleet.publish()
    assert fleet.reconcile() == {"hit"}
    fleet.cluster.pods[0]["metadata"]["deletionTimestamp"] = "2026-06-01T12:00:30Z"
    assert (fleet.reconcile(), fleet.cordoned(REMEDIATION)[0].reset) == (set(), None)
    fleet.end_pod("hit")
    fleet.reconcile()
    assert fleet.cordoned(REMEDIATION)[0].reset


@pytest.mark.parametrize("settings", [{"enabled": False}, {"dryRun": True}])
def test_it_changes_nothing_while_it_is_off(settings):
    fleet = sick(**settings)
    assert (fleet.settle(), fleet.plan.patches, fleet.cordoned(REMEDIATION)) == (set(), {}, {})


def test_a_gpu_that_may_yet_answer_keeps_its_pods():
    fleet = sick(None)
    assert (fleet.settle(), fleet.cordoned(REMEDIATION)) == (set(), {})


def test_the_status_of_a_plugin_that_is_down_is_not_acted_on():
    fleet = sick()
    fleet.has_plugin = False
    assert (fleet.settle(), fleet.cordoned(REMEDIATION)) == (set(), {})


def test_two_gpus_do_not_both_spend_one_disruption():
    fleet = sick(maxUnavailable=2)
    fleet.set_fault(1, RESET)
    for pod in fleet.cluster.pods:
        pod["metadata"]["labels"] = {"app": "app"}
        pod["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    stored = budget("app", {"app": "app"}) | {"status": {"disruptionsAllowed": 1}}
    stored["metadata"]["namespace"] = "n"
    fleet.budgets.append(stored)
    fleet.reconcile()
    fleet.publish()
    assert fleet.reconcile() == {"hit"}
    assert "PodDisruptionBudget app" in fleet.cordoned(REMEDIATION)[1].message


def test_the_pods_of_a_claim_that_is_reserved_for_their_group_go_too():
    fleet = sick()
    fleet.cluster.claims[0]["status"]["reservedFor"] = [{"resource": "podgroups", "name": "group", "uid": "group"}]
    assert fleet.settle() == {"hit"}


@pytest.mark.parametrize(("remedy", "result"), [(REBOOT, None), (RESET, REFUSED)])
def test_it_asks_for_one_reboot_and_only_once_the_gpu_is_empty(remedy, result):
    fleet = sick(remedy)
    fleet.reconcile()
    fleet.reconcile()
    assert not fleet.cordoned(REMEDIATION)[0].reboot
    fleet.settle()
    if result:
        answer(fleet, 0, result)
        fleet.settle()
    assert fleet.cordoned(REMEDIATION)[0].reboot
    fleet.change(0, boot_id="second")
    fleet.settle()
    assert (fleet.cordoned(REMEDIATION), "a reboot has not helped" in fleet.cordoned(FAILING)[0].reason) == ({}, True)


def test_a_gpu_that_must_be_replaced_is_emptied_and_given_up():
    fleet = sick(REPLACE)
    assert (fleet.settle(), [*fleet.cordoned(FAILING)], fleet.cordoned(REMEDIATION)) == ({"hit"}, [0], {})


def test_a_gpu_that_an_administrator_has_cordoned_is_emptied_and_then_left_alone():
    fleet = sick()
    fleet.patch(0, {"cordons": {ADMINISTRATOR: {"reason": "mine"}}})
    assert (fleet.settle(), [*fleet.gpus[0].spec.cordons]) == ({"hit"}, [ADMINISTRATOR])


def test_turning_resets_off_takes_back_one_that_has_not_begun_and_waits_for_one_that_has():
    for has_begun in (False, True):
        fleet = sick()
        fleet.settle()
        if has_begun:
            answer(fleet, 0, RUNNING)
        fleet.spec["remediation"]["reset"] = False
        fleet.settle()
        assert bool(fleet.cordoned(REMEDIATION)[0].reset) == has_begun


@pytest.mark.parametrize(("hours", "is_given_up"), [(1, True), (13, False)])
def test_only_a_days_repairs_count(hours, is_given_up):
    fleet = sick(maxRepairs=2)
    for _ in range(3):
        fleet.now += timedelta(hours=hours)
        fleet.set_fault(0, RESET)
        fleet.settle()
        if fleet.cordoned(REMEDIATION):
            answer(fleet, 0, PASSED)
        fleet.settle()
    assert [*fleet.gpus[0].spec.cordons] == [FAILING] * is_given_up
    assert [each.action for each in fleet.gpus[0].spec.history[:2]] == ["Repaired"] * 2


@pytest.mark.parametrize("seed", range(20))
def test_whatever_happens_it_keeps_its_limit_evicts_only_the_hit_and_leaves_no_cordon(seed):
    chance = random.Random(seed)
    limit, most = chance.choice([(1, 1), (3, 3), ("10%", 1), ("26%", 3)])
    fleet = Fleet(8, {"remediation": ON | {"maxUnavailable": limit, "maxRepairs": 20}})
    for index in range(8):
        fleet.add_pod(str(index), index)
    for step in range(100):
        fleet.now += timedelta(seconds=1)
        if step < 30 and chance.random() < 0.5:
            fleet.set_fault(chance.randrange(8), *chance.choice([[RESET], [RESET], [None], []]))
        if step == 30:
            for index in (at for at, gpu in enumerate(fleet.gpus) if gpu.faults):
                fleet.set_fault(index, RESET)
        for name in fleet.reconcile():
            gpu = fleet.gpus[int(name)]
            assert (gpu.faults[0].remedy, gpu.is_withdrawn) == (RESET, True)
            fleet.end_pod(name)
        assert len(fleet.cordoned(REMEDIATION)) <= most
        if step > 30 or chance.random() < 0.5:
            fleet.publish()
            for index in (at for at, cordon in fleet.cordoned(REMEDIATION).items() if cordon.reset):
                assert not fleet.gpus[index].tenant_count
                answer(fleet, index, PASSED)
    assert not any(each.spec.cordons or each.faults for each in fleet.gpus)
