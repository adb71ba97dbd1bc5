from dataclasses import replace

import pytest

from dra_driver.model.decoding import decode
from dra_driver.model.pool import GpuPool
from dra_driver.model.record import DeviceRef, Found, GpuRecord, Holding, Use
from dra_driver.node.switches import RETRY_SECONDS, Switches
from dra_driver.planning.offers import Switch, offer_for
from dra_driver.planning.policy import policy_for
from dra_driver.planning.view import GpuView
from tests.support import manifests
from tests.support.gpus import layout, pools, slot, states, with_instances

BOTH = ["Whole", "MIG"]
IDLE = GpuRecord(boot_id="b")


def offer(state, modes=None, *, gates="all", version="1.36.3", record=IDLE, switch=Switch.WORKS):
    state = states(state)[0] if isinstance(state, str) else state
    view = GpuView(state, record, policy_for(state.gpu, {}, pools(modes)))
    return offer_for(view, layout(version, gates), switch)


def holding(gpu, where=None, **found):
    use = Use(device="d", ref=DeviceRef(gpu=gpu.uuid, slot=where), on_demand=where is not None)
    return GpuRecord(boot_id="b", claims={"u": Holding(namespace="n", name="c", uses=(use,))}, found=Found(**found))


@pytest.mark.parametrize(
    ("gpu", "modes", "gates", "whole", "partitions", "note"),
    [
        ("h100", None, "all", True, 0, None),
        ("h100+mig", None, "all", False, 25, None),
        ("h100", ["Whole"], "all", True, 0, None),
        ("h100", ["MIG"], "all", False, 25, None),
        ("h100", BOTH, "all", True, 25, None),
        ("h100+mig", BOTH, "all", True, 25, None),
        ("h100+mig", ["Whole"], "all", False, 0, "no GPUPool that lists MIG"),
        ("a100-40", BOTH, "all", True, 0, None),
        ("a100-40", ["MIG"], "all", False, 0, "needs a reset"),
        ("a100-40+mig", BOTH, "all", False, 25, None),
        ("l4", ["MIG"], "all", False, 0, "does not support MIG"),
        ("h100", BOTH, "none", True, 0, "DRAPartitionableDevices"),
        ("h100+mig", None, "none", False, 0, "DRAPartitionableDevices"),
        ("h100+mig", None, "DRAPartitionableDevices", False, 25, None),
    ],
)
def test_what_an_idle_gpu_offers(gpu, modes, gates, whole, partitions, note):
    made = offer(gpu, modes, gates=gates)
    assert (made.whole, len(made.on_demand)) == (whole, partitions)
    assert note in " ".join(made.notes) if note else not made.notes


@pytest.mark.parametrize(
    ("version", "safe"),
    [
        ("1.34.3", True),
        ("1.35.0", False),
        ("1.35.5", False),
        ("1.35.6", True),
        ("v1.36.1-gke.7", False),
        ("1.36.2", True),
    ],
)
def test_no_counters_where_they_let_a_tenant_crash_the_scheduler(version, safe):
    made = offer("h100+mig", version=version)
    assert (bool(made.on_demand), "could crash" in " ".join(made.notes)) == (safe, not safe)


def test_room_beside_an_administrators_instances_is_offered():
    state = with_instances(states("h100")[0], ("4g.40gb", 0), ("1g.10gb+me", 6))
    made = offer(state, BOTH)
    assert not made.whole
    assert [partition.name for partition in made.existing] == ["gpu-0-mig-1g10gb-me-20-6", "gpu-0-mig-4g40gb-5-0"]
    assert [(state.gpu.profile(each).name, each.start) for each in made.on_demand] == [
        ("1g.10gb", 4),
        ("1g.10gb", 5),
        ("1g.20gb", 4),
        ("2g.20gb", 4),
    ]


def test_a_vgpu_guest_offers_only_what_exists():
    state = with_instances(states("h100")[0], ("1g.10gb", 0))
    made = offer(replace(state, gpu=replace(state.gpu, vgpu_guest=True)), BOTH)
    assert (made.whole, len(made.existing), made.on_demand) == (False, 1, ())


def test_the_drivers_own_partitions_change_no_offer():
    state = with_instances(states("h100")[0], ("2g.20gb", 4))
    record = holding(state.gpu, slot(state.gpu, "2g.20gb", 4), mig_enabled=False)
    assert offer(state, BOTH, record=record) == offer("h100", BOTH)


def test_a_held_device_that_is_withdrawn_takes_all_that_overlaps_it_along():
    idle = states("h100")[0]
    partitioned = with_instances(idle, ("2g.20gb", 4))
    for made in (
        offer(idle, ["MIG"], record=holding(idle.gpu)),
        offer(partitioned, None, record=holding(idle.gpu, slot(idle.gpu, "2g.20gb", 4), mig_enabled=False)),
        offer(idle, BOTH, switch=Switch.FAILED_WITH_CLAIM_WAITING),
    ):
        assert (made.whole, made.existing, made.on_demand) == (False, (), ())
        assert made.notes


def test_offers_come_back_a_while_after_a_failed_switch():
    now = 0
    switches = Switches(lambda: None, lambda: now)
    switches.failed("gpu", ["claim"])
    assert switches.status("gpu") is Switch.FAILED_WITH_CLAIM_WAITING
    switches.stop_waiting("claim")
    assert switches.status("gpu") is Switch.FAILED
    now = RETRY_SECONDS
    assert switches.status("gpu") is Switch.WORKS


def test_someone_elses_pending_switch_is_left_alone():
    assert not offer(replace(states("h100")[0], mig_pending=True), BOTH).on_demand


def expression(key, operator, *values):
    return {"nodeSelector": {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}}


@pytest.mark.parametrize(
    ("spec", "selected"),
    [
        ({}, [0, 1, 2]),
        ({"gpus": {"models": ["*h100*"]}}, [0, 1]),
        ({"gpus": {"models": ["*H100*", "NVIDIA L4"], "indices": [1, 2]}}, [1, 2]),
        ({"nodeSelector": {"matchLabels": {"team": "ml"}}}, [0, 1, 2]),
        ({"nodeSelector": {"matchLabels": {"team": "web"}}}, []),
        (expression("team", "In", "ml", "web"), [0, 1, 2]),
        (expression("team", "NotIn", "ml"), []),
        (expression("zone", "NotIn", "a"), [0, 1, 2]),
        (expression("zone", "Exists"), []),
        (expression("zone", "DoesNotExist"), [0, 1, 2]),
    ],
)
def test_what_a_pool_selects(spec, selected):
    pool = decode(GpuPool, manifests.pool(["MIG"], **spec))
    gpus = [state.gpu for state in states("h100:2,l4:1")]
    assert [gpu.index for gpu in gpus if policy_for(gpu, {"team": "ml"}, [pool]).pool] == selected


def test_the_oldest_of_two_pools_holds():
    def made(name, modes, year):
        return decode(GpuPool, manifests.pool(modes) | {"metadata": {"name": name, "creationTimestamp": year}})

    policy = policy_for(states("h100")[0].gpu, {}, [made("a", ["MIG"], "2026"), made("b", ["Whole"], "2025")])
    assert (policy.pool, policy.may_switch, policy.overruled) == ("b", False, ("a",))
