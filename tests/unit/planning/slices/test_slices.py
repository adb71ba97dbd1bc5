import re
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.gpu.nvml.control import NvmlControl
from dra_driver.gpu.nvml.reader import Nvml
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.quantity import parse_quantity
from dra_driver.planning.slices.resource_slices import resource_slices
from dra_driver.sandbox.driver_root import install_driver
from dra_driver.sandbox.models import models, parse_gpus
from tests.support.gpus import MIG_MODELS, devices, layout, slices, states, with_instances

BOTH, ALL = ["Whole", "MIG"], ["Whole", "Share", "MIG"]


def plain(values):
    return {name: next(iter(value.values())) for name, value in values.items()}


def fit_together(published, names):
    """The scheduler's arithmetic."""
    sets = (counters for each in published for counters in each["spec"].get("sharedCounters", ()))
    left = Counter({(s["name"], name): parse_quantity(c["value"]) for s in sets for name, c in s["counters"].items()})
    by_name = {device["name"]: device for each in published for device in each["spec"].get("devices", ())}
    for use in (use for name in names for use in by_name[name].get("consumesCounters", ())):
        left.subtract({(use["counterSet"], name): parse_quantity(c["value"]) for name, c in use["counters"].items()})
    return len(set(names)) == len(names) and min(left.values(), default=0) >= 0


def test_a_gpu_has_nvidias_attributes_and_its_index():
    device = devices(slices("l4:1,a100-40:1", gates="none"))["gpu-1"]
    assert device["attributes"].pop("uuid")["string"].startswith("GPU-")
    assert device["attributes"] == {
        "type": {"string": "gpu"},
        "index": {"int": 1},
        "pool": {"string": ""},
        "shareable": {"bool": False},
        "productName": {"string": "NVIDIA A100-SXM4-40GB"},
        "brand": {"string": "Nvidia"},
        "architecture": {"string": "Ampere"},
        "addressingMode": {"string": "HMM"},
        "nvlinkGroup": {"int": 1},
        "videoEncoder": {"bool": False},
        "cudaComputeCapability": {"version": "8.0.0"},
        "driverVersion": {"version": "580.95.5"},
        "cudaDriverVersion": {"version": "13.0.0"},
        "resource.kubernetes.io/pciBusID": {"string": "0000:1f:00.0"},
        "resource.kubernetes.io/pcieRoot": {"string": "pci0000:0f"},
        "resource.kubernetes.io/numaNode": {"int": 1},
    }
    assert device["capacity"] == {"memory": {"value": "40Gi"}}


def test_a_partition_has_nvidias_name_capacities_and_counters():
    state = states("a100-40+mig")[0]
    offered = devices(slices("a100-40+mig"))
    device = offered["gpu-0-mig-1g5gb-19-0"]
    attributes = plain(device["attributes"])
    assert (attributes["type"], attributes["profile"], attributes["parentUUID"]) == ("mig", "1g.5gb", state.gpu.uuid)
    assert "uuid" not in attributes
    engines = {"decoders": "0", "encoders": "0", "jpegEngines": "0", "ofaEngines": "0"}
    memory = {"memory": "4864Mi", "usableMemory": "4864Mi"}
    assert plain(device["capacity"]) == {**memory, "multiprocessors": "14", "copyEngines": "1", **engines}
    (use,) = offered["gpu-0-mig-1g5gb-me-20-3"]["consumesCounters"]
    assert use["counterSet"] == "gpu-0-counter-set"
    assert plain(use["counters"]).items() >= {"memory": "4864Mi", "ofa-engines": "1", "memory-slice-3": "1"}.items()


def test_an_existing_instance_has_a_uuid_and_its_neighbours_a_blank_one():
    offered = devices(slices([with_instances(states("a100-40+mig")[0], ("2g.10gb", 2))]))
    existing = offered.pop("gpu-0-mig-2g10gb-14-2")
    assert plain(existing["attributes"])["uuid"] == "MIG-0"
    assert {"memorySlice2", "memorySlice3"} < set(existing["capacity"])
    assert {plain(device["attributes"])["uuid"] for device in offered.values()} == {""}


