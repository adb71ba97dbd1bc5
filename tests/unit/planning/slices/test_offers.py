from collections import Counter
from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dra_driver.model.api.pool import GpuPool, Placement
from dra_driver.model.common.decoding import decode
from dra_driver.model.state.record import DeviceRef, GpuRecord, OriginalSettings, PreparedClaim, PreparedDevice
from dra_driver.node.devices.mig_switches import RETRY_SECONDS, MigSwitches
from dra_driver.planning.gpu.placement import fits_beside, fixed_layout
from dra_driver.planning.gpu.policy import Defaults, policy_for, pools_selecting
from dra_driver.planning.slices.notes import limitations
from dra_driver.planning.slices.offers import MigSwitchStatus, offer_for, unhindered_offer, why_withheld
from tests.support import manifests
from tests.support.admission import admitted, idle_view, result, share
from tests.support.clock import FakeClock
from tests.support.gpus import MIG_MODELS, layout, slot, states, with_instances

BOTH, ALL = ["Whole", "MIG"], ["Whole", "Share", "MIG"]
COUNTERS, CAPACITY = "DRAPartitionableDevices", "DRAConsumableCapacity"
IDLE = GpuRecord(boot_id="b")
SLOTS, LAYOUT = {"share": {"slots": 2}}, {"mig": {"layout": {"1g.10gb": 3, "4g.40gb": 1}}}


def offer(state, modes=None, *, gates="all", version="1.36.3", record=IDLE, switch=MigSwitchStatus.WORKS, **spec):
    return offer_for(replace(idle_view(state, modes, **spec), record=record), layout(version, gates).abilities, switch)


def notes(state, modes=None, *, gates="all", version="1.36.3", **spec):
    return " ".join(limitations(idle_view(state, modes, **spec), layout(version, gates)))


def summary(made):
    parts = {
        "whole": made.whole,
        "shares": made.shares,
        f"{made.slots} slots": made.slots,
        f"{len(made.fixed)} fixed": made.fixed,
        f"{len(made.on_demand)} on demand": made.on_demand,
        "shared": made.shares_partitions or made.shares_on_demand,
    }
    return ", ".join(name for name, offered in parts.items() if offered)


def prepared(gpu, where=None, **found):
    use = PreparedDevice(device="d", ref=DeviceRef(gpu=gpu.uuid, slot=where), on_demand=where is not None)
    return GpuRecord(
        boot_id="b", claims={"u": PreparedClaim(namespace="n", name="c", uses=(use,))}, found=OriginalSettings(**found)
    )


