"""What keeps a pod from being evicted."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dra_driver.model.common.objects import Object
from dra_driver.model.kube.claim import EXTENDED
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.scheduling.eviction.budgets import budgets_of

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
CRITICAL_PRIORITY = 2_000_000_000

_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"

_OfPod = Literal["OtherNamespace", "NotRecreated", "Annotated", "Critical", "LastingClaim", "Job", "LocalStorage"]
Reason = _OfPod | Literal["Budget", "TaintedGpu", "NoTemplate", "CouldReturn", "NoRoom", "NoRoomOnItsNode"]


class Obstacle(NamedTuple):
    reason: Reason
    subject: str
    """A pod, or the tainted GPU."""
    detail: str = ""
    """The budget, or that GPU's node."""


@dataclass(frozen=True)
class EvictionRules:
    recreators: Set[str]
    """The UIDs of the controllers that would replace a pod."""
    budgets: Sequence[Object] = ()
    namespace: str | None = None
    """The only one whose pods may be evicted."""

    def obstacles(self, pods: Sequence[Pod]) -> Iterator[Obstacle]:
        """Each eviction waits for the last one's replacement to be ready, so a budget need allow only one at a time."""
        for pod in pods:
            if reason := self._why_pinned(pod):
                yield Obstacle(reason, str(pod))
        for pod in pods:
            for budget in budgets_of(pod, self.budgets):
                if not budget.get("status", {}).get("disruptionsAllowed"):
                    yield Obstacle("Budget", str(pod), budget["metadata"]["name"])

    def _why_pinned(self, pod: Pod) -> _OfPod | None:
        if self.namespace not in (None, pod.namespace):
            return "OtherNamespace"
        if not pod.controller or pod.controller.uid not in self.recreators:
            return "NotRecreated"
        if pod.annotations.get(SAFE_TO_EVICT) == "false" or pod.annotations.get(_DO_NOT_DISRUPT, "false") != "false":
            return "Annotated"
        if pod.priority >= CRITICAL_PRIORITY:
            return "Critical"
        if any(not each.template and each.name != EXTENDED for each in pod.claims):
            return "LastingClaim"
        if pod.annotations.get(SAFE_TO_EVICT) == "true":
            return None
        if pod.controller.kind == "Job":
            return "Job"
        return "LocalStorage" if pod.has_local_storage else None


def survives_an_eviction(job: Object) -> bool:
    """It counts as a failure, unless the first rule of its policy ignores it."""
    spec = job["spec"]
    for rule in spec.get("podFailurePolicy", {}).get("rules", ())[:1]:
        return rule["action"] == "Ignore" and any(
            it["type"] == "DisruptionTarget" for it in rule.get("onPodConditions") or ()
        )
    return "backoffLimitPerIndex" not in spec and bool(job.get("status", {}).get("failed", 0) < spec["backoffLimit"])
