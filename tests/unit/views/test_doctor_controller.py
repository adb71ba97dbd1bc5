"""When `doctor` blames the controller for a pod's scheduling gates."""

from datetime import UTC, datetime

import pytest

from dra_driver.model.api.teams.admission import ADMISSION_ANNOTATION, ADMISSION_GATE, OVER_QUOTA, RESERVED, Admission
from dra_driver.model.kube.pod import Pod, PodResourceClaim
from dra_driver.planning.scheduling.scoring.gate import GATE
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.views.doctor.controller import of_controller
from dra_driver.views.doctor.findings import ClusterState
from tests.support.manifests import DRIVER

NOW = datetime(2026, 1, 1, 1, tzinfo=UTC)
OVER = {ADMISSION_ANNOTATION: Admission(uid="u", state=OVER_QUOTA).text}
UNSEEN = "it has neither admitted 1 pod nor said why not: n/p"


def reserved(seconds_left):
    return {ADMISSION_ANNOTATION: Admission(uid="u", state=RESERVED, until=NOW.timestamp() + seconds_left).text}


@pytest.mark.parametrize(
    ("fields", "failures"),
    [
        ({"gates": (GATE,)}, [f"it has not taken its gate {GATE} off 1 pod: n/p"]),
        ({"gates": (GATE, ADMISSION_GATE), "annotations": OVER}, []),
        ({"gates": (GATE, ADMISSION_GATE)}, [UNSEEN]),
        ({"gates": (ADMISSION_GATE,)}, [UNSEEN]),
        ({"gates": (ADMISSION_GATE,), "annotations": reserved(10)}, []),
        ({"gates": (ADMISSION_GATE,), "annotations": reserved(-600)}, [UNSEEN]),
        ({"gates": (ADMISSION_GATE,), "created": "2026-01-01T00:59:59Z"}, []),
        ({"gates": (ADMISSION_GATE,), "is_terminating": True}, []),
        ({"gates": (ADMISSION_GATE, "kueue.x-k8s.io/admission")}, []),
        ({"gates": (ADMISSION_GATE,), "claims": (PodResourceClaim("gpu", None, "missing"),)}, []),
    ],
)
def test_it_fails_only_for_a_pod_that_the_controller_should_have_acted_on(fields, failures):
    pod = Pod("u", "n", "p", created="2026-01-01T00:00:00Z", gpus=1)._replace(**fields)
    state = ClusterState("1.36.3", None, [], Snapshot(DRIVER), waiting_pods=[pod], now=NOW)
    assert [each.message for each in of_controller(state) if each.level == "fail"] == failures
