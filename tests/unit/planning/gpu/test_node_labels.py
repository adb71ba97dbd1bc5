"""What a Node's labels ask for, and which GPUs NVLink groups."""

import random
from itertools import combinations

import pytest

from dra_driver.model.common.names import IN_USE_LABEL, SERVE_LABEL
from dra_driver.model.state.record import GpuRecord, OriginalSettings
from dra_driver.planning.gpu.shutdown_request import (
    MIG_CONFIG_LABEL,
    MIG_MANAGER_LABEL,
    ShutdownRequest,
    in_use_change,
    mig_manager_rules,
    requested_shutdown,
    shutdown_blockers,
)
from dra_driver.planning.gpu.topology import nvlink_groups
from tests.support.gpus import states

PAUSED = {"nvidia.com/gpu.deploy.device-plugin": "false_paused-for-driver-upgrade"}


@pytest.mark.parametrize(
    ("labels", "by_default", "if_only_labelled"),
    [
        ({}, None, "Retire"),
        ({SERVE_LABEL: "true"}, None, None),
        ({SERVE_LABEL: "True"}, "Retire", "Retire"),
        ({SERVE_LABEL: ""}, "Retire", "Retire"),
        (PAUSED, "Pause", "Retire"),
        (PAUSED | {SERVE_LABEL: "true"}, "Pause", "Pause"),
        ({SERVE_LABEL: "true", "example.com/state": "paused-for-lunch", MIG_MANAGER_LABEL: "false"}, None, None),
    ],
)
def test_labels_ask_for_a_shutdown(labels, by_default, if_only_labelled):
    leaves = (requested_shutdown(labels, only_labelled=only) for only in (False, True))
    assert [request and request.kind for request in leaves] == [by_default, if_only_labelled]


def test_the_in_use_label_outlasts_the_one_that_called_for_it():
    assert in_use_change({}, is_ours=True) == {}
    assert in_use_change({SERVE_LABEL: "true"}, is_ours=True) == {IN_USE_LABEL: "true"}
    assert in_use_change({IN_USE_LABEL: "true"}, is_ours=True) == {}
    assert in_use_change({IN_USE_LABEL: "true"}, is_ours=False) == {IN_USE_LABEL: None}


def test_the_mig_manager_rules_also_while_it_is_paused():
    assert mig_manager_rules({MIG_CONFIG_LABEL: "all-1g.10gb", MIG_MANAGER_LABEL: "paused-for-driver-upgrade"})
    assert not mig_manager_rules({MIG_MANAGER_LABEL: "true"})


@pytest.mark.parametrize("seed", range(20))
def test_a_group_is_fully_linked_and_a_separate_set_of_linked_gpus_is_one_group(seed):
    chance, gpus = random.Random(seed), [state.gpu for state in states("h100:8")]
    pairs = [frozenset((a.uuid, b.uuid)) for a, b in combinations(gpus, 2)]

    def grouped(links):
        groups = nvlink_groups(chance.sample(gpus, len(gpus)), links)
        return {pair for pair in pairs if len({groups[uuid] for uuid in pair}) == 1}

    any_links = {pair for pair in pairs if chance.random() < 0.5}
    assert grouped(any_links) <= any_links
    bridge = {gpu.uuid: chance.randrange(3) for gpu in gpus}
    bridged = {pair for pair in pairs if len({bridge[uuid] for uuid in pair}) == 1}
    assert grouped(bridged) == bridged


def test_a_retirement_waits_for_what_is_left_on_a_gpu_and_a_pause_does_not():
    records = {"GPU-a": GpuRecord(boot_id="1", found=OriginalSettings(mig_enabled=False))}
    assert shutdown_blockers(ShutdownRequest("Retire", ""), records, has_daemons=False) == [
        "GPU-a to be restored, or else a reboot"
    ]
    assert shutdown_blockers(ShutdownRequest("Pause", ""), records, has_daemons=False) == []
    assert (
        shutdown_blockers(ShutdownRequest("Retire", ""), {"GPU-a": records["GPU-a"].in_boot("2")}, has_daemons=False)
        == []
    )
