"""What `why` says of a pod that waits for a component, or for a resource that is not the driver's."""

from datetime import UTC, datetime

import pytest

from dra_driver.model.kube.cluster import Version
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.views.why.diagnosis import diagnose
from dra_driver.views.why.pod_state import PodState
from tests.support.dialects import hami, pod
from tests.support.manifests import DRIVER
from tests.support.translation import Admitted

NOW = datetime(2026, 1, 1, 1, tzinfo=UTC)
OLD, NEW = "2026-01-01T00:00:00Z", "2026-01-01T00:59:59Z"
REFUSED = {"type": "PodScheduled", "status": "False", "message": "0/1 nodes are available: 1 Insufficient cpu."}
WAS_GATED = {"type": "PodScheduled", "status": "False", "reason": "SchedulingGated", "message": "Scheduling is blocked"}


def answer(manifest, created=OLD, condition=None, allocatable=None, **state):
    metadata = manifest["metadata"] | {"uid": "u", "namespace": "n", "creationTimestamp": created}
    stored = manifest | {"metadata": metadata, "status": {"conditions": [condition] if condition else []}}
    node = {"metadata": {"name": "node"}, "status": {"allocatable": allocatable or {}}}
    found = diagnose(PodState(stored, (), Version(1, 36, 3), Snapshot(DRIVER, [node]), now=NOW, **state))
    return f"{found.cause}: {found.summary}"


@pytest.mark.parametrize(
    ("manifest", "options", "wanted"),
    [
        (pod(), {"condition": WAS_GATED}, "NoScheduler: kube-scheduler has not looked at it in 60m"),
        (pod(), {"scheduler_lease": {"spec": {"renewTime": OLD}}}, "NoScheduler: kube-scheduler is not running"),
        (pod(), {"scheduler_lease": {"spec": {"renewTime": NEW}}}, "NoScheduler: kube-scheduler has not looked"),
        (pod(), {"created": NEW}, "NotGPUs"),
        (pod(), {"condition": REFUSED}, "NotGPUs"),
        (pod(schedulerName="volcano"), {}, "NoScheduler: it is for the scheduler volcano"),
        (pod(schedulerName="volcano"), {"created": NEW}, "NotYetTried: it is for the scheduler volcano"),
        (Admitted(pod(hami(gpumem=1))).pod, {}, "ControllerDown"),
        (Admitted(pod(hami(gpumem=1))).pod, {"created": NEW}, "NotYetTried"),
        (pod(hami(gpualloc=1)), {}, "NoSuchResource: it asks for nvidia.com/gpualloc, a GPU resource"),
        (pod({"example.com/accelerator": "1"}), {}, "NoSuchResource: it asks for example.com/accelerator, which no"),
        (pod(hami(gpualloc=1)), {"allocatable": hami(gpualloc=4)}, "Unknown"),
        (pod(hami(gpu=1)), {"allocatable": hami(gpu=4)}, "Unknown"),
        (pod(hami(gpumem=0)), {"condition": REFUSED}, "NotGPUs"),
        (pod({"nvidia.com/gpu.shared": "1"}), {}, "NotTranslated"),
        (
            pod(annotations={"nvidia.com/container.main.gpu-memory.request": "1Gi"}, nodeName="node"),
            {},
            "NotTranslated",
        ),
    ],
)
def test_it_names_what_the_pod_waits_for(manifest, options, wanted):
    assert answer(manifest, **options).startswith(wanted)
