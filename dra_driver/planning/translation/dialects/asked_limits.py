"""The limits that a pod's annotations and its WorkloadProfile name, which can change while it runs."""

import re
from typing import NamedTuple

from dra_driver.model.api import parse
from dra_driver.model.api.gpu_request import Amount
from dra_driver.model.api.share_config import QosName
from dra_driver.planning.translation.dialects import annotations, tensorfusion
from dra_driver.planning.translation.reader import PodReader

ANNOTATIONS = re.compile(
    rf"{re.escape(annotations.PREFIX)}(memory|compute|tflops|qos|profile)"
    r"|tensor-fusion\.ai/((vram|tflops|compute-percent)-(request|limit)|qos|workload-profile)"
)
"""All that `asked_limits` goes by."""


class AskedLimits(NamedTuple):
    """Of each GPU."""

    memory: Amount | None = None
    compute: Amount | None = None
    qos: QosName | None = None

    @property
    def spelt(self) -> dict[str, str]:
        return {name: str(value) for name, value in self._asdict().items() if value}


def asked_limits(pod: PodReader) -> AskedLimits:
    """The driver's own annotations come first. Raises InvalidError."""
    own = annotations.PREFIX
    is_tensorfusion = tensorfusion.is_used_by(pod)
    wanted = tensorfusion.amounts(pod) if is_tensorfusion else annotations.request_of(pod.profile(own + "profile"))
    memory = pod.annotation(own + "memory", parse.memory)
    compute = pod.annotation(own + "compute", parse.percent) or pod.annotation(own + "tflops", parse.tflops)
    return AskedLimits(
        memory or (wanted.memory.limit if wanted.memory else None),
        compute or (wanted.compute.limit if wanted.compute else None),
        pod.annotation(own + "qos", parse.qos) or wanted.qos,
    )
