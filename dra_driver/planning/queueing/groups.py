"""Which of a group's pods must be admitted at once."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from dra_driver.model.kube.pod_group import PodGroupReference
from dra_driver.planning.queueing.pending import PendingPod, largest_first
from dra_driver.planning.queueing.state import QueueState

_PATIENCE_SECONDS = 5  # for a PodGroup that is applied together with its pods


class Gang(NamedTuple):
    pods: Sequence[PendingPod] = ()
    """Empty if each may go by itself."""
    lacking: str = ""
    """Why none may go yet."""


def gang_of(state: QueueState, group: PodGroupReference, waiting: Sequence[PendingPod], unready: Set[str]) -> Gang:
    """`unready` are the UIDs of all pods that are not on their way to a node. Raises DriverError.

    Members that have a node, have succeeded or need no GPU count towards the group's size.
    """
    size = state.lookups.group_size(group)
    if size is None:
        if min(state.seconds_since(each.pod.created) for each in waiting) < _PATIENCE_SECONDS:
            return Gang(lacking=f"its PodGroup {group.name} does not exist yet")
        return Gang()
    needed = size - sum(pod.uid not in unready for pod in state.groups[group])
    if needed > len(waiting):
        needed -= state.lookups.succeeded(group)
    if needed > len(waiting):
        return Gang(lacking=f"its PodGroup {group.name} starts only with {size} pods, and has fewer")
    return Gang(largest_first(waiting[:needed]) if needed > 1 else ())