def test_a_gpu_that_cannot_report_its_memory_has_no_memory_capacity():
    assert "capacity" not in devices(slices("gb10"))["gpu-0"]


def test_small_partitions_are_listed_to_leave_room_for_large_ones():
    starts = [name[-1] for name in devices(slices("h100+mig")) if "1g10gb-19" in name]
    assert starts[:3] == ["6", "4", "5"]


@pytest.mark.parametrize(("version", "count"), [("1.34.3", 4), ("1.35.6", 8)])
def test_where_slices_are_tried_in_any_order_one_slice_holds_a_whole_profile(version, count):
    published = slices(f"h100:{count}", version, modes=BOTH)
    assert sum(any("1g10gb-19" in name for name in devices([each])) for each in published) == 1


def test_partitions_and_whole_gpus_fill_a_node_from_opposite_ends():
    names = list(devices(slices("h100:3", modes=BOTH)))
    assert names[:4] == ["gpu-0", "gpu-1", "gpu-2", "gpu-2-mig-1g10gb-19-6"]


@pytest.mark.parametrize(("placement", "gpu"), [("FirstFit", 0), ("LeftToRight", 0), ("RightToLeft", 2)])
def test_the_other_placements_start_at_their_own_end_of_the_node(placement, gpu):
    assert list(devices(slices("h100:3", modes=BOTH, mig={"placement": placement})))[3].startswith(f"gpu-{gpu}-mig")


def bookable(capacity):
    policy = capacity["requestPolicy"]
    return capacity["value"], policy["default"], policy["validRange"]["min"], policy["validRange"]["max"]


@pytest.mark.parametrize(
    ("modes", "share", "kind", "memory", "compute", "tenants"),
    [
        (None, {}, "gpu", ("40Gi", "40Gi", "1Mi", "40Gi"), "100", "48"),
        (["Share"], {"slots": 4, "maxTenants": 16}, "share", ("40Gi", "10110Mi", "1Mi", "40Gi"), "100", "16"),
        (
            ["Share"],
            {"oversubscription": {"memory": 150, "compute": 500}},
            "share",
            ("60Gi", "40Gi", "1Mi", "40Gi"),
            "500",
            "48",
        ),
        (["Share"], {"consumableShares": "memory"}, "gpu", ("40Gi", "40Gi", "1Mi", "40Gi"), "100", "1k"),
        (None, {"consumableShares": "unlimited"}, "gpu", ("40Gi", "0", "0", "40Gi"), "100", "1k"),
        (None, {"consumableShares": "4"}, "gpu", ("40Gi", "0", "0", "40Gi"), "100", "4"),
    ],
)
def test_what_can_be_booked_of_a_shared_gpu(modes, share, kind, memory, compute, tenants):
    (device,) = devices(slices("a100-40", modes=modes, share=share)).values()
    assert plain(device["attributes"]).items() >= {"type": kind, "shareable": True, "pool": "pool"}.items()
    assert {name: bookable(capacity) for name, capacity in device["capacity"].items() if name != "usableMemory"} == {
        "memory": memory,
        "compute": (compute, "0", "0", "100"),
        "shares": (tenants, "1", "1", tenants),
    }


def test_a_shared_partition_is_never_oversold_in_memory_and_books_no_engine():
    gpu = with_instances(states("a100-40+mig")[0], ("3g.20gb", 0))
    offered = devices(slices([gpu], modes=["Share", "MIG"], share={"oversubscription": {"memory": 200}}))
    capacity = offered["gpu-0-mig-3g20gb-9-0"]["capacity"]
    assert bookable(capacity["memory"]) == ("19968Mi", "19968Mi", "1Mi", "19968Mi")
    assert capacity["multiprocessors"] == {"value": "42", "requestPolicy": {"default": "0"}}


def test_slots_are_equal_and_name_their_gpu():
    offered = devices(slices("a100-40", gates="none", share={"slots": 4}))
    assert list(offered) == [f"gpu-0-slot-{number}-of-4" for number in range(4)]
    for device in offered.values():
        assert plain(device["capacity"]) == {
            "memory": "10Gi",
            "usableMemory": "10110Mi",
            "compute": "25",
            "shares": "1",
        }
        assert plain(device["attributes"])["parentUUID"] == states("a100-40")[0].gpu.uuid