@pytest.mark.parametrize(
    ("gpu", "modes", "more", "expected", "note"),
    [
        ("h100", None, {}, "whole, shares", None),
        ("h100+mig", None, {}, "25 on demand", None),
        ("h100", ["Whole"], {}, "whole", None),
        ("h100", ["Share"], SLOTS, "shares", None),
        ("h100", ["MIG"], LAYOUT, "25 on demand", None),
        ("h100", ["MIG"], {"mig": {"profiles": ["3g.40gb", "1g.5gb"]}}, "2 on demand", None),
        ("h100", ["MIG"], {"mig": {"profiles": ["1g.5gb"]}}, "", "it has none of mig.profiles"),
        ("h100", BOTH, {}, "whole, 25 on demand", None),
        ("h100+mig", BOTH, {}, "whole, 25 on demand", None),
        ("h100+mig", ["Whole"], {}, "", "no GPUPool that lists MIG"),
        ("h100+mig", ["Share"], {}, "", "no shares are offered: it is in MIG mode"),
        ("a100-40", BOTH, {}, "whole", "needs a reset"),
        ("a100-40", ["MIG"], {}, "", "needs a reset"),
        ("a100-40+mig", BOTH, {}, "25 on demand", "not offered whole: it is in MIG mode, and it needs a reset"),
        ("l4", ["MIG"], {}, "", "does not support MIG"),
        ("l4", ALL, {}, "whole, shares", None),
        ("gb10", None, {}, "whole", None),
        ("gb10", ["Whole", "Share"], {}, "whole", "cannot report its memory; set share.slots"),
        ("gb10", None, {"share": {"consumableShares": 4}}, "whole, shares", None),
        # All three on one GPU, from the first scheduler that counts them rightly.
        ("h100", ALL, {}, "whole, shares, 25 on demand, shared", None),
        ("h100", ALL, {"version": "1.36.2"}, "whole, shares", "miscounts shares beside partitions"),
        (
            "h100",
            ALL[::-1],
            {"version": "1.34.3"},
            "whole, 25 on demand",
            "no shares are offered: it offers partitions",
        ),
        ("h100+mig", ALL, {"version": "1.35.6"}, "whole, shares", "list MIG first"),
        ("a100-40+mig", ALL, {"version": "1.35.6"}, "25 on demand", "no shares are offered"),
        ("h100", ["Share", "MIG"], {"version": "1.34.3", "mig": {"layout": {"1g.5gb": 7}}}, "shares", "does not fit"),
        ("h100", ["Share", "MIG"], {"version": "1.34.3"} | LAYOUT, "4 fixed, shared", None),
        ("h100", ALL, {"version": "1.36.1"}, "whole, shares", "could crash the scheduler"),
        # One mode with no gates.
        ("h100", None, {"gates": "none"}, "whole", None),
        ("h100", None, {"gates": "none"} | SLOTS, "2 slots", None),
        ("h100", ["Share"], {"gates": "none"}, "4 slots", None),
        ("h100", ["Share"], {"gates": "none", "share": {"maxTenants": 2}}, "2 slots", None),
        ("h100", None, {"gates": "none", "share": {"strategy": "MPS"}}, "whole", "set share.slots"),
        ("h100", ["Whole", "Share"], {"gates": "none"}, "whole", "set share.slots"),
        ("h100", ["Whole", "Share"], {"gates": "none"} | SLOTS, "2 slots", "not offered whole: it is cut into slots"),
        ("h100", BOTH, {"gates": "none"}, "whole", "set mig.layout"),
        ("h100", BOTH, {"gates": "none"} | LAYOUT, "4 fixed", "not offered whole: it is cut into partitions"),
        ("h100", ALL, {"gates": "none"} | SLOTS | LAYOUT, "2 slots", "list MIG first"),
        ("h100", ALL[::-1], {"gates": "none"} | SLOTS | LAYOUT, "4 fixed", "no shares are offered"),
        ("h100", BOTH, {"gates": "none", "mig": {"layout": {"4g.40gb": 2}}}, "whole", "mig.layout does not fit"),
        ("a100-80+mig", ["MIG"], {"gates": "none"} | LAYOUT, "4 fixed", None),
        ("h100+mig", None, {"gates": "none"}, "", COUNTERS),
        ("l4", None, {"gates": "none", "share": {"consumableShares": 4}}, "whole", "consumableShares has no effect"),
        # Each gate alone.
        ("h100+mig", None, {"gates": COUNTERS}, "25 on demand", None),
        ("h100", ALL, {"gates": COUNTERS} | SLOTS, "whole, 2 slots, 25 on demand", None),
        ("h100", ALL, {"gates": COUNTERS}, "whole, 25 on demand", "set share.slots"),
        ("h100", None, {"gates": CAPACITY}, "whole, shares", None),
        ("h100", ALL, {"gates": CAPACITY} | LAYOUT, "whole, shares", "list MIG first"),
    ],
)
def test_what_an_idle_gpu_offers(gpu, modes, more, expected, note):
    assert summary(offer(gpu, modes, **more)) == expected
    assert note in notes(gpu, modes, **more) if note else not notes(gpu, modes, **more)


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
    assert (bool(made.on_demand), "could crash" in notes("h100+mig", version=version)) == (safe, not safe)
    assert offer("h100", ["Whole", "Share"], version=version, gates=COUNTERS, **SLOTS).needs_counters == safe


@settings(max_examples=400)
@given(
    st.sampled_from(["h100", "h100+mig", "a100-80", "a100-80+mig", "l4", "gb10"]),
    st.none() | st.lists(st.sampled_from(ALL), min_size=1, unique=True),
    st.sampled_from(["all", "none", COUNTERS, CAPACITY]),
    st.sampled_from(["1.34.3", "1.36.1", "1.36.3"]),
    st.sampled_from([{}, SLOTS, LAYOUT, SLOTS | LAYOUT, {"mig": {"profiles": ["1g.5gb"]}}]),
    st.booleans(),
)
def test_a_listed_mode_is_offered_or_a_note_says_why_not(gpu, modes, gates, version, spec, blocked):
    state = states(gpu)[0]
    if blocked and state.mig_enabled:
        (instance,) = with_instances(state, ("7g.80gb", 0)).instances
        state = replace(state, instances=(replace(instance, computes=()),))
    made, said = (each(state, modes, gates=gates, version=version, **spec) for each in (offer, notes))
    shared = made.shares or made.slots or made.shares_partitions or made.shares_on_demand
    assert "None" not in said
    assert made.whole or "Whole" not in (modes or ()) or "not offered whole" in said
    assert shared or "Share" not in (modes or ()) or "no shares" in said
    if "MIG" in (modes or ()) and state.gpu.supports_mig and not made.has_partitions:
        assert "no partitions" in said or "does not fit" in said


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
    record = prepared(state.gpu, slot(state.gpu, "2g.20gb", 4), mig_enabled=False)
    assert offer(state, BOTH, record=record) == offer("h100", BOTH)


def test_a_held_device_that_is_withdrawn_takes_all_that_overlaps_it_along():
    idle = states("h100")[0]
    partitioned = with_instances(idle, ("2g.20gb", 4))
    for made in (
        offer(idle, ["MIG"], record=prepared(idle.gpu)),
        offer(partitioned, None, record=prepared(idle.gpu, slot(idle.gpu, "2g.20gb", 4), mig_enabled=False)),
        offer(idle, BOTH, switch=MigSwitchStatus.FAILED_WITH_CLAIM_WAITING),
    ):
        assert made.is_empty


