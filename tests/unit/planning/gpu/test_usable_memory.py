"""NVIDIA's driver reserves 516Mi of the simulated H100's 81559Mi, and nothing sells or promises that."""

from fractions import Fraction

import pytest

from dra_driver.model.api.gpu_request import Amount, GpuRequest, Range
from dra_driver.model.api.usage import GpuUsage, Reading
from dra_driver.model.common.errors import DriverError, InvalidError
from dra_driver.model.common.quantity import MIB, parse_quantity
from dra_driver.model.kube.request import DeviceRequest, ExactRequest
from dra_driver.planning.metrics.history import observation_of
from dra_driver.planning.prepare.conflicts import OccupiedError
from dra_driver.planning.scheduling.allocator import Allocator
from dra_driver.planning.scheduling.scoring.thousandths import RequestSizes
from dra_driver.planning.slices.withholding import OfferedModes
from dra_driver.planning.status.device_objects import NodeFacts, device_status
from dra_driver.planning.translation.fleet import fleet_of, kind_of
from dra_driver.planning.translation.sizing import UnfitError, share_size, whole_size
from dra_driver.planning.webhooks.validation import check_manifest
from dra_driver.sandbox.models import models
from dra_driver.views.fleet import FleetGpu
from dra_driver.views.requests import as_exactly
from dra_driver.views.top_node import TopNode
from dra_driver.views.why.causes import UnmetRequest
from dra_driver.views.why.nearest import nearest
from tests.support import manifests
from tests.support.admission import admitted, idle_view, result, share
from tests.support.gpus import devices, slices, states
from tests.support.manifests import DRIVER, mps, share_config
from tests.support.snapshots import MadeUpCluster
from tests.support.views import unstyled

TOTAL = 81559
USABLE = 81043
SHARE_CLASS = "share.gpu.nvidia.com"
OVERSOLD = {"oversubscription": {"memory": 200}}


def status_of(view, slots=0):
    return device_status(
        view, (), OfferedModes(view.policy, ("Whole", "Share"), slots=slots), NodeFacts("node", DRIVER), {}, None
    )


def mib(quantity):
    return parse_quantity(quantity) // MIB


def test_discovery_reads_the_reserve():
    assert [state.gpu.usable_mib for state in states("h200,gb10")] == [143771 - 615, None]


