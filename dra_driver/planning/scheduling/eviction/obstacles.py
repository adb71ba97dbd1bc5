"""What keeps a pod from being evicted."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from dra_driver.model.common.objects import Object
from dra_driver.model.kube.claim import EXTENDED
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.scheduling.eviction.budgets import budgets_of

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
CRITICAL_PRIORITY = 2_000_000_000

_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"

_OfPod = Literal["OtherNamespace", "NotRecreated", "Annotated", "Critical", "LastingClaim", "Job", "LocalStorage"]
_OfRoom = Literal["TaintedGpu", "Window", "NoTemplate", "CouldReturn", "NoRoom", "NoRoomOnItsNode"]
Reason = _OfPod | Literal["Budget", "OverBudget"] | _OfRoom

_REMEDY = f"annotate it {SAFE_TO_EVICT}=true to allow that"
_OBSTACLES: dict[Reason, str] = {
    "OtherNamespace": "{}: it is in another namespace",
    "NotRecreated": "{}: no ReplicaSet, StatefulSet or Job would make it again",
    "Annotated": "{}: an annotation forbids its eviction",
    "Critical": "{}: it is system-critical",
    "LastingClaim": "{}: its claim would outlive it, and keep its GPU",
    "Job": "{}: its Job would lose its work and count a failure; " + _REMEDY,
    "LocalStorage": "{}: its emptyDir would be lost; " + _REMEDY,
    "Budget": "{}: the PodDisruptionBudget {detail} allows no disruption",
    "OverBudget": "{}: GPUPool {detail} is over its budget, and could hold back its replacement",
    "TaintedGpu": "{} of {detail} has a taint, and so is not freed",
    "Window": "{} of {detail} is in a pool whose maintenance window is closed",
    "NoTemplate": "{}: its claim's template is gone, or asks for another driver's devices",
    "CouldReturn": "{}: it could come back to its node, which lacks CPU or memory",
    "NoRoom": "{}: no other GPU has room for it{untainted}",
    "NoRoomOnItsNode": (
        "{}: no other GPU of its node, to which its volumes or constraints may tie it, has room for it{untainted}"
    ),
}


class Obstacle(NamedTuple):
    reason: Reason
    subject: str
    """A pod or a GPU."""
    detail: str = ""
    """The PodDisruptionBudget, the pool, or that GPU's node."""

    def described(self, *, has_taints: bool = False) -> str:
        untainted = ", leaving out those with taints" * has_taints
        return _OBSTACLES[self.reason].format(self.subject, detail=self.detail, untainted=untainted)


@dataclass(frozen=True)
class EvictionRules:
    recreators: Set[str]
    """The UIDs of the controllers that would replace a pod."""
    budgets: Sequence[Object] = ()
    namespace: str | None = None
    """The only one whose pods may be evicted."""
    holds: Mapping[str, int] = field(default_factory=dict)
    """By pool, the priority below which it holds back new pods."""

    def obstacles(self, pods: Sequence[Pod]) -> Iterator[Obstacle]:
        """Each eviction waits for the last one's replacement to be ready, so a budget need allow only one at a time."""
        for pod in pods:
            if reason := self._why_pinned(pod):
                yield Obstacle(reason, str(pod))
            elif pool := next((name for name, least in self.holds.items() if pod.priority < least), None):
                yield Obstacle("OverBudget", str(pod), pool)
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


def recreates(owner: Object) -> bool:
    """Whether a ReplicaSet, a StatefulSet or a Job would replace a pod. Of the first two, the metadata is enough."""
    is_job = "backoffLimit" in owner.get("spec", ()) or "backoffLimitPerIndex" in owner.get("spec", ())
    return "deletionTimestamp" not in owner["metadata"] and (not is_job or survives_an_eviction(owner))


def survives_an_eviction(job: Object) -> bool:
    """It counts as a failure, unless the first rule of its policy ignores it."""
    spec = job["spec"]
    for rule in spec.get("podFailurePolicy", {}).get("rules", ())[:1]:
        return rule["action"] == "Ignore" and any(
            it["type"] == "DisruptionTarget" for it in rule.get("onPodConditions") or ()
        )
    return "backoffLimitPerIndex" not in spec and bool(job.get("status", {}).get("failed", 0) < spec["backoffLimit"])
