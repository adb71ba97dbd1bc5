"""What a node has stored opens whole, and any history of claims ends with the hardware as it began."""

import json
from dataclasses import replace
from unittest.mock import ANY

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.gpu import ComputeInstance, ComputeMode, GpuInstance, Slot, TimeSlice
from dra_driver.node.store.applied_configs import AppliedConfigStore
from dra_driver.planning.prepare import steps
from tests.support.admission import admitted, idle_view, result, share
from tests.support.gpus import states
from tests.support.manifests import gpu_config, mps, time_slicing
from tests.support.records import record_store

REF = {"gpu": "GPU-a", "slot": {"profile_id": 9, "start": 4, "size": 4}, "compute_id": 1}
DAEMON = {"id": "ab", "devices": [REF], "memory_limits_mib": [None], "thread_percentage": 50, "multi_user": True}
USE = {"device": "gpu-0-mig-3g40gb-9-4", "ref": REF, "on_demand": True, "time_slice": 3, "daemon": DAEMON}
FORMAT_1 = {
    "format": 1,
    "boot_id": "boot",
    "claims": {"uid": {"namespace": "team", "name": "job", "uses": [USE], "released": False, "uncounted": True}},
    "found": {"mig_enabled": False, "compute_mode": 0, "time_slice": 2},
}


SHARE = USE | {
    "daemon": DAEMON | {"pooled": True},
    "booking": {"memory_mib": 1024, "compute": 25, "tenants": 1, "exclusive": False},
    "client_limits": {"memory_mib": 1024, "thread_percentage": 25},
    "repeat": 1,
}
FORMAT_2 = FORMAT_1 | {"format": 2, "claims": {"uid": FORMAT_1["claims"]["uid"] | {"uses": [USE, SHARE]}}}
BOUNDS = {"memory_mib": 2048, "context_mib": 320, "compute_request": 25, "compute_limit": 50, "qos": "high"}
FORMAT_3 = FORMAT_1 | {
    "format": 3,
    "claims": {"uid": FORMAT_1["claims"]["uid"] | {"uses": [USE, SHARE | {"bounds": BOUNDS}]}},
}
RESIZED = {"bounds": BOUNDS | {"memory_mib": 512}, "initial_bounds": BOUNDS, "highest_limit_mib": 2048}
SUSPENDED = {"request": {"action": "Suspend", "made_at": 7}, "heeded_annotation": "2027-01-01T00:00:00Z/Suspend"}
FORMAT_6 = FORMAT_1 | {
    "format": 6,
    "claims": {"uid": FORMAT_1["claims"]["uid"] | {"uses": [SHARE | {"qos": "low"}, SHARE | RESIZED | SUSPENDED]}},
    "margin_mib": 256,
}


@pytest.mark.parametrize(
    "stored", [FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_3 | {"format": 4}, FORMAT_3 | {"format": 5}, FORMAT_6]
)
def test_each_format_opens_whole(tmp_path, stored):
    records, path = record_store(tmp_path), tmp_path / "gpus/GPU-a.json"
    path.write_text(json.dumps(stored))
    record = records.load("GPU-a")
    assert (record.owned_slots, record.found.time_slice) == ({Slot(9, 4, 4)}, TimeSlice.MEDIUM)
    records.save("GPU-a", record)
    assert json.loads(path.read_text()) == stored | {"format": 6, "checksum": ANY}


CONFIG_1 = {
    "format": 1,
    "policy": {
        "pool": "p",
        "spec": {
            "modes": ["Share", "MIG"],
            "share": {
                "strategy": "MPS",
                "maxTenants": 8,
                "slots": 4,
                "oversubscription": {"compute": 200, "memory": 150},
                "consumableShares": 8,
            },
            "mig": {"placement": "FirstFit", "profiles": ["1g.10gb"], "layout": {"3g.40gb": 2}},
        },
    },
    "abilities": {"counters": True, "capacity": True, "bothAtOnce": False},
}


def config_2(**share):
    config = json.loads(json.dumps(CONFIG_1)) | {"format": 2}
    config["policy"]["spec"]["share"] |= share
    return config


CONFIG_2 = config_2(enforce=["compute"], contextMiB=512, burst={"memory": 150, "compute": 200, "maxQos": "high"})
CONFIG_3 = CONFIG_2 | {"format": 3, "policy": CONFIG_2["policy"] | {"migIsManaged": True}}
CONFIG_1_MIGRATED = config_2(burst={"memory": 100, "maxQos": "critical"})


@pytest.mark.parametrize(
    ("stored", "saved"), [(CONFIG_1, CONFIG_1_MIGRATED), (CONFIG_2, CONFIG_2), (CONFIG_3, CONFIG_3)]
)
def test_a_stored_applied_config_opens_whole(tmp_path, stored, saved):
    store, path = AppliedConfigStore(tmp_path), tmp_path / "terms/GPU-a.json"
    path.parent.mkdir()
    path.write_text(json.dumps(stored))
    assert store.save("GPU-a", store.load("GPU-a"))
    assert json.loads(path.read_text()) == saved | {"format": 4, "policy": {"migIsManaged": False} | saved["policy"]}
    path.write_text("{")
    assert store.load("GPU-a") is None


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


NAMES = ["gpu-0", *(f"gpu-0-mig-{name}" for name in ("1g10gb-19-6", "3g40gb-9-4", "4g40gb-5-0"))]
SHARES = [share(name, memory="4Gi") for name in NAMES[:3]]
DEVICES = [*([result(name)] for name in NAMES), *([each] * count for each in SHARES for count in (1, 1, 2))]
CONFIGS = [gpu_config(), time_slicing("Long"), time_slicing("Medium"), mps(), mps("MigDeviceConfig")]
PREPARE = st.tuples(st.sampled_from(DEVICES), st.sampled_from(CONFIGS))
EVENTS = st.tuples(st.sampled_from("abc"), st.none() | PREPARE, st.none() | st.integers(0, 2))


@pytest.mark.parametrize("gpu", ["h100", "h100+mig"])
@pytest.mark.parametrize("strategy", ["TimeSlicing", "MPS"])
@given(events=st.lists(EVENTS, min_size=2, max_size=12))
def test_any_history_ends_as_it_began(gpu, strategy, events):
    first = replace(states(gpu)[0], compute_mode=ComputeMode.PROHIBITED, time_slice=TimeSlice.SHORT)
    view, daemons = idle_view(first, ["Whole", "Share", "MIG"], share={"strategy": strategy}), frozenset()
    for uid, wanted, dies_after in events:
        if wanted is None:
            view = replace(view, record=view.record.release(uid))
        elif uid not in view.record.claims:
            try:
                view = admitted(view, uid, wanted[0], [wanted[1]])
            except DriverError:
                assert view.record.claims, "an idle GPU takes any claim"
        view, daemons = converge(view, daemons, dies_after)
        if dies_after is None:
            uses = [use for _, use in view.record.uses()]
            assert {each.slot for each in view.state.instances} == {use.ref.slot for use in uses if use.ref.slot}
            assert daemons == {use.daemon.id for use in uses if use.daemon}
            assert not steps.plan_steps([view], daemons)
            if any(use.is_share and not use.ref.slot for use in uses):
                assert view.state.compute_mode is ComputeMode.DEFAULT
    for uid in "abc":
        view = replace(view, record=view.record.release(uid))
    view, daemons = converge(view, daemons)
    assert (view.state, daemons, view.record.is_empty) == (first, set(), True)
