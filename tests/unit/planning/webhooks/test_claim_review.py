"""What the webhook makes of a claim, with no cluster. tests/translation puts claims to the real API server."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.common.errors import InvalidError
from dra_driver.model.common.names import EXTENDED_CLASS, GPU_CLASS, MEMORY_QUOTA, MIG_CLASS, SHARE_CLASS
from dra_driver.planning.scheduling.device_classes import DeviceClasses, requests_in
from dra_driver.planning.scheduling.quota import Quotas, limits_of
from dra_driver.planning.translation import mutation
from dra_driver.planning.translation.fleet import Slots, fleet_of
from dra_driver.planning.webhooks import claim_review
from dra_driver.planning.webhooks.capacity_mutation import CapacityRules
from dra_driver.planning.webhooks.claim_review import QUOTA_CHECKED, ClaimContext
from tests.support.dialects import H100, context, ours, pod
from tests.support.manifests import DRIVER, claim, request, share, template
from tests.support.quotas import devices_of, resource_quota
from tests.support.snapshots import selects

GPUS, MEMORY = "requests.nvidia.com/gpu", f"requests.{MEMORY_QUOTA}"
UNCOUNTED = "requests.volcano.sh/vgpu-memory"
FAST, SLOW, NIC = f"fast.pool.{DRIVER}", f"slow.pool.{DRIVER}", "nic.example.com"
CLASSES = DeviceClasses(DRIVER, {GPU_CLASS: "nvidia.com/gpu", "own": None}, frozenset([NIC]))
SLOTTED = replace(H100, offers=("Share",), slots=Slots(4, 20000, 25), pool="fast")


def admitted(manifest, *quotas, gpus=(H100,), has_capacity=True, is_1_35=False, user="tenant", closed=(), **rules):
    limits = tuple(limit for each in quotas for limit in limits_of(each))
    rules = CapacityRules(CLASSES, fleet_of(gpus, (), (), has_capacity=has_capacity), **rules)
    return claim_review.created(
        manifest, user, ClaimContext(rules, Quotas(limits, CLASSES, is_1_35), closed_pools=closed)
    )[0]


def is_admitted(asked, *quotas, **cluster):
    try:
        return bool(admitted(claim("c", [asked]), *quotas, **cluster))
    except InvalidError:
        return False


def only_request(manifest):
    ((_, found),) = requests_in(manifest["spec"].get("spec", manifest["spec"]))
    return found


@pytest.mark.parametrize(
    ("limited", "passing"),
    [
        (GPUS, [GPU_CLASS, SHARE_CLASS, MIG_CLASS, FAST, SLOW, "own"]),
        (MEMORY, [GPU_CLASS, SHARE_CLASS, MIG_CLASS, FAST, SLOW, "own"]),
        (UNCOUNTED, []),
        ("requests.nvidia.com/mig-1g.10gb", [GPU_CLASS]),
        (devices_of(GPU_CLASS), [GPU_CLASS, MIG_CLASS]),
        (devices_of(MIG_CLASS), [GPU_CLASS, MIG_CLASS]),
        (devices_of(SHARE_CLASS), [GPU_CLASS, SHARE_CLASS, MIG_CLASS]),
        (devices_of(FAST), [FAST, SLOW]),
        (devices_of("own"), ["own"]),
        (devices_of(NIC), [GPU_CLASS, SHARE_CLASS, MIG_CLASS, FAST, SLOW, "own"]),
        ("requests.cpu", [GPU_CLASS, SHARE_CLASS, MIG_CLASS, FAST, SLOW, "own"]),
    ],
)
def test_a_quota_keeps_out_the_classes_that_would_pass_it(limited, passing):
    names = [GPU_CLASS, SHARE_CLASS, MIG_CLASS, FAST, SLOW, "own", NIC]
    found = [it for it in names if is_admitted(request(deviceClassName=it), resource_quota({limited: "0"}))]
    assert found == [*passing, NIC]


def stored_as(device_class, limited, user, *, is_1_35=True):
    """Where the extended resource has a class of its own. None if the claim is refused."""
    classes = DeviceClasses(DRIVER, {GPU_CLASS: None, EXTENDED_CLASS: "nvidia.com/gpu"})
    quotas = Quotas(limits_of(resource_quota({limited: "1"})), classes, is_1_35)
    context = ClaimContext(CapacityRules(classes, fleet_of([H100], (), (), has_capacity=True)), quotas)
    manifest = claim("c", [request(deviceClassName=device_class)])
    if user != "tenant":
        manifest["metadata"]["annotations"] = {"resource.kubernetes.io/extended-resource-claim": "true"}
    try:
        stored, _ = claim_review.created(manifest, user, context)
    except InvalidError:
        return None
    if user == "tenant":
        assert claim_review.updated(manifest, stored)["spec"] == stored["spec"], "it can be applied again"
    return only_request(stored)["deviceClassName"]


@pytest.mark.parametrize(
    ("limited", "of_the_scheduler", "written_on_gpu_class", "written_on_extended_class"),
    [
        (GPUS, EXTENDED_CLASS, GPU_CLASS, EXTENDED_CLASS),
        (devices_of(GPU_CLASS), GPU_CLASS, GPU_CLASS, None),
        (devices_of(EXTENDED_CLASS), EXTENDED_CLASS, None, EXTENDED_CLASS),
        (devices_of(MIG_CLASS), EXTENDED_CLASS, GPU_CLASS, EXTENDED_CLASS),
        (devices_of(SHARE_CLASS), EXTENDED_CLASS, GPU_CLASS, EXTENDED_CLASS),
        ("requests.nvidia.com/mig-1g.10gb", EXTENDED_CLASS, GPU_CLASS, EXTENDED_CLASS),
        (devices_of(FAST), None, None, None),
        (UNCOUNTED, None, None, None),
    ],
)
def test_a_whole_gpu_is_stored_on_the_class_that_its_quota_counts(
    limited, of_the_scheduler, written_on_gpu_class, written_on_extended_class
):
    assert stored_as(EXTENDED_CLASS, limited, "system:kube-scheduler") == of_the_scheduler
    assert stored_as(GPU_CLASS, limited, "tenant") == written_on_gpu_class
    assert stored_as(EXTENDED_CLASS, limited, "tenant") == written_on_extended_class


def test_a_share_by_the_gpu_class_does_not_pass_the_quota_on_shares():
    assert not is_admitted(share("1Gi", deviceClassName=GPU_CLASS), resource_quota({devices_of(SHARE_CLASS): "0"}))


def test_each_subrequest_must_be_counted():
    ways = [{"name": "a", "deviceClassName": SHARE_CLASS}, {"name": "b", "deviceClassName": GPU_CLASS}]
    quota = resource_quota({UNCOUNTED: "0", devices_of(SHARE_CLASS): "1"})
    assert [is_admitted({"name": "gpu", "firstAvailable": it}, quota) for it in (ways[:1], ways)] == [True, False]


def test_a_quota_with_scopes_counts_no_claim_and_so_takes_no_others_place():
    new = {devices_of(GPU_CLASS): "1"}
    quotas = [resource_quota(new), resource_quota(new, scopes=["BestEffort"])]
    assert [is_admitted(request(), resource_quota({UNCOUNTED: "0"}), each) for each in quotas] == [True, False]


def test_what_kubernetes_does_not_charge_for_a_claim_takes_no_quotas_place():
    by_name = resource_quota({f"requests.deviceclass.resource.kubernetes.io/{GPU_CLASS}": "1"})
    assert [is_admitted(request(), by_name, is_1_35=it) for it in (False, True)] == [False, True]


def test_a_pod_for_one_pool_is_clear_of_the_quota_on_another():
    quotas = Quotas(limits_of(resource_quota({devices_of(FAST): "0", MEMORY: "10Gi"})), CLASSES)
    stored, _ = mutation.created(pod(annotations=ours(memory="2Gi", pool="slow")), replace(context(), quotas=quotas))
    (spec,) = mutation.templates_of(stored).values()
    assert only_request({"spec": spec})["deviceClassName"] == SLOW


def test_only_a_claim_of_ours_under_a_quota_is_annotated():
    quota = resource_quota({devices_of(GPU_CLASS): "1"})
    own, theirs = claim("c", [request()]), claim("c", [request(deviceClassName=NIC)])
    assert admitted(own, quota)["metadata"]["annotations"] == {QUOTA_CHECKED: "true"}
    assert (admitted(own), admitted(theirs, quota)) == (own, theirs)


def test_a_claims_memory_is_booked_as_usable_memory_too():
    def amounts(build, **cluster):
        manifests = (build("c", [share("2Gi", deviceClassName=it)]) for it in (SHARE_CLASS, GPU_CLASS, NIC))
        return [only_request(admitted(it, **cluster))["capacity"]["requests"].get("usableMemory") for it in manifests]

    assert amounts(claim) == ["2Gi", "2Gi", None]
    assert amounts(claim, has_other_plugins=True) == ["2Gi", None, None]
    assert amounts(template) == [None] * 3


@pytest.mark.parametrize("device_class", [GPU_CLASS, FAST, "own"])
def test_without_the_gate_a_share_gets_a_whole_gpu_only_where_that_is_allowed(device_class):
    asked = share("2Gi", deviceClassName=device_class)
    assert [is_admitted(asked, has_capacity=False, round_up_shares=it) for it in (False, True)] == [False, True]


def test_without_the_gate_a_misspelt_amount_is_still_refused():
    with pytest.raises(InvalidError, match='did you mean "memory"'):
        admitted(claim("c", [share(capacity={"requests": {"memroy": "1Gi"}})]), gpus=[SLOTTED], has_capacity=False)


@given(st.integers(1, 20000), st.integers(0, 25), st.sampled_from([SHARE_CLASS, FAST, MIG_CLASS]))
def test_a_template_that_lost_its_amounts_has_them_again_once_the_gate_is_on(mib, compute, device_class):
    written = template("t", [share(f"{mib}Mi", compute, deviceClassName=device_class)])
    stored = admitted(written, gpus=[SLOTTED], has_capacity=False)
    assert admitted(stored, gpus=[SLOTTED], has_capacity=False) == stored
    assert claim_review.updated(written, stored) == stored
    del only_request(stored)["capacity"]
    made = only_request(admitted(claim("c", []) | {"spec": stored["spec"]["spec"]}))
    assert made["capacity"]["requests"].items() >= only_request(written)["capacity"]["requests"].items()
    assert made["selectors"] == []


def test_applying_a_claim_again_changes_nothing():
    written = claim("c", [share("2Gi")])
    assert claim_review.updated(written, admitted(written)) == admitted(written) != written


@pytest.mark.parametrize("has_capacity", [True, False])
def test_a_claim_is_kept_off_the_pools_of_others_once_however_often_it_comes(has_capacity):
    cluster = {"gpus": [SLOTTED], "has_capacity": has_capacity, "closed": ["it's", "slow"]}
    written = claim("c", [share("2Gi")])
    stored = admitted(written, **cluster)
    (*_, last) = only_request(stored)["selectors"]
    devices = ({"attributes": {"pool": {"string": name}}} for name in ("fast", "it's", "slow"))
    assert [selects(last["cel"]["expression"], each) for each in devices] == [True, False, False]
    assert admitted(stored, **cluster) == claim_review.updated(written, stored) == stored
    assert not is_admitted(request(deviceClassName=SLOW), **cluster)
