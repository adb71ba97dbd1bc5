"""Which pods `kubectl gpu drain` evicts, by the rules of `kubectl drain`."""

from collections.abc import Sequence
from dataclasses import dataclass

from dra_driver.model.common.errors import some
from dra_driver.model.kube.pod import Pod

_MOST_NAMED = 8


def _is_a_daemon(pod: Pod) -> bool:
    return bool(pod.controller and pod.controller.kind == "DaemonSet")


@dataclass(frozen=True)
class DrainRules:
    force: bool = False
    ignore_daemonsets: bool = False
    delete_emptydir_data: bool = False

    def ignores(self, pod: Pod) -> bool:
        return self.ignore_daemonsets and _is_a_daemon(pod)

    def refusals(self, pods: Sequence[Pod]) -> list[str]:
        """While there is one, no pod is evicted."""
        running = [each for each in pods if not (each.is_terminating or self.ignores(each))]
        kinds = {
            "pods of a DaemonSet (use --ignore-daemonsets to leave them)": [*filter(_is_a_daemon, running)],
            "pods with an emptyDir (use --delete-emptydir-data to lose its data)": [
                each for each in running if each.has_empty_dir and not self.delete_emptydir_data
            ],
            "pods that no controller would make again (use --force to lose them)": [
                each for each in running if not (each.controller or self.force)
            ],
        }
        return [f"cannot evict {kind}: {some(map(str, own), _MOST_NAMED)}" for kind, own in kinds.items() if own]