@pytest.mark.parametrize(
    ("spec", "value", "default"), [({}, USABLE, 0), (OVERSOLD, 2 * USABLE, 0), ({"slots": 4}, USABLE, USABLE // 4)]
)
def test_a_shared_gpu_offers_its_usable_memory(spec, value, default):
    capacity = devices(slices("h100", modes=["Share"], share=spec))["gpu-0"]["capacity"]["usableMemory"]
    policy = capacity["requestPolicy"]
    assert (mib(capacity["value"]), mib(policy["default"])) == (value, default)
    assert policy["validRange"] == {"min": "0", "max": f"{USABLE}Mi", "step": "1Mi"}


@pytest.mark.parametrize("version", ["1.34.3", "1.36.3"])
@pytest.mark.parametrize("modes", [["Whole"], ["Whole", "MIG"], ["Share", "MIG"], None])
def test_every_device_with_memory_matches_a_request_that_names_both(version, modes):
    published = slices("h100,h100+mig,gb10", version, modes=modes)
    capacities = [it.get("capacity", {}) for each in published for it in each["spec"].get("devices", ())]
    assert {("memory" in each, "usableMemory" in each) for each in capacities} - {(False, False)} == {(True, True)}


@pytest.mark.parametrize(("last", "error"), [(USABLE - 60000, None), (USABLE - 59999, OccupiedError)])
def test_prepare_stops_at_usable_memory_where_the_scheduler_did_not(last, error):
    view = admitted(idle_view("h100"), "a", [share(memory="60000Mi")])
    if error:
        with pytest.raises(error, match=f"60000 of {USABLE} that are usable"):
            admitted(view, "b", [share(memory=f"{last}Mi")])
    else:
        assert status_of(admitted(view, "b", [share(memory=f"{last}Mi")])).available.memory_mib == 0


def test_a_share_that_reaches_into_the_reserve_is_not_told_to_wait():
    with pytest.raises(DriverError, match=f"reserves all but {USABLE}Mi") as raised:
        admitted(idle_view("h100"), "a", [share(memory=f"{USABLE + 1}Mi")])
    assert not isinstance(raised.value, OccupiedError)


@pytest.mark.parametrize("config", [mps(), mps(limit="80Gi")])
def test_a_share_that_names_no_memory_gets_what_is_usable_and_keeps_others_out(config):
    view = admitted(idle_view("h100"), "a", [share(memory=f"{TOTAL}Mi", compute=25)], [config])
    (use,) = view.record.claims["a"].uses
    assert (use.bounds.memory_mib, use.daemon.memory_limits_mib) == (USABLE, (USABLE,))
    assert status_of(view).booked.memory_mib == USABLE
    with pytest.raises(OccupiedError):
        admitted(view, "b", [share(memory="1Mi")])


def test_on_an_oversold_gpu_prepare_takes_what_the_scheduler_places_beside_a_share_that_names_no_memory():
    view = idle_view("h100", ["Share"], share=OVERSOLD)
    for uid, size in {"all": TOTAL, "a": USABLE, "b": TOTAL - USABLE}.items():
        view = admitted(view, uid, [share(memory=f"{size}Mi")])
    assert [use.bounds.memory_mib for _, use in view.record.uses()] == [USABLE, USABLE, TOTAL - USABLE]


def test_a_limit_that_goes_by_a_slots_published_memory_is_lowered():
    def limit(size):
        view = idle_view("h100", share={"slots": 4, "burst": {"memory": 200}})
        view = admitted(view, "a", [result("gpu-0-slot-0-of-4")], [share_config(memory=f"{size}Mi")])
        return view.record.claims["a"].uses[0].bounds.memory_mib

    assert limit(TOTAL // 4 * 2) == USABLE // 4 * 2
    with pytest.raises(InvalidError):
        limit(TOTAL // 4 * 2 + 1)


@pytest.mark.parametrize(("size", "problems"), [("10Gi", 0), ("512", 1), ("10GB", 1)])
def test_validate_takes_the_copy_and_tells_a_fault_once(size, problems):
    request = manifests.share(capacity={"requests": {"memory": size, "usableMemory": size}})
    assert len(check_manifest(manifests.claim("c", [request]), DRIVER)) == problems


def test_the_views_steering_and_rightsizing_go_by_usable_memory():
    gpu = status_of(admitted(idle_view("h100"), "a", [share(memory=f"{TOTAL}Mi")]))
    assert (gpu.mode, gpu.capacity.memory_mib, gpu.virtual.memory_mib) == ("Whole", TOTAL, USABLE)
    *_, row = TopNode([FleetGpu(gpu, GpuUsage())], {}).lines(unstyled, details=False)
    assert row.split()[2:5] == ["79.1Gi", "unknown", "79.1Gi"]
    assert observation_of(gpu, gpu.tenants[0], Reading(), ()).booking.gpu.memory_mib == USABLE
    sizes = RequestSizes(MadeUpCluster().add_node("node", "h100").snapshot())
    (gpu_type,) = sizes.types
    half, more = (ExactRequest(SHARE_CLASS, capacity=(("memory", n * MIB),)) for n in (TOTAL // 2, USABLE + 1))
    assert sizes.of(gpu_type, [DeviceRequest("", "", (half,))])[:2] == (1, 504)
    assert sizes.of(gpu_type, [DeviceRequest("", "", (more,))]) is None


@pytest.mark.parametrize("counted", [{"usableMemory": "60000Mi"}, {"usableMemory": "0"}, {}])
@pytest.mark.parametrize("names", [["memory"], ["memory", "usableMemory"]])
def test_why_counts_usable_memory_whether_or_not_claims_name_it(counted, names):
    cluster = MadeUpCluster().add_node("node", "h100")
    cluster.add_pod("held", node="node", device="gpu-0", consumed={"memory": "60000Mi"} | counted)
    allocator = Allocator(cluster.snapshot())
    gpus = [status_of(admitted(idle_view("h100"), "a", [share(memory="60000Mi")]))]

    def ask(size):
        return ExactRequest(SHARE_CLASS, capacity=tuple((name, size * MIB) for name in names))

    def node_for(tried):
        return allocator.node_for([DeviceRequest("", "", (tried,))])

    assert [node_for(ask(USABLE - 60000 + more)) for more in (0, 1)] == ["node", None]
    assert UnmetRequest(ask(21 * 1024), allocator, gpus).answer().summary == "the GPUs that would do are taken"
    assert UnmetRequest(ask(USABLE + 1), allocator, gpus).answer().details == (f"the most memory is {USABLE}Mi",)
    assert as_exactly(nearest(ask(21 * 1024), allocator, node_for)[0])["capacity"] == {"requests": {"memory": "20Gi"}}


def asking(value, unit):
    return GpuRequest(memory=Range.of(Amount(Fraction(value), unit)))


@pytest.mark.parametrize("model", [name for name, it in models().items() if "memory_mib" in it and name != "p4"])
def test_two_translated_halves_fit_with_and_without_a_cluster(model):
    seen = kind_of(status_of(idle_view(model), slots=4))
    (assumed,) = (it for it in fleet_of([], [], [], has_capacity=False, slots=4).assumed if it.model == seen.model)
    usable = models()[model]["memory_mib"] - models()[model]["reserved_mib"]
    assert share_size(asking(50, "%"), seen, in_slots=False).memory_mib == usable // 2
    assert 0.48 * usable < share_size(asking(50, "%"), assumed, in_slots=False).memory_mib <= usable // 2
    assert [share_size(asking(50, "%"), kind, in_slots=True).slots for kind in (seen, assumed)] == [2, 2]


def test_a_translated_size_in_the_reserve_selects_a_whole_gpu_and_is_no_share():
    kind = kind_of(status_of(idle_view("a100-80")))
    assert whole_size(asking(81920, "Mi"), kind).memory_mib == 81920
    with pytest.raises(UnfitError):
        share_size(asking(81920, "Mi"), kind, in_slots=False)