@pytest.mark.parametrize("version", ["1.34.3", "1.36.3"])
@pytest.mark.parametrize("model", ["h100", "rtx-pro-6000", "l4"])
def test_with_counters_slots_fit_beside_each_other_and_nothing_else(model, version):
    published = slices(model, version, "DRAPartitionableDevices", ALL, share={"slots": 3})
    slots = [name for name in devices(published) if "-slot-" in name]
    assert fit_together(published, slots)
    assert [name for name in devices(published) if fit_together(published, [slots[0], name])] == slots[1:]
    assert all(fit_together(published, [name]) for name in devices(published))


@pytest.mark.parametrize("model", MIG_MODELS)
@pytest.mark.parametrize("partitioned", range(1, 6))
@pytest.mark.parametrize("others", ["l4:1", "l4:4"])
def test_on_1_34_no_full_or_small_device_blocks_its_slice(model, partitioned, others):
    for modes in (None, BOTH):
        for each in slices(f"{model}+mig:{partitioned},{others}", "1.34.3", modes=modes):
            entries = each["spec"]["devices"]
            needed = 32 if any(device.get("allowMultipleAllocations") for device in entries) else 1
            if needed > 1 or len({str(device["capacity"]) for device in devices([each]).values()}) > 1:
                assert all(device["name"].startswith("placeholder") for device in entries[:needed])


@pytest.mark.parametrize(("gpus", "first"), [("l4:4", "gpu-0"), ("l4:2,h100:2", "placeholder-0-0")])
def test_on_1_34_whole_gpus_that_are_alike_come_before_the_placeholders(gpus, first):
    (published,) = slices(gpus, "1.34.3", modes=["Whole"])
    assert [published["spec"]["devices"][0]["name"], len(published["spec"]["devices"])] == [first, 36]


@pytest.mark.parametrize("model", MIG_MODELS)
@settings(max_examples=25, derandomize=True)
@given(st.data())
def test_a_selector_on_capacities_gets_the_smallest_partition(model, data):
    gpu = states(f"{model}+mig")[0].gpu
    allowed = data.draw(st.lists(st.sampled_from([each.name for each in gpu.profiles]), min_size=1, unique=True))
    published = devices(slices(f"{model}+mig", modes=["MIG"], mig={"profiles": allowed}))
    order = [
        next(it for it in gpu.profiles if it.name == plain(each["attributes"])["profile"])
        for each in published.values()
    ]
    for kind in range(len(gpu.mig_totals)):
        for least in {each.resources[kind] for each in order}:
            matching = [each.slots[0].size for each in order if each.resources[kind] >= least]
            assert matching[0] == min(matching)


def test_plain_profiles_come_before_a_variant_that_has_an_engine_which_they_lack():
    profiles = [plain(each["attributes"])["profile"] for each in devices(slices("h100+mig")).values()]
    assert [*dict.fromkeys(profiles)][-3:] == ["4g.40gb", "1g.10gb+me", "7g.80gb"]


def test_the_pool_is_not_named_after_the_node_alone():
    assert slices("l4")[0]["spec"]["pool"]["name"] == "node/gpu.nvidia.com"


def test_a_long_node_name_gives_valid_and_distinct_slice_names():
    def name(node):
        return resource_slices([], layout(), driver="gpu.nvidia.com", node=node)[0]["metadata"]["name"]

    assert len(name("a" * 253)) <= 253
    assert name("a" * 253) != name("a" * 252 + "b")


def filled(state):
    return with_instances(state, (max(state.gpu.profiles, key=lambda profile: profile.compute_slices).name, 0))


KINDS = st.sampled_from([*models(), *(f"{model}+mig" for model in MIG_MODELS)])
NODES = st.lists(st.tuples(KINDS, st.integers(1, 5)), min_size=1, max_size=3)


