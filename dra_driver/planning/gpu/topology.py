"""Which GPUs NVLink joins."""

from collections.abc import Iterable, Set

from dra_driver.model.hardware.gpu import Gpu


def nvlink_groups(gpus: Iterable[Gpu], links: Set[frozenset[str]]) -> dict[str, int]:
    """By UUID, the lowest index in its group. Within a group each is linked directly to every other."""
    groups: list[list[Gpu]] = []
    for gpu in sorted(gpus, key=lambda gpu: gpu.index):
        fitting = (it for it in groups if all(frozenset((gpu.uuid, other.uuid)) in links for other in it))
        if group := next(fitting, None):
            group.append(gpu)
        else:
            groups.append([gpu])
    return {gpu.uuid: group[0].index for group in groups for gpu in group}
