"""Settings that stand where nothing reads them."""

import re
from collections.abc import Iterator, Mapping

from dra_driver.model.api.gpu_resources import is_read
from dra_driver.model.common.decoding import field_path
from dra_driver.model.common.errors import Problem
from dra_driver.planning.translation.reader import PodReader

_TENSORFUSION = r"tensor-fusion\.ai/((vram|tflops|compute-percent)-(request|limit)|workload-profile|gpu-(count|model))"
_RESTRICTIONS = r"nvidia\.com/((no)?use-gpu(type|uuid)|numa-bind|vgpu-mode)"
_ANNOTATIONS = re.compile(
    rf"{_TENSORFUSION}|{_RESTRICTIONS}|gpu-fraction|gpu-memory|nvidia\.com/container\..*\.gpu-(memory|compute)\..*"
    r"|gpu\.dra-driver\.dev/(memory|compute|tflops|count|mig|profile|containers|model|pool|strategy|qos)"
)
_ENABLED = "tensor-fusion.ai/enabled"


def is_gpu_annotation(key: str) -> bool:
    """Whether a dialect reads it on a pod."""
    return bool(_ANNOTATIONS.fullmatch(key))


def misplaced_settings(pod: PodReader) -> Iterator[Problem]:
    """Once the dialects have read it. A copy of a setting that is also in its right place is no mistake."""
    resources = {name for each in pod.containers for name in each.resources}
    parts: dict[str, Mapping[str, object]] = {"annotations": pod.annotations, "labels": pod.labels}
    for part, entries in parts.items():
        for key, value in entries.items():
            if is_read(key) and key not in resources and str(value)[:1].isdigit():
                yield _ignored(part, key, "it is a resource; put it under a container's resources.limits")
    for key in pod.labels:
        # Teams use gpu-memory as a label of their own.
        if is_gpu_annotation(key) and key not in pod.annotations and key != "gpu-memory":
            yield _ignored("labels", key, "it is an annotation; put it under metadata.annotations")
    for key in (key for key in pod.annotations if key not in pod.taken_annotations):
        if _ENABLED not in pod.labels and (key == _ENABLED or re.fullmatch(_TENSORFUSION, key)):
            yield _ignored("annotations", key, f'TensorFusion\'s settings need the label {_ENABLED}: "true"')
        elif pod.claim_names and re.fullmatch(_RESTRICTIONS, key) and not any(map(is_read, resources)):
            yield _ignored("annotations", key, "it does not apply to a pod's own claims; give the claim a selector")


def _ignored(part: str, key: str, why: str) -> Problem:
    return Problem(field_path(["metadata", part, key]), f"has no effect, since {why}", warning=True)
