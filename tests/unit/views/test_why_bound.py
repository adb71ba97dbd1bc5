"""What a pod that has its node is told, by its events and by `why`."""

from types import SimpleNamespace

import pytest

from dra_driver.model.common.errors import DriverError
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.cluster import Version
from dra_driver.node.lifecycle.mode import PluginMode, Standby
from dra_driver.planning.recovery.other_drivers import OtherDriverSigns, PodDevices, reasons_to_yield
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.views.why.diagnosis import diagnose
from dra_driver.views.why.pod_state import PodState
from tests.support.admission import admitted, idle_view, result
from tests.support.manifests import DRIVER


def bound_pod(*claims, **status):
    spec = {
        "nodeName": "n",
        "containers": [{"name": "c"}],
        "resourceClaims": [{"name": each, "resourceClaimName": each} for each in claims],
    }
    return {
        "metadata": {"namespace": "n", "name": "p", "uid": "p"},
        "spec": spec,
        "status": {"phase": "Pending", **status},
    }


@pytest.mark.parametrize("statuses", ["containerStatuses", "initContainerStatuses"])
@pytest.mark.parametrize("api_server", [Version(1, 34, 3), Version(1, 36, 3)], ids=str)
def test_a_claim_that_kubelet_skipped_is_put_down_to_its_bug(statuses, api_server):
    message = "internal error: unable to get claim info for ResourceClaim part"
    waiting = {"state": {"waiting": {"reason": "CreateContainerConfigError", "message": message}}}
    answer = diagnose(PodState(bound_pod("shared", "part", **{statuses: [waiting]}), (), api_server, Snapshot(DRIVER)))
    assert answer.cause == "KubeletBug"
    assert message in answer.details
    assert "shared claim last" in answer.remedy
    assert "1.34.4 or 1.35.1" in answer.remedy
    assert (
        diagnose(PodState(bound_pod("part", **{statuses: [waiting]}), (), api_server, Snapshot(DRIVER))).cause
        != "KubeletBug"
    )


def test_a_kubelet_that_has_the_fix_is_not_blamed():
    waiting = {"state": {"waiting": {"reason": "Error", "message": "unable to get claim info for ResourceClaim b"}}}
    pod = bound_pod("a", "b", containerStatuses=[waiting])
    for kubelet, cause in {Version(1, 35, 0): "KubeletBug", Version(1, 35, 1): "NotWaiting"}.items():
        assert diagnose(PodState(pod, (), Version(1, 36, 3), Snapshot(DRIVER), kubelet=kubelet)).cause == cause


@pytest.mark.parametrize(
    ("patch", "reasons", "cause"), [(1, [], "KubeletBug"), (2, [], "NotWaiting"), (1, ["Pulling"], "NotWaiting")]
)
def test_a_pod_that_an_early_kubelet_never_prepares_is_put_down_to_its_deadlock(patch, reasons, cause):
    snapshot = Snapshot(DRIVER, claims=[ResourceClaim("a", "n", "a", results=(result(),))])
    events = [{"reason": it, "message": it, "metadata": {"resourceVersion": "1"}} for it in reasons]
    answer = diagnose(PodState(bound_pod("a"), events, Version(1, 36, 3), snapshot, kubelet=Version(1, 34, patch)))
    assert (answer.cause, "kubelet to 1.34.2" in answer.remedy) == (cause, cause == "KubeletBug")


def test_a_claim_of_another_namespace_goes_unnamed_and_a_double_booking_is_still_seen():
    view = admitted(idle_view("l4"), "1234", [result()], namespace="secret")
    with pytest.raises(DriverError, match="is in use by the claim with UID 1234;") as refusal:
        admitted(view, "mine", [result()])
    assert "secret" not in str(refusal.value)

    events = [
        {"reason": "FailedPrepareDynamicResources", "message": str(refusal.value), "metadata": {"resourceVersion": "1"}}
    ]
    for uid, cause in {"1234": "SchedulerBug", "5678": "PrepareFailed"}.items():
        snapshot = Snapshot(DRIVER, claims=[ResourceClaim(uid, "secret", "theirs", results=(result(),))])
        assert diagnose(PodState(bound_pod(), events, Version(1, 34, 3), snapshot)).cause == cause


def test_a_plugin_on_standby_names_the_pods_that_it_waits_for_to_no_tenant(tmp_path):
    held = PodDevices("secret/job", frozenset(["nvidia.com/gpu"]), frozenset([f"k8s.{DRIVER}/claim=1234-gpu-0"]))
    standby = Standby(reasons_to_yield(OtherDriverSigns(pods=(held,), nvidia_claims=frozenset(["1234"]))))
    assert "".join(standby.reasons).count("secret/job") == 2
    mode = PluginMode(SimpleNamespace(state_directory=tmp_path), None, None, None)
    mode.current = standby
    with pytest.raises(DriverError, match=r"a device plugin gave them \(the plugin's log names them\)") as refusal:
        mode.preparer_for("5678")
    assert "secret" not in str(refusal.value) + str(standby)


def test_an_event_may_lack_its_message():
    events = [{"reason": "FailedPrepareDynamicResources", "metadata": {"resourceVersion": "1"}}]
    assert diagnose(PodState(bound_pod(), events, Version(1, 36, 3), Snapshot(DRIVER))).cause == "NotWaiting"
