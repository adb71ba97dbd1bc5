"""Which versions each known bug is named for."""

import re

import pytest

from dra_driver.model.api.device import DeviceStatus, Tenancy
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.cluster import OPTIONAL_GATES, parse_version
from dra_driver.model.kube.request import requests_of
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.planning.scheduling.taints import taint_rules
from dra_driver.views import known_bugs
from dra_driver.views.doctor.checks import examine
from dra_driver.views.doctor.findings import ClusterState
from tests.support import REPOSITORY, gpus
from tests.support.manifests import DRIVER, claim, request
from tests.support.snapshots import parsed
from tests.support.taints import rule

BUGS = [each for each in vars(known_bugs).values() if isinstance(each, known_bugs.KnownBug)]


def examined(version, kubelet, *, is_busy):
    """A busy cluster does all that can meet a bug."""
    holder = {"namespace": "n", "claim": "c", "claim_uid": "u", "device": "gpu-0", "mode": "Whole"}
    tenant = Tenancy(**holder, pods=("a", "b") if is_busy else ("a",), memory_mib=1, compute_percent=100)
    place = {"node_name": "node", "driver": DRIVER, "name": "gpu-0", "uuid": "GPU-0", "index": 0, "model": "H100"}
    gpu = DeviceStatus(**place, offers=("MIG",) if is_busy else ("Whole",), tenants=(tenant,))
    status = {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"kubeletVersion": kubelet}}
    node = {"metadata": {"name": "node"}, "spec": {}, "status": status}
    asked = request(count=2, adminAccess=True, deviceClassName=DRIVER if is_busy else "another.example.com")
    spec = claim("c", [asked], constraints=[{"distinctAttribute": "a/b"}])["spec"]
    rules = taint_rules([rule(effect="NoExecute")] * is_busy, (), DRIVER)
    state = ClusterState(
        version,
        set(OPTIONAL_GATES),
        [gpu],
        Snapshot(DRIVER, [node], parsed(gpus.slices("l4")), claims=[ResourceClaim("c", "n", "c", requests_of(spec))]),
        serves_rules=is_busy,
        rules=rules,
    )
    return examine(state)


def numbers(findings, topic):
    return {int(it) for each in findings if each.topic == topic for it in re.findall(r"#([0-9]+)", each.message)}


@pytest.mark.parametrize(
    ("version", "when_quiet", "when_busy"),
    [
        ("1.34.3", {136269}, {140436, 140729, 135022, 140600, 134479}),
        ("1.34.4", set(), {140436, 140729, 135022, 140600, 134479}),
        ("1.35.0", {136269}, {140436, 140729, 140600}),
        ("1.35.6", set(), {140436, 140729, 140600}),
        ("1.36.2", set(), {140436, 140729, 140600, 139651}),
        ("1.36.3", set(), {140729, 140600}),
        ("1.37.0", set(), {140729}),
    ],
)
def test_the_doctor_names_the_schedulers_bugs_that_the_cluster_can_meet(version, when_quiet, when_busy):
    assert numbers(examined(version, "v1.34.0", is_busy=False), "Kubernetes") == when_quiet
    assert numbers(examined(version, "v1.34.0", is_busy=True), "Kubernetes") == when_quiet | when_busy


@pytest.mark.parametrize(
    ("kubelet", "levels", "bugs"),
    [
        ("v1.33.9", ["fail"], set()),
        ("v1.34.1-eks-113cf36", ["fail", "warn"], {133926, 135901}),
        ("v1.34.3+k3s1", ["warn"], {135901}),
        ("v1.34.4-gke.100", ["ok"], set()),
        ("v1.35.0", ["warn"], {135901}),
        ("v1.36.0", ["ok"], set()),
        ("", [], set()),
    ],
)
def test_the_doctor_judges_a_nodes_own_kubelet(kubelet, levels, bugs):
    found = examined("v1.36.3", kubelet, is_busy=False)
    assert [(each.level, each.nodes) for each in found if each.topic == "kubelet"] == [(it, ("node",)) for it in levels]
    assert numbers(found, "kubelet") == bugs


def test_a_claim_of_several_pods_is_at_risk_before_kubelet_1_37():
    assert [numbers(examined("1.37.0", it, is_busy=True), "kubelet") for it in ("1.36.3", "1.37.0")] == [
        {140212},
        set(),
    ]


def test_a_remedy_names_no_downgrade():
    assert "to 1.34.4 or 1.35.1," in known_bugs.SKIPPED_CLAIM.remedy(parse_version("1.34.3"))
    assert "to 1.35.1," in known_bugs.SKIPPED_CLAIM.remedy(parse_version("1.35.0"))
    assert "no release is known" in known_bugs.ADMIN_ACCESS_COUNTERS.remedy(parse_version("1.37.0"))


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: str(bug.number))
def test_the_manual_lists_each_bug_with_its_fixes(bug):
    (row,) = (
        it for it in (REPOSITORY / "docs/reference/kubectl-gpu.md").read_text().splitlines() if str(bug.number) in it
    )
    assert row.split(" | ")[-2] == (", ".join(map(str, bug.fixed_in)) or "None known")