@given(
    NODES.map(lambda groups: ",".join(f"{model}:{count}" for model, count in groups)),
    st.sampled_from(["1.34.3", "1.35.6", "1.36.1", "1.36.2", "1.36.3"]),
    st.sampled_from(["all", "none", "DRAPartitionableDevices", "DRAConsumableCapacity"]),
    st.sampled_from([None, BOTH, ["MIG"], ALL, ALL[::-1], ["Share", "MIG"]]),
    st.sampled_from([None, 1, 7, 64]),
    st.booleans(),
)
def test_any_node_stays_within_the_apis_limits_and_clear_of_the_schedulers_faults(
    node, version, gates, modes, slots, full
):
    gpus = [filled(state) if full and state.mig_enabled else state for state in states(node)]
    published = slices(gpus, version, gates, modes, share={"slots": slots}, mig={"layout": {"1g.10gb": 2}})
    specs = [each["spec"] for each in published]
    names = [device["name"] for spec in specs for device in spec.get("devices", ())]
    assert len(names) == len(set(names))
    assert all(re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name) for name in names)
    assert {spec["pool"]["resourceSliceCount"] for spec in specs} == {len(specs)}
    for spec in specs:
        entries, sets = spec.get("devices", []), spec.get("sharedCounters", [])
        uses = [use for device in entries for use in device.get("consumesCounters", ())]
        assert all(len(device["attributes"]) + len(device.get("capacity", ())) <= 32 for device in entries)
        assert len(entries) <= (64 if uses and version > "1.35" else 128)
        shared = [device for device in entries if device.get("allowMultipleAllocations")]
        assert not shared or gates in ("all", "DRAConsumableCapacity")
        assert version == "1.36.3" or not any("consumesCounters" in device for device in shared)
        assert not (uses or sets) or (gates in ("all", "DRAPartitionableDevices") and version != "1.36.1")
        if version < "1.35":
            assert sum(len(each["counters"]) for each in sets) <= 32
            assert sum(len(use["counters"]) for use in uses) <= 1024
            assert {use["counterSet"] for use in uses} <= {each["name"] for each in sets}
            if gates in ("all", "DRAConsumableCapacity"):
                assert len(entries) >= 32 or not entries
        else:
            assert not (entries and sets)
            assert len(sets) <= 8
    for name in names[:40]:
        assert fit_together(published, [name]) != (name.startswith("placeholder") and gates == "all")


@pytest.mark.parametrize("version", ["1.34.3", "1.36.3"])
@pytest.mark.parametrize("model", MIG_MODELS)
def test_counters_allow_exactly_what_the_hardware_allows(tmp_path, model, version):
    published = slices(f"{model}+mig", version)
    install_driver(tmp_path, parse_gpus(f"{model}+mig"), seed="node")
    with closing(Nvml(DriverRoot(tmp_path, tmp_path))) as nvml:
        gpu, control = nvml.gpus[0], NvmlControl(nvml)
        assert set(devices(published)) == set(map(gpu.slot_name, gpu.slots))

        @settings(max_examples=30)
        @given(st.permutations(gpu.slots))
        def compare(order):
            made = []
            for slot in order:
                allowed = fit_together(published, [*made, gpu.slot_name(slot)])
                try:
                    control.create_instance(gpu, slot, None)
                    made.append(gpu.slot_name(slot))
                except DriverError:
                    pass
                assert allowed == (gpu.slot_name(slot) in made)
            for instance in nvml.observe(gpu.uuid).instances:
                control.destroy_instance(gpu, instance)

        compare()


@pytest.mark.parametrize("version", ["1.34.3", "1.36.3"])
def test_a_whole_gpu_excludes_its_own_partitions_only(version):
    published = slices("h100:2", version, modes=BOTH)
    beside = [name for name in devices(published) if fit_together(published, ["gpu-0", name])]
    assert len(beside) == 26
    assert all(name.startswith("gpu-1") for name in beside)


@pytest.mark.parametrize("version", ["1.34.3", "1.35.6", "1.36.3"])
def test_with_device_taints_a_slices_name_always_has_the_same_number_of_devices(version):
    choices = [["Whole"], ["Share"], ["Whole", "MIG"]]
    published = [
        each for modes in choices for count in (1, 8) for each in slices(f"h100:{count}", version, modes=modes)
    ]
    sizes = {(each["metadata"]["name"], len(each["spec"].get("devices", ()))) for each in published}
    assert len(sizes) == len(dict(sizes)) > 3
