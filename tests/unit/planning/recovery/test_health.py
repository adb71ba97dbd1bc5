import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.common.errors import DriverError
from dra_driver.model.state.health import Fault, Faults, GpuEvent, GpuLostError, HealthCondition
from dra_driver.planning.recovery.health import HealthObservation, active_faults, conditions_of, offer_despite
from dra_driver.planning.slices.offers import offer_for
from dra_driver.planning.slices.resource_slices import resource_slices
from tests.support import gpus
from tests.support.admission import idle_view

NONE, RESET = 0, 1
QUIET = 300


@pytest.fixture(scope="module")
def state():
    return gpus.with_instances(gpus.states("h100+mig")[0], ("4g.40gb", 0), ("1g.10gb", 6))


def modes(*reviews):
    """Each review is a list of events and a checkup."""
    faults = ()
    for events, observation in reviews:
        faults = active_faults(faults, events, observation, quiet_seconds=QUIET)
    return [fault.xid for fault in faults]


@pytest.mark.parametrize(
    ("actions", "seconds", "stands"),
    [
        ([RESET, RESET], 10 * QUIET, True),
        ([RESET, NONE], 1, False),
        ([NONE, RESET], QUIET, True),
        ([NONE, NONE], QUIET - 1, True),
        ([NONE, NONE], QUIET, False),
        ([None, None], 10 * QUIET, True),
        ([RESET, None], 10 * QUIET, True),
    ],
)
def test_a_fault_lifts_on_recovery_or_when_none_was_ever_asked_for(state, actions, seconds, stands):
    first, later = HealthObservation(0, "", state, actions[0]), HealthObservation(seconds, "", state, actions[1])
    assert modes(([GpuEvent(119)], first), ([], later)) == [119] * stands


@pytest.mark.parametrize(
    ("then", "now", "stands"), [("", "a", False), ("a", "a", True), ("a", "", True), ("a", None, True)]
)
def test_only_a_new_value_of_the_annotation_dismisses_a_fault(state, then, now, stands):
    assert (
        modes(([GpuEvent(119)], HealthObservation(0, then, state)), ([], HealthObservation(1, now, state)))
        == [119] * stands
    )


def test_an_old_annotation_dismisses_no_fault_that_came_while_the_node_was_unknown(state):
    history = [([GpuEvent(119)], HealthObservation(0, None, state)), *(([], HealthObservation(1, "old", state)),) * 2]
    assert (modes(*history), modes(*history, ([], HealthObservation(2, "new", state)))) == ([119], [])


def test_a_fault_that_recurs_keeps_its_place_and_begins_its_quiet_time_again(state):
    at = [HealthObservation(now, "", state, NONE) for now in (0, QUIET - 1, QUIET)]
    history = ([GpuEvent(63), GpuEvent(64)], at[0]), ([GpuEvent(63)], at[1])
    assert (modes(*history), modes(*history, ([], at[2]))) == ([63, 64], [63])


def test_an_event_of_an_instance_that_is_gone_harms_nothing(state):
    assert modes(([GpuEvent(94, instance_id=9)], HealthObservation(0, "", state))) == []


def test_faults_of_format_1_open_whole():
    stored = (
        '{"format":1,"boot_id":"b","faults":[{"xid":94,"slot":{"profile_id":19,"start":6,"size":1},'
        '"seen":12.5,"needed_recovery":true,"clearance":"a"}]}'
    )
    assert Faults.model_validate_json(stored).model_dump_json() == stored


def published(offer, gates):
    layout = gpus.layout(gates=gates)
    return gpus.devices(resource_slices([offer], layout, driver="gpu.nvidia.com", node="node"))


@given(st.lists(st.one_of(st.none(), st.integers(1, 200)), max_size=20), st.sampled_from([GpuLostError, DriverError]))
def test_no_device_has_more_taints_than_kubernetes_takes(xids, error):
    view = idle_view("h100", ["Whole", "MIG"])
    faults = [Fault(xid=xid, seen=0) for xid in xids]
    conditions = conditions_of(view.gpu, faults, HealthObservation(0, "", recovery_action=RESET), error("away"))
    devices = published(offer_despite(offer_for(view, gpus.layout().abilities), conditions, taints=True), "all")
    assert all(2 <= len(device["taints"]) <= 4 for device in devices.values())


@given(st.data())
def test_withdrawal_offers_nothing_over_a_sick_instance_and_all_that_is_clear_of_it(data):
    view = idle_view(data.draw(st.sampled_from(gpus.MIG_MODELS)) + "+mig", ["Whole", "MIG"])
    offer = offer_for(view, gpus.layout().abilities)
    sick = data.draw(st.sampled_from(offer.on_demand))
    left = offer_despite(offer, [HealthCondition("xid", "", slot=sick)], taints=False)
    assert not left.whole
    assert not any(slot.overlaps(sick) for slot in left.on_demand)
    plain = {profile.id for profile in view.gpu.profiles if not set(profile.name) & set("+-")}
    if sick.profile_id in plain:
        assert {slot for slot in offer.on_demand if slot.profile_id in plain and not slot.overlaps(sick)} <= {
            *left.on_demand
        }
    assert offer_despite(offer, [HealthCondition("xid", "")], taints=False).is_empty
