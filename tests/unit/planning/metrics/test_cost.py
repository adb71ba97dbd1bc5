"""GPU-hours and dollars, as docs/tasks/cost.md defines them."""

import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.api.pool import PoolSpec
from dra_driver.model.api.usage import GpuUsage, TenantUsage
from dra_driver.model.common.decoding import decode
from dra_driver.model.common.quantity import MIB, parse_quantity
from dra_driver.planning.metrics.node_metrics import CostCounters, node_points, readings_of
from dra_driver.planning.slices.withholding import OfferedModes
from dra_driver.planning.status.device_objects import NodeFacts, device_status
from dra_driver.planning.status.pool_figures import GpuSummary, pool_figures, pool_points
from dra_driver.views.cost import Bill
from dra_driver.views.fleet import FleetGpu
from tests.support import REPOSITORY
from tests.support.admission import admitted, idle_view, result, share
from tests.support.manifests import DRIVER, share_config

BOTH_RATES = [{"requests": {"perFP16TFlopsPerHour": "0.002", "perGBOfVRAMPerHour": "0.025"}}]
H100_DOLLARS = 989 * 0.002 + 81559 / 1024 * 0.025


def prepared(view, *results):
    for number, each in enumerate(results):
        view = admitted(view, f"c{number}", [each])
    return view


def gpu_of(view, *, pods=None, used=None, offers=("Whole", "Share")):
    status = device_status(view, (), OfferedModes(view.policy, offers), NodeFacts("node", DRIVER), pods or {}, None)
    return FleetGpu(status, GpuUsage(tenants=used or {tenant.key: TenantUsage() for tenant in status.tenants}))


def spec_with(pricing):
    return decode(PoolSpec, {"pricing": pricing} if pricing else {})


def bill(gpu, pricing=None):
    return Bill.of([gpu], [], {gpu.status.pool or "": spec_with(pricing).pricing}, None, only_pods=False)


def totals(gpu, pricing=None):
    return bill(gpu, pricing).as_json()["totals"]


def served(gpu, pricing):
    readings = [readings_of(gpu.status, gpu.usage, spec_with(pricing))]
    points = node_points("node", DRIVER, readings, CostCounters().until(0, readings).until(3600, readings))
    return {name: value for name, _, value in points if value is not None}


