"""A pod's own choice of packing or spreading, by the driver's annotations or by HAMi's."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dra_driver.model.api.pool import Packing
from dra_driver.model.common.decoding import field_path
from dra_driver.model.common.errors import Problem, quote, suggest
from dra_driver.model.common.names import API_GROUP

NODE_ANNOTATION = f"placement.{API_GROUP}/node"
GPU_ANNOTATION = f"placement.{API_GROUP}/gpu"
HAMI_NODE_ANNOTATION = "hami.io/node-scheduler-policy"
HAMI_GPU_ANNOTATION = "hami.io/gpu-scheduler-policy"

_OURS: dict[str, Packing | None] = {"CompactFirst": "CompactFirst", "LowLoadFirst": "LowLoadFirst"}
_HAMI: dict[str, Packing | None] = {"binpack": "CompactFirst", "spread": "LowLoadFirst"}
_VALUES = {
    NODE_ANNOTATION: _OURS,
    GPU_ANNOTATION: _OURS,
    HAMI_NODE_ANNOTATION: _HAMI,
    # Any steered pod gets the best connected GPUs, and translation turns mutex into whole ones.
    HAMI_GPU_ANNOTATION: _HAMI | dict.fromkeys(("topology-aware", "numa", "mutex")),
}
PLACEMENT_ANNOTATIONS = tuple(_VALUES)
_LONGEST_VALUE = 128  # characters, so that one pod cannot slow down each pass over the queue


class PodPlacement(NamedTuple):
    """None leaves it to the pool."""

    node: Packing | None = None
    gpu: Packing | None = None


def placement_of(annotations: Mapping[str, object]) -> PodPlacement | None:
    """None unless one of the annotations has a known value. The driver's own go before HAMi's."""
    chosen = {key: _known(key, annotations[key]) for key in _VALUES if key in annotations}

    def first(*keys: str) -> Packing | None:
        return next(filter(None, (each for key in keys for each in chosen.get(key, ()))), None)

    node = first(NODE_ANNOTATION, HAMI_NODE_ANNOTATION)
    return PodPlacement(node, first(GPU_ANNOTATION, HAMI_GPU_ANNOTATION)) if any(chosen.values()) else None


def placement_warnings(annotations: Mapping[str, object], *, is_steered: bool) -> Iterator[Problem]:
    """`is_steered` is about the pod's namespace."""
    for key, value in annotations.items():
        if key in _VALUES and not _known(key, value):
            why = f"unknown value {quote(value)}; {suggest(value, _VALUES[key])}"
        elif key in _VALUES and not is_steered and str(value).strip() != "mutex":
            why = f"the namespace lacks the label {API_GROUP}/steer=true"
        elif key not in _VALUES and key.startswith(f"placement.{API_GROUP}/"):
            why = f"unknown annotation; {suggest(key, (NODE_ANNOTATION, GPU_ANNOTATION))}"
        else:
            continue
        yield Problem(field_path(["metadata", "annotations", key]), f"is ignored: {why}", warning=True)


def _known(key: str, value: object) -> list[Packing | None]:
    """HAMi takes several words, with commas between them."""
    meanings = {word.lower(): meaning for word, meaning in _VALUES[key].items()}
    words = (each.strip().lower() for each in str(value)[:_LONGEST_VALUE].split(","))
    return [meanings[each] for each in words if each in meanings]