@pytest.mark.parametrize(
    ("held", "first", "then"),
    [
        (share(memory="1Gi"), {}, {"modes": ["Whole"]}),
        (share(memory="1Gi"), {}, {"gates": "none"}),
        (share(memory="81559Mi"), {}, {"share": {"consumableShares": "unlimited"}}),
        (result("gpu-0-slot-0-of-2"), {"gates": "none"} | SLOTS, {"gates": "none", "share": {"slots": 4}}),
        (result("gpu-0-slot-0-of-2"), {"gates": "none"} | SLOTS, SLOTS),
        (share("gpu-0-mig-3g40gb-9-4", memory="1Gi"), {"modes": ALL}, {"modes": BOTH}),
        (result("gpu-0-mig-3g40gb-9-4"), {"modes": BOTH}, {"modes": BOTH, "mig": {"profiles": ["1g.10gb"]}}),
    ],
)
def test_a_claim_that_the_scheduler_would_no_longer_count_stops_all_offers(held, first, then):
    record = admitted(idle_view("h100", first.get("modes"), share=first.get("share")), "a", [held]).record
    assert offer("h100", record=record, **first) == offer("h100", **first)
    assert offer("h100", record=record, **then).is_empty
    view = replace(idle_view("h100", then.get("modes"), share=then.get("share"), mig=then.get("mig")), record=record)
    wanted = unhindered_offer(view, layout(gates=then.get("gates", "all")).abilities, MigSwitchStatus.WORKS)
    assert "until its claims end" in why_withheld(view, wanted, MigSwitchStatus.WORKS)


@pytest.mark.parametrize(
    ("placement", "starts"),
    [("Compact", "6450123"), ("FirstFit", "0123456"), ("LeftToRight", "0123456"), ("RightToLeft", "6543210")],
)
def test_the_placement_is_the_order_of_the_places(placement, starts):
    made = offer("h100", ["MIG"], mig={"placement": placement, "profiles": ["1g.10gb"]})
    assert "".join(str(each.start) for each in made.on_demand) == starts


def test_a_fixed_layout_keeps_its_places_beside_an_administrators_instance():
    alone = offer("h100+mig", gates="none", **LAYOUT).fixed
    beside = offer(with_instances(states("h100")[0], ("2g.20gb", 4)), gates="none", **LAYOUT).fixed
    assert [each.start for each in alone] == [6, 4, 5, 0]
    assert beside == (alone[0], alone[3])


@given(st.data(), st.sampled_from(MIG_MODELS), st.sampled_from(get_args(Placement)))
def test_any_layout_that_the_gpu_can_hold_is_found(data, model, placement):
    gpu, made = states(f"{model}+mig")[0].gpu, []
    for each in data.draw(st.permutations(gpu.slots)):
        made += [each] * fits_beside(gpu, each, made)
    counts = Counter(gpu.profile(each).name for each in made)
    found = fixed_layout(gpu, counts, placement)
    assert Counter(gpu.profile(each).name for each in found) == counts
    assert all(fits_beside(gpu, each, found[:number]) for number, each in enumerate(found))
    assert not fixed_layout(gpu, counts + Counter([max(gpu.profiles, key=lambda p: p.compute_slices).name]), placement)


@pytest.mark.parametrize(
    ("gpu", "defaults", "expected"),
    [
        ("h100", Defaults(switch_mig_mode=True), "whole, 25 on demand"),
        ("l4", Defaults(switch_mig_mode=True), "whole, shares"),
        ("h100+mig", Defaults(consumable_shares="memory"), "25 on demand, shared"),
        ("h100", Defaults(True, 4), "whole, shares, 25 on demand, shared"),
    ],
)
def test_nvidias_values_hold_where_no_pool_does(gpu, defaults, expected):
    view = idle_view(gpu)
    view = replace(view, policy=policy_for(view.gpu, {}, [], defaults))
    assert summary(offer_for(view, layout().abilities)) == expected


def test_offers_come_back_a_while_after_a_failed_switch():
    clock = FakeClock()
    switches = MigSwitches(lambda: None, clock)
    switches.failed("gpu", ["claim"])
    assert switches.status("gpu") is MigSwitchStatus.FAILED_WITH_CLAIM_WAITING
    switches.stop_waiting("claim")
    assert switches.status("gpu") is MigSwitchStatus.FAILED
    clock.advance(RETRY_SECONDS)
    assert switches.status("gpu") is MigSwitchStatus.WORKS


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

    gpu, pools = (
        states("h100")[0].gpu,
        [made("a", ["MIG"], "2026"), made("c", BOTH, "2025"), made("b", ["Whole"], "2025")],
    )
    assert [each.metadata.name for each in pools_selecting(gpu, {}, pools)] == ["b", "c", "a"]
    assert policy_for(gpu, {}, pools).spec.modes == ("Whole",)
