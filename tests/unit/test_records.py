"""What a node has stored opens whole, and any history of claims ends with the hardware as it began."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.claim import Claim, ConfigEntry, Result
from dra_driver.model.errors import DriverError
from dra_driver.model.gpu import ComputeInstance, ComputeMode, GpuInstance, Slot, TimeSlice
from dra_driver.model.record import GpuRecord
from dra_driver.node.records import Records
from dra_driver.planning import steps
from dra_driver.planning.admission import admit
from dra_driver.planning.policy import Policy
from dra_driver.planning.precedence import group_by_config
from dra_driver.planning.view import GpuView
from tests.support.gpus import states
from tests.support.manifests import gpu_config, mps, time_slicing

REF = {"gpu": "GPU-a", "slot": {"profile_id": 9, "start": 4, "size": 4}, "compute_id": 1}
DAEMON = {"id": "ab", "devices": [REF], "memory_limits_mib": [None], "thread_percentage": 50, "multi_user": True}
USE = {"device": "gpu-0-mig-3g40gb-9-4", "ref": REF, "on_demand": True, "time_slice": 3, "daemon": DAEMON}
FORMAT_1 = {
    "format": 1,
    "boot_id": "boot",
    "claims": {"uid": {"namespace": "team", "name": "job", "uses": [USE], "released": False, "uncounted": True}},
    "found": {"mig_enabled": False, "compute_mode": 0, "time_slice": 2},
}


def test_format_1_opens_whole(tmp_path):
    records, path = Records(tmp_path, "boot"), tmp_path / "gpus/GPU-a.json"
    path.write_text(json.dumps(FORMAT_1))
    record = records.load("GPU-a")
    assert (record.owned_slots, record.found.time_slice) == ({Slot(9, 4, 4)}, TimeSlice.MEDIUM)
    records.save("GPU-a", record)
    assert json.loads(path.read_text()) == FORMAT_1


def perform(state, daemons, action):
    """A GPU that insists on the order that hardware does."""
    match action:
        case steps.StopDaemon(daemon_id):
            return state, daemons - {daemon_id}
        case steps.StartDaemon(daemon):
            assert all(state.instance_at(ref.slot) if ref.slot else not state.mig_enabled for ref in daemon.devices)
            return state, daemons | {daemon.id}
        case steps.DestroyInstance(instance):
            changes = {"instances": tuple(each for each in state.instances if each != instance)}
        case steps.CreateInstance(slot):
            assert state.mig_enabled
            assert not any(slot.overlaps(each.slot) for each in state.instances)
            compute = ComputeInstance(0, "MIG-x", state.gpu.profile(slot).compute_slices, 1)
            changes = {"instances": (*state.instances, GpuInstance(slot.start, slot, (compute,)))}
        case steps.SetMigMode(enabled):
            assert not state.instances
            assert not daemons
            changes = {"mig_enabled": enabled, "mig_pending": enabled}
        case steps.SetComputeMode(mode):
            assert not state.mig_enabled
            changes = {"compute_mode": mode}
        case steps.SetTimeSlice(length):
            assert not state.mig_enabled
            changes = {"time_slice": length}
    return replace(state, **changes), daemons


def converge(view, daemons, most=None):
    """With `most`, the plugin dies after that many steps."""
    state = view.state
    for step in steps.plan_steps([view], daemons)[:most]:
        state, daemons = perform(state, daemons, step.action)
    record = steps.settle(view.record, [], mode_restored=True) if most is None else view.record
    return replace(view, state=state, record=record), daemons


DEVICES = ["gpu-0", *(f"gpu-0-mig-{name}" for name in ("1g10gb-19-6", "3g40gb-9-4", "4g40gb-5-0"))]
CONFIGS = [gpu_config(), time_slicing("Long"), mps(), mps("MigDeviceConfig")]
PREPARE = st.tuples(st.sampled_from(DEVICES), st.sampled_from(CONFIGS))
EVENTS = st.tuples(st.sampled_from("abc"), st.none() | PREPARE, st.none() | st.integers(0, 2))


@pytest.mark.parametrize("gpu", ["h100", "h100+mig"])
@given(events=st.lists(EVENTS, min_size=2, max_size=12))
def test_any_history_ends_as_it_began(gpu, events):
    first = replace(states(gpu)[0], compute_mode=ComputeMode.PROHIBITED, time_slice=TimeSlice.SHORT)
    view, daemons = GpuView(first, GpuRecord(boot_id="b"), Policy(may_switch=True)), frozenset()
    for uid, wanted, dies_after in events:
        if wanted is None:
            view = replace(view, record=view.record.release(uid))
        elif uid not in view.record.claims:
            result = Result(request="r", driver="d", pool="p", device=wanted[0])
            claim = Claim(uid, "n", uid, (result,), (ConfigEntry("", (), wanted[1]),))
            try:
                records = admit(claim, group_by_config(claim.results, claim.configs), {"gpu-0": view})
                view = replace(view, record=records["gpu-0"])
            except DriverError:
                assert view.record.claims, "an idle GPU takes any claim"
        view, daemons = converge(view, daemons, dies_after)
        if dies_after is None:
            uses = [use for _, use in view.record.uses()]
            assert {each.slot for each in view.state.instances} == {use.ref.slot for use in uses if use.ref.slot}
            assert daemons == {use.daemon.id for use in uses if use.daemon}
            assert not steps.plan_steps([view], daemons)
    for uid in "abc":
        view = replace(view, record=view.record.release(uid))
    view, daemons = converge(view, daemons)
    assert (view.state, daemons, view.record.is_empty) == (first, set(), True)
