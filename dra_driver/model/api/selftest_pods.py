"""What the chart, `kubectl gpu selftest` and the sandbox's kubelet agree on about the test's pods."""

from dra_driver.model.api.device import Published
from dra_driver.model.common.names import API_GROUP

SELFTEST_LABEL = f"{API_GROUP}/selftest"
SELFTEST_ANNOTATION = SELFTEST_LABEL
"""On the GPUDevice CRD, where no tenant can set it: PodSettings, in JSON."""
CLIENT_COMMAND = (
    "sh",
    "-c",
    'exec /opt/gpu-dra-driver/bin/python -m dra_driver.gpu.cuda_client "$1" >/dev/termination-log',
    "client",
)
"""The report comes back in the pod's status, so reading it takes no right to logs and no route to kubelet."""


class PodSettings(Published):
    image: str
    image_pull_policy: str = "IfNotPresent"
    image_pull_secrets: tuple[dict[str, str], ...] = ()
    priority_class_name: str = ""
    """Of a class that never preempts."""
