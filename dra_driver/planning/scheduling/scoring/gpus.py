"""The GPUs that a pod should get on its node: the best connected, and then by the pod's own placement."""

from collections import defaultdict
from collections.abc import Iterator, Set

from dra_driver.model.api.pool import Packing
from dra_driver.planning.scheduling.node_info import NodeInfo
from dra_driver.planning.scheduling.scoring.thousandths import available_gpus

_NVLINK = "nvlinkGroup"
_PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
_NUMA_NODE = "resource.kubernetes.io/numaNode"
_LINKS = ((_NVLINK, _PCIE_ROOT), (_NVLINK, _NUMA_NODE), (_NVLINK,), (_PCIE_ROOT,), (_NUMA_NODE,), ())
"""The attributes that GPUs can have in common, the best first."""


def distance(node: NodeInfo, gpus: Set[str]) -> int:
    """The less, the better they are connected. It is 0 for one GPU."""
    common = (place for place, names in enumerate(_LINKS) if any(gpus <= each for each in _groups(node, names)))
    return next(common, len(_LINKS)) if len(gpus) > 1 else 0


def sets_to_try(node: NodeInfo, gpus: Set[str], placement: Packing | None, *, is_one: bool) -> Iterator[Set[str]]:
    """Subsets of `gpus`, the best first. `is_one` says that the pod needs one device, so that links do not matter.

    Of groups that are connected alike, the fullest comes first unless the pod spreads, so that the others stay whole.
    """
    sign = -1 if placement == "LowLoadFirst" else 1
    free = {gpu.name: gpu.free for each in available_gpus(node).values() for gpu in each if gpu.name in gpus}
    order = [name for name in _attributes(node) if free.get(name)]
    tried = set()
    for names in _LINKS[-1:] if is_one else _LINKS:
        groups = ([name for name in order if name in each] for each in _groups(node, names))
        for group in sorted(filter(None, groups), key=lambda each: sign * sum(map(free.__getitem__, each))):
            ranked = sorted(group, key=lambda name: sign * free[name])
            for size in range(1 if placement else len(ranked), len(ranked) + 1):
                candidate = frozenset(ranked[:size])
                if candidate not in tried:
                    tried.add(candidate)
                    yield candidate


def _groups(node: NodeInfo, names: tuple[str, ...]) -> list[set[str]]:
    groups = defaultdict(set)
    for gpu, attributes in _attributes(node).items():
        if all(name in attributes for name in names):
            groups[tuple(attributes[name] for name in names)].add(gpu)
    return list(groups.values())


def _attributes(node: NodeInfo) -> dict[str, dict[str, object]]:
    """By GPU, in the order of the slices."""
    found = defaultdict[str, dict[str, object]](dict)
    for device in node.pool.devices.values():
        own = device.attributes
        found[device.gpu].update((name, own[name]) for name in (_NVLINK, _PCIE_ROOT, _NUMA_NODE) if name in own)
    return found
