from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.cli.kubectl.main import commands_first
from dra_driver.controller.cache.usage import is_pod_address
from dra_driver.model.api.device import Tenancy
from dra_driver.model.api.usage import GpuUsage, Process, Sample, Sum
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.cluster import OPTIONAL_GATES, Features, Version
from dra_driver.model.kube.request import DeviceRequest, ExactRequest
from dra_driver.planning.gpu.layout import layout_for
from dra_driver.planning.metrics.attribution import attribute, tenants_of
from dra_driver.planning.metrics.cost import Charge
from dra_driver.planning.metrics.node_metrics import CostCounters, GpuReadings
from dra_driver.planning.scheduling.allocator import Allocator
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.planning.slices.offers import MigSwitchStatus, offer_for
from dra_driver.planning.slices.resource_slices import resource_slices
from dra_driver.planning.slices.withholding import OfferedModes, offered_modes
from dra_driver.planning.status.device_objects import NodeFacts, device_status
from dra_driver.planning.status.pool_figures import GpuSummary, pool_figures, to_store, without_nulls
from dra_driver.planning.status.tenancies import allocated_tenancy, with_tenants
from dra_driver.views import text
from dra_driver.views.bar import bar
from dra_driver.views.fleet import FleetGpu
from dra_driver.views.top_node import TopNode
from dra_driver.views.why.diagnosis import diagnose
from dra_driver.views.why.pod_state import PodState
from tests.support import gpus
from tests.support.admission import admitted, idle_view, result, share
from tests.support.manifests import DRIVER
from tests.support.snapshots import parsed
from tests.support.views import unstyled

ALL = frozenset(OPTIONAL_GATES)
PODS = {("team", "a"): ["a-0"], ("team", "b"): ["b-0"]}
UIDS = {("team", "a-0"): "uid-a", ("team", "b-0"): "uid-b"}
MIB = 1 << 20
FAILED = "FailedPrepareDynamicResources"


def status_of(view):
    return device_status(view, (), OfferedModes(view.policy, ("Whole", "Share")), NodeFacts("node", DRIVER), PODS, None)


def two_shares():
    return admitted(admitted(idle_view("l4"), "a", [share(memory="4Gi", compute=20)]), "b", [share(memory="2Gi")])


@st.composite
def crowded(draw):
    """Any GPU, with tenants of any size and name."""
    gpu = status_of(idle_view(draw(st.sampled_from(["h100", "a30", "l4", "gb10"]))))
    names, tenants = st.text(st.characters(codec="ascii"), min_size=1, max_size=20), []
    for profile in draw(
        st.lists(
            st.sampled_from(gpu.mig_profiles) if gpu.mig_profiles and draw(st.booleans()) else st.none(), max_size=70
        )
    ):
        place = profile and {"profile": profile.name, "start": draw(st.integers(0, 7)), "slices": profile.slices}
        amounts = {"memory_mib": draw(st.integers(0, 90_000)), "compute_percent": draw(st.integers(0, 100))}
        who = {"namespace": "n", "claim": "c", "claim_uid": "u", "pods": [draw(names)[:12]], "device": "gpu-0"}
        tenants.append(Tenancy(**who, mode="Share", **amounts, **place or {}))
    return with_tenants(gpu, tenants, mig_enabled=False)


@given(crowded(), st.integers(20, 120))
def test_a_bar_is_as_wide_as_asked_and_holds_no_control_character(gpu, width):
    drawn = bar(gpu, width, unstyled)
    assert (len(drawn), drawn[0], drawn[-1], drawn.isprintable()) == (width, "[", "]", True)


@given(crowded(), st.integers(1, 3))
def test_top_node_fits_80_columns(gpu, count):
    fleet = [FleetGpu(gpu.model_copy(update={"node_name": "n" * 63}), GpuUsage(memory_mib=1 << 24))] * count
    lines = list(TopNode(fleet, {"n" * 63: "NotReady,SchedulingDisabled"}).lines(unstyled, details=True))
    assert [line for line in lines if len(line) > 80 or not line.isprintable()] == []


@pytest.mark.parametrize(
    ("mib", "shown"),
    [(None, "unknown"), (0, "0"), (512, "512Mi"), (1023, "1Gi"), (81559, "79.6Gi"), (Sum(652_472_000, True), "622Ti+")],
)
def test_memory_is_short(mib, shown):
    assert text.memory(mib) == shown


