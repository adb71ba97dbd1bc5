from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.kube.claim import ResourceClaim, Result
from dra_driver.model.state.record import GpuRecord
from dra_driver.planning.prepare.conflicts import OccupiedError
from dra_driver.planning.prepare.steps import plan_steps
from dra_driver.planning.recovery.deleted_claims import is_allocated, is_in_use
from dra_driver.planning.recovery.rebuilding import held_on, with_provisional
from tests.support import gpus
from tests.support.admission import admitted, idle_view, result, share
from tests.support.manifests import DRIVER

SMALL, LARGE = "gpu-0-mig-1g10gb-19-6", "gpu-0-mig-4g40gb-5-0"


def partitioned():
    """Instance 0 is the claim "large"'s, and 1 "small"'s."""
    view = admitted(admitted(idle_view("h100+mig"), "small", [result(SMALL)]), "large", [result(LARGE)])
    return replace(view, state=gpus.with_instances(view.state, ("4g.40gb", 0), ("1g.10gb", 6)))


def test_a_gpus_record_has_its_own_labels_and_no_onlookers():
    labels = ["gpu-1", "gpu-1.1", "gpu-10", "gpu-1-admin", "gpu-1-mig-1g10gb-19-6", "gpu-11-mig-1g10gb-19-6"]
    assert held_on("gpu-1", labels) == ["gpu-1", "gpu-1.1", "gpu-1-mig-1g10gb-19-6"]


@given(st.data())
def test_a_rebuilt_record_keeps_overlapping_claims_out_and_never_leads_to_a_change(data):
    view = idle_view(data.draw(st.sampled_from(gpus.MIG_MODELS)) + "+mig")
    slot = data.draw(st.sampled_from(sorted(view.gpu.slots, key=str)))
    other = data.draw(st.sampled_from(sorted((each for each in view.gpu.slots if each.overlaps(slot)), key=str)))
    view = replace(view, state=gpus.with_instances(view.state, (view.gpu.profile(slot).name, slot.start)))
    record = with_provisional(view, {"lost": [view.gpu.slot_name(slot)]}, {})
    assert GpuRecord.model_validate_json(record.model_dump_json()) == record
    with pytest.raises(OccupiedError):
        admitted(replace(view, record=record), "new", [result(view.gpu.slot_name(other))])
    assert [plan_steps([replace(view, record=each)], set()) for each in (record, record.release("lost"))] == [[], []]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, True),
        ({"uid": "other"}, False),
        ({"pool": "other"}, False),
        ({"driver": "x"}, False),
        ({"device": LARGE}, False),
    ],
)
def test_a_claim_has_vanished_unless_it_still_has_that_device_on_this_node(change, expected):
    fields = {"uid": "small", "driver": DRIVER, "pool": "node", "device": SMALL} | change
    claim = ResourceClaim(fields.pop("uid"), "team", "small", results=(Result("gpu", **fields),))
    prepared = partitioned().record.claims["small"]
    assert is_allocated(claim, "small", prepared, DRIVER, ["node"]) is expected
    assert not is_allocated(claim._replace(results=()), "small", prepared, DRIVER, ["node"])


@pytest.mark.parametrize(("busy", "expected"), [(set(), False), ({0}, False), ({1}, True), ({None}, True)])
def test_a_partition_is_in_use_by_its_own_processes_and_by_those_that_cannot_be_placed(busy, expected):
    assert is_in_use("small", partitioned(), busy, set()) is expected


def test_on_a_shared_gpu_an_idle_ledger_puts_the_processes_down_to_a_neighbour():
    alone = admitted(idle_view("l4"), "gone", [share(memory="1Gi")])
    beside = admitted(alone, "neighbour", [share(memory="1Gi")])
    cases = [(alone, {"gpu-0"}), (beside, set()), (beside, {"gpu-0"})]
    assert [is_in_use("gone", view, {None}, idle) for view, idle in cases] == [True, True, False]
