"""When a GPU's applied config may change, and what its pool's conditions then say."""

from dataclasses import replace

import pytest

from dra_driver.model.api.pool import NodeReport
from dra_driver.model.state.applied_config import AppliedConfig
from dra_driver.planning.slices.offers import MigSwitchStatus
from dra_driver.planning.slices.rollout import AllocatedGpus, RolloutStage, changes_no_booking, stage_of
from dra_driver.planning.status.pool_status import pool_conditions
from tests.support.admission import admitted, idle_view, share
from tests.support.gpus import layout
from tests.support.manifests import pool

BOTH = ["Whole", "MIG"]


def config(gpu, gates="all", **spec):
    return AppliedConfig(policy=idle_view(gpu, **spec).policy, abilities=layout(gates=gates).abilities)


@pytest.mark.parametrize(
    ("gpu", "old", "new", "at_once"),
    [
        ("h100", {"modes": BOTH}, {"modes": BOTH, "mig": {"placement": "RightToLeft"}}, True),
        ("h100", {"modes": BOTH}, {"modes": BOTH, "share": {"maxTenants": 2}}, True),
        ("l4", {"modes": ["Whole"]}, {"modes": BOTH}, True),
        ("l4", {}, {"gates": "DRAConsumableCapacity"}, True),
        ("l4", {}, {"modes": ["Whole", "Share"]}, False),
        ("l4", {"modes": ["Share"]}, {"modes": ["Share"], "share": {"strategy": "MPS"}}, False),
        ("l4", {"modes": ["Share"], "gates": "none"}, {"modes": ["Share"]}, False),
        ("h100", {"modes": ["Whole"]}, {"modes": BOTH}, False),
    ],
)
def test_only_a_change_that_touches_no_booking_holds_at_once(gpu, old, new, at_once):
    assert changes_no_booking(config(gpu, **old), config(gpu, **new), idle_view(gpu), MigSwitchStatus.WORKS) == at_once


def test_only_a_list_of_claims_after_the_pause_shows_a_gpu_to_be_idle():
    view = idle_view("l4")
    assert stage_of(view, None, AllocatedGpus(20)) is RolloutStage.CLOSING
    assert stage_of(view, 10, AllocatedGpus(9)) is RolloutStage.CLOSING
    assert stage_of(view, 10, AllocatedGpus(10, frozenset(["gpu-1"]))) is RolloutStage.READY
    assert stage_of(view, 10, AllocatedGpus(10, frozenset(["gpu-0"]))) is RolloutStage.BUSY
    held = admitted(view, "a", [share(memory="1Gi")])
    assert stage_of(replace(held, record=held.record.release("a")), 10, AllocatedGpus(10)) is RolloutStage.BUSY


STORED = pool(name="p") | {"metadata": {"name": "p", "generation": 2}}


def report(generation=2, count=1, **gpu):
    gpus = {f"gpu-{number}": {"pools": ["p"]} | gpu for number in range(count)}
    return NodeReport.model_validate({"generations": {"p": generation}, "gpus": gpus})


@pytest.mark.parametrize(
    ("reports", "true_conditions", "reason", "message"),
    [
        ({"n": report(count=6)}, {"Ready"}, "Offered", "offers n/gpu-0, n/gpu-1, n/gpu-2, n/gpu-3 and 2 more"),
        ({"n": report(pools=["q"])}, set(), "NoGPUs", "selects no GPU"),
        (
            {"n": report(pools=["q", "p"])},
            {"Conflict"},
            "Conflict",
            "n/gpu-0: also selected by GPUPool q, which is older",
        ),
        ({"n": report(pools=["p", "q"])}, {"Ready", "Conflict"}, "Offered", "offers n/gpu-0"),
        ({n: report(limitations=["why"]) for n in "ba"}, {"Limited"}, "Limited", "a/gpu-0, b/gpu-0: why"),
        ({"n": report(waits=True)}, {"Updating"}, "Updating", "until the GPU is idle"),
        ({"n": report(1, limitations=["old"])}, {"Updating"}, "Updating", "not yet seen"),
    ],
)
def test_a_pools_conditions(reports, true_conditions, reason, message):
    conditions = pool_conditions(STORED, reports, "now")
    assert {each["type"] for each in conditions if each["status"] == "True"} == true_conditions
    assert (conditions[0]["reason"], message in conditions[0]["message"]) == (reason, True)


def test_a_condition_keeps_its_time_until_its_status_changes():
    stored = STORED | {"status": {"conditions": pool_conditions(STORED, {"n": report(waits=True)}, "then")}}
    times = {each["type"]: each["lastTransitionTime"] for each in pool_conditions(stored, {"n": report()}, "now")}
    assert times == {"Ready": "now", "Updating": "now", "Conflict": "then", "Limited": "then"}


def test_a_pool_that_the_nodes_cannot_read_says_so():
    (ready,) = pool_conditions(STORED | {"spec": {"novelty": 1}}, {}, "now")
    assert (ready["reason"], "spec.novelty" in ready["message"]) == ("Invalid", True)