@given(st.data())
def test_the_node_and_the_scheduler_agree_on_what_a_claim_holds(data):
    model = data.draw(st.sampled_from(gpus.MIG_MODELS))
    kind = data.draw(st.sampled_from(["whole", "share", "slot", "partition", "share of a partition"]))
    view = idle_view(model + "+mig" * ("partition" in kind), ["Whole", "Share", "MIG"])
    name = view.gpu.slot_name(data.draw(st.sampled_from(view.gpu.slots))) if "partition" in kind else "gpu-0"
    booked = {"memory": f"{data.draw(st.integers(1, 4000))}Mi", "compute": data.draw(st.integers(0, 100))}
    chosen = share(name, **booked) if "share" in kind else result("gpu-0-slot-1-of-3" if kind == "slot" else name)
    (recorded,) = status_of(admitted(view, "c", [chosen])).tenants
    allocated = allocated_tenancy(status_of(view), ResourceClaim("c", "team", "c"), [chosen])
    fields = {"mode", "memory_mib", "compute_percent", "profile", "start", "slices", "device"}
    assert recorded.model_dump(include=fields) == allocated.model_dump(include=fields)


@pytest.mark.parametrize(
    ("processes", "ledgers", "expected"),
    [
        ([("uid-a", 100, 30), ("uid-a", 50, 5)], {}, [(150, 35), (0, 0)]),
        ([("uid-a", 100, 30), (None, 50, 5)], {}, [(100, 30), (None, None)]),
        ([(None, 50, 5)], {"b/gpu-0": 7 * MIB}, [(None, None), (7, None)]),
        ([("uid-a", 100, None)], {"a/gpu-0": MIB}, [(100, None), (0, 0)]),
        ([], {"a/gpu-0": 1 << 60}, [(None, 0), (0, 0)]),
        (None, {}, [(None, None), (None, None)]),
    ],
)
def test_what_cannot_be_put_down_to_a_share_is_unknown(processes, ledgers, expected):
    view, listed = (
        two_shares(),
        processes and tuple(Process(uid, None, mib * MIB, busy) for uid, mib, busy in processes),
    )
    usage = attribute(tenants_of(view, status_of(view).tenants, UIDS), Sample(0, 40, processes=listed), ledgers)
    assert [(each.memory_mib, each.compute_percent) for each in usage.tenants.values()] == expected


def test_a_pods_processes_are_not_counted_for_both_of_its_shares():
    tenants = [each.model_copy(update={"pods": ("a-0",)}) for each in status_of(two_shares()).tenants]
    sample, ledgers = Sample(0, 40, processes=(Process("uid-a", None, 30 * MIB, 40),)), {"a/gpu-0": 20 * MIB}
    usage = attribute(tenants_of(two_shares(), tenants, UIDS), sample, ledgers)
    assert [(each.memory_mib, each.compute_percent) for each in usage.tenants.values()] == [(20, None), (None, None)]


@pytest.mark.parametrize(
    ("reasons", "cause"), [(["Pulled", FAILED], "PrepareFailed"), ([FAILED, "Pulling"], "NotWaiting")]
)
def test_a_failed_prepare_is_over_once_the_image_is_pulled(reasons, cause):
    events = [{"reason": it, "message": it, "metadata": {"resourceVersion": str(n)}} for n, it in enumerate(reasons)]
    pod = {
        "metadata": {"namespace": "n", "name": "p", "uid": "p"},
        "spec": {"nodeName": "n", "containers": [{"name": "c"}]},
        "status": {"phase": "Pending"},
    }
    assert diagnose(PodState(pod, events, Version(1, 36, 3), Snapshot(DRIVER))).cause == cause


def test_cost_accrues_at_the_rate_that_held_and_a_namespace_that_left_is_forgotten():
    charges = {"a/gpu-0": Charge(0.25, 2, None, None, None, None), "b/gpu-0": Charge(0.5, 4, None, None, None, None)}
    busy = GpuReadings(status_of(two_shares()), GpuUsage(), charges, has_price=True)
    idle = GpuReadings(status_of(idle_view("l4")), GpuUsage(), {}, has_price=True)
    spending = CostCounters().until(100, [idle]).until(200, [busy]).until(2000, [idle]).until(3000, [idle])
    assert {key: meter.dollars for key, meter in spending.counters.items()} == {("", None): 3, ("", "team"): 3}
    assert [meter.gpu_seconds for meter in spending.counters.values()] == [1350, 1350]
    assert {key: meter.dollars for key, meter in spending.until(9000, [idle]).counters.items()} == {("", None): 3}


@pytest.mark.parametrize(("minutes", "memory", "stored"), [(1, 9000, 100), (6, 1000, 100), (6, 9000, 9000)])
def test_a_pools_use_is_stored_rarely(minutes, memory, stored):
    gpu, then = GpuSummary.of(status_of(two_shares())), datetime(2026, 1, 1, tzinfo=UTC)

    def figures(used):
        return pool_figures([gpu], {"node"}, {gpu.uuid: (used, 0)})

    before = without_nulls(to_store(figures(100), {}, then))
    after = without_nulls(to_store(figures(memory), before, then + timedelta(minutes=minutes)))
    assert (after["used"]["memoryMiB"], after == before) == (stored, stored == 100)