def test_the_example_in_the_docs_is_what_the_command_prints():
    page = (REPOSITORY / "docs/tasks/cost.md").read_text()
    pricing = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])["spec"]["pricing"]
    view = idle_view("h100", share={"burst": {"memory": 200}})
    used = {}
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \| (\d+)% \| (\w+) \| (\w+) \| (\w+) \| (\d+)% \|$", page, re.MULTILINE)
    for name, memory, compute, qos, limit, memory_used, busy in rows:
        view = admitted(view, name, [share(memory=memory, compute=compute)], [share_config(qos, memory=limit)])
        used[f"{name}/gpu-0"] = TenantUsage(memory_mib=parse_quantity(memory_used) // MIB, compute_percent=int(busy))
    shown = re.search(r"\$ kubectl gpu cost\n(.*?)```", page, re.DOTALL)[1].splitlines()
    assert list(bill(gpu_of(view, used=used), pricing).lines(wide=False)) == shown


@pytest.mark.parametrize("pricing", [None, [{"limitsOverRequests": 1}], [BOTH_RATES[0] | {"qos": "low"}]])
def test_with_no_price_there_are_gpu_hours_and_no_dollars(pricing):
    gpu = gpu_of(prepared(idle_view("h100"), result()))
    assert {value for name, value in totals(gpu, pricing).items() if "ollars" in name} == {None}
    assert "$" not in "".join(bill(gpu, pricing).lines(wide=True))
    metrics = served(gpu, pricing)
    assert [name for name in metrics if "dollars" in name] == []
    assert [metrics[f"gpu_dra_{scope}_gpu_seconds_total"] for scope in ("pool", "namespace")] == [3600, 3600]


def test_four_shares_of_memory_alone_that_fill_a_gpu_pay_for_it():
    gpu = gpu_of(prepared(idle_view("h100"), *[share(memory="20260Mi")] * 4))
    assert totals(gpu, BOTH_RATES)["dollarsPerHour"] == pytest.approx(H100_DOLLARS, rel=1e-4)
    assert served(gpu, BOTH_RATES)["gpu_dra_pool_cost_dollars_total"] == pytest.approx(H100_DOLLARS, rel=1e-4)


@pytest.mark.parametrize(
    ("model", "spec", "chosen", "part"),
    [
        ("h100", {}, share(memory="1Gi", compute=40), 0.4),
        ("h100", {}, share(memory="81559Mi", compute=1), 1),
        ("h100", {"maxTenants": 2}, share(memory="1Gi"), 0.5),
        ("h100", {}, share(memory="1Gi", shares=36), 0.75),
        ("h100", {"consumableShares": 4}, share(memory="0"), 0.25),
        ("h100", {"oversubscription": {"compute": 400}}, share(memory="1Gi", compute=100), 0.25),
        ("h100", {"slots": 64}, result("gpu-0-slot-0-of-64"), 1 / 64),
        ("gb10", {}, result(), 1),
        ("h100+mig", {}, result("gpu-0-mig-3g40gb-9-4"), 1 / 2),
        ("h100+mig", {}, result("gpu-0-mig-4g40gb-5-0"), 4 / 7),
        ("h100+mig", {}, share("gpu-0-mig-1g10gb-19-0", memory="4992Mi"), 1 / 14),
    ],
)
@pytest.mark.parametrize("offers", [("Share",), ()])
def test_a_claim_has_the_part_that_it_keeps_from_others_also_once_its_gpu_is_withdrawn(
    model, spec, chosen, part, offers
):
    gpu = gpu_of(prepared(idle_view(model, ["Share", "MIG"], share=spec), chosen), offers=offers)
    assert totals(gpu)["gpuHoursPerHour"] == pytest.approx(part, abs=1e-4)


@given(st.lists(st.tuples(st.integers(1, 10000), st.integers(0, 12), st.sampled_from(["low", "high"])), max_size=8))
def test_no_more_is_saved_than_the_gpus_that_sharing_spares(shares):
    view = idle_view("h100")
    for number, (mib, compute, qos) in enumerate(shares):
        view = admitted(view, f"c{number}", [share(memory=f"{mib}Mi", compute=compute)], [share_config(qos)])
    pricing = [*BOTH_RATES, {"qos": "low", "requests": {"perFP16TFlopsPerHour": 0}}]
    found = totals(gpu_of(view), [*pricing, {"qos": "high", "requests": {"perGBOfVRAMPerHour": 1}}])
    spared = max(0, len(shares) - 1)
    assert found["savedGPUHoursPerHour"] <= spared + 1e-5
    assert found["savedDollarsPerHour"] <= spared * H100_DOLLARS + 1e-5
    assert found["savedDollarsPerHour"] <= len(shares) * H100_DOLLARS - found["dollarsPerHour"] + 1e-5


def test_claims_that_have_a_pod_in_common_would_need_only_one_gpu():
    pods = {("team", "c0"): ["a"], ("team", "c1"): ["b"], ("team", "c2"): ["a", "b"], ("team", "c3"): ["c"]}
    gpu = gpu_of(prepared(idle_view("h100"), *[share(memory="4Gi")] * 4), pods=pods)
    assert totals(gpu)["savedGPUHoursPerHour"] == pytest.approx(1)


def test_unknown_tflops_leave_the_price_unknown_unless_only_memory_has_a_rate():
    gpu = gpu_of(prepared(idle_view("p4"), result()))
    shown = bill(gpu, BOTH_RATES).as_json()
    assert (shown["totals"]["dollarsPerHour"], shown["unpricedModels"]) == (None, ["Tesla P4"])
    assert [name for name in served(gpu, BOTH_RATES) if "dollars" in name] == []
    assert totals(gpu, [{"requests": {"perGBOfVRAMPerHour": 2}}])["dollarsPerHour"] == 15


def test_a_pool_has_no_tflops_while_those_of_one_gpu_are_unknown():
    gpus = [GpuSummary.of(gpu_of(idle_view(model)).status) for model in ("l4", "p4")]
    figures = pool_figures(gpus, {"node"}, {gpu.uuid: (0, 50) for gpu in gpus})
    points = pool_points("pool", True, figures, None)
    assert {value for name, _, value in points if name == "gpu_dra_pool_tflops"} == {None}
    assert figures["total"]["memoryMiB"] == 23034 + 7680
