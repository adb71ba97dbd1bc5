"""What `why` says of a pod that has its node."""

import pytest

from dra_driver.model.cluster import Version
from dra_driver.views.why.case import Case
from dra_driver.views.why.diagnosis import diagnose
from tests.support.manifests import DRIVER


def bound_pod(*claims, **status):
    spec = {
        "nodeName": "n",
        "containers": [{"name": "c"}],
        "resourceClaims": [{"name": each, "resourceClaimName": each} for each in claims],
    }
    return {"metadata": {"name": "p"}, "spec": spec, "status": {"phase": "Pending", **status}}


@pytest.mark.parametrize("statuses", ["containerStatuses", "initContainerStatuses"])
@pytest.mark.parametrize("api_server", [Version(1, 34, 3), Version(1, 36, 3)], ids=str)
def test_a_claim_that_kubelet_skipped_is_put_down_to_its_bug(statuses, api_server):
    message = "internal error: unable to get claim info for ResourceClaim part"
    waiting = {"state": {"waiting": {"reason": "CreateContainerConfigError", "message": message}}}
    answer = diagnose(Case(bound_pod("shared", "part", **{statuses: [waiting]}), (), (), api_server, DRIVER))
    assert answer.cause == "KubeletBug"
    assert message in answer.details
    assert "shared claim last" in answer.remedy
    assert "1.34.4 or 1.35.1" in answer.remedy
    assert diagnose(Case(bound_pod("part", **{statuses: [waiting]}), (), (), api_server, DRIVER)).cause != "KubeletBug"