def test_a_pool_whose_memory_is_unknown_is_not_rewritten_with_each_reading():
    gpu, now = GpuSummary.of(status_of(two_shares())), datetime(2026, 1, 1, tzinfo=UTC)
    first = without_nulls(to_store(pool_figures([gpu], {"node"}, {gpu.uuid: (None, 10)}), {}, now))
    assert without_nulls(to_store(pool_figures([gpu], {"node"}, {gpu.uuid: (None, 90)}), first, now)) == first


def test_a_node_without_a_plugin_has_nothing_available():
    figures = pool_figures([GpuSummary.of(status_of(two_shares()))], set(), {})
    assert (figures["nodes"]["notReady"], figures["available"]["memoryMiB"], figures["used"]["memoryMiB"]) == (
        1,
        0,
        None,
    )


@pytest.mark.parametrize(
    ("gpu", "modes", "version", "gates", "expected"),
    [
        ("h100", ["Whole", "Share", "MIG"], (1, 36, 3), ALL, {}),
        ("h100", ["Whole", "Share", "MIG"], (1, 36, 2), ALL, {"MIG": "SchedulerBug"}),
        ("h100+mig", ["MIG"], (1, 35, 2), ALL, {"Whole": "Pool", "Share": "Pool", "MIG": "SchedulerBug"}),
        ("h100", ["Whole", "Share", "MIG"], (1, 36, 3), frozenset(), {"Share": "GateOff", "MIG": "GateOff"}),
        ("l4", None, (1, 36, 3), ALL, {"MIG": "Hardware"}),
        ("a100-40", ["Whole", "MIG"], (1, 36, 3), ALL, {"Share": "Pool", "MIG": "Hardware"}),
    ],
)
def test_each_mode_that_is_withheld_has_its_reason(gpu, modes, version, gates, expected):
    view, features = idle_view(gpu, modes), Features(Version(*version), gates)
    standing = offered_modes(
        view, offer_for(view, layout_for(features).abilities), features, MigSwitchStatus.WORKS, (), None
    )
    assert {mode: each.reason for mode, each in standing.withheld.items()} == expected


@given(st.data())
def test_why_finds_a_fit_for_partitions_exactly_where_the_hardware_has_one(data):
    view, layout = (
        idle_view(data.draw(st.sampled_from(["h100", "a30"])) + "+mig"),
        layout_for(Features(Version(1, 36, 3), ALL)),
    )
    slices, plain = (
        resource_slices([offer_for(view, layout.abilities)], layout, driver=DRIVER, node="n"),
        [p for p in view.gpu.profiles if "+" not in p.name],
    )
    taken = []
    for slot in data.draw(st.lists(st.sampled_from([slot for each in plain for slot in each.slots]), max_size=4)):
        taken += [] if any(slot.overlaps(other) for other in taken) else [slot]
    results = tuple(result(view.gpu.slot_name(slot), pool=f"n/{DRIVER}") for slot in taken)
    classes = [{"metadata": {"name": "any"}, "spec": {}}]
    claims = [ResourceClaim("c", "n", "c", results=results)]
    snapshot = Snapshot(DRIVER, [{"metadata": {"name": "n"}}], parsed(slices), classes, claims)
    profile, count = data.draw(st.sampled_from(plain)), data.draw(st.integers(1, 3))
    request = ExactRequest("any", (f"device.attributes['{DRIVER}'].?profile.orValue('') == '{profile.name}'",), count)
    free = Counter(not any(slot.overlaps(other) for other in taken) for slot in profile.slots)[True]
    assert (Allocator(snapshot).node_for([DeviceRequest("c", "r", (request,))]) == "n") == (free >= count)


@pytest.mark.parametrize(
    ("address", "is_asked"),
    [
        ("192.0.2.7:8080", True),
        ("[2001:db8::1]:8080", True),
        ("192.0.2.7:80", False),
        ("169.254.1.1:8080", False),
        ("[::ffff:169.254.1.1]:8080", False),
        ("example.com:8080", False),
        ("192.0.2.7:8080/other?", False),
    ],
)
def test_the_controller_asks_only_what_could_be_a_pod(address, is_asked):
    assert is_pod_address(address) == is_asked


def test_options_may_come_first():
    assert commands_first(["-n", "top", "top", "-o=json", "pod", "web"]) == ["top", "pod", "-n", "top", "-ojson", "web"]


def test_a_very_long_name_widens_only_its_own_row():
    lines = list(text.table(["NAME", "GPU"], [["a", 1], ["b" * 253, 2]]))
    assert lines == ["NAME   GPU", "a      1", "b" * 253 + "   2"]
