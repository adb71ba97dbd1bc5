"""Which pods may be moved, and how far."""

from collections.abc import Iterable, Sequence, Set

from dra_driver.model.api.pool import LabelSelector
from dra_driver.model.common.decoding import decode
from dra_driver.model.common.names import EXTENDED_RESOURCE, MEMORY_QUOTA
from dra_driver.model.common.objects import Object
from dra_driver.model.common.owners import controller_of

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"

_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_CRITICAL = 2_000_000_000
_COUNTED = ("cpu", "memory", EXTENDED_RESOURCE, MEMORY_QUOTA)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def survives_an_eviction(job: Object) -> bool:
    """It counts as a failure, unless the first rule of its policy ignores it."""
    spec = job["spec"]
    for rule in spec.get("podFailurePolicy", {}).get("rules", ())[:1]:
        return rule["action"] == "Ignore" and any(
            it["type"] == "DisruptionTarget" for it in rule.get("onPodConditions") or ()
        )
    return "backoffLimitPerIndex" not in spec and bool(job.get("status", {}).get("failed", 0) < spec["backoffLimit"])


def why_pinned(pod: Object, recreators: Set[str]) -> str | None:
    """`recreators` are the UIDs of the controllers that would replace a pod."""
    spec = pod["spec"]
    owner = controller_of(pod)
    annotations = pod["metadata"].get("annotations", {})
    if owner.get("uid") not in recreators:
        return "no ReplicaSet, StatefulSet or Job would make it again"
    if annotations.get(SAFE_TO_EVICT) == "false" or annotations.get(_DO_NOT_DISRUPT, "false") != "false":
        return "an annotation forbids its eviction"
    if spec.get("priority", 0) >= _CRITICAL:
        return "it is system-critical"
    if any("resourceClaimName" in entry for entry in spec.get("resourceClaims", ())):
        return "its claim would outlive it, and keep its GPU"
    if annotations.get(SAFE_TO_EVICT) == "true":
        return None
    remedy = f"annotate it {SAFE_TO_EVICT}=true to allow that"
    if owner["kind"] == "Job":
        return f"its Job would lose its work and count a failure; {remedy}"
    if any("emptyDir" in it and it["emptyDir"].get("medium") != "Memory" for it in spec.get("volumes", ())):
        return f"its emptyDir would be lost; {remedy}"
    return None


def has_unchecked_needs(pod: Object) -> bool:
    """Whether more than its GPUs, CPU, memory, selectors and tolerations decide which node can take it."""
    spec = pod["spec"]
    affinity = pod["spec"].get("affinity", {})
    containers = [*spec["containers"], *spec.get("initContainers", ())]
    asked = {name for each in containers for name in each.get("resources", {}).get("requests", ())}
    return bool(
        asked - set(_COUNTED)
        or any(affinity.get(kind, {}).get(_REQUIRED) for kind in ("podAffinity", "podAntiAffinity"))
        or any(it["whenUnsatisfiable"] == "DoNotSchedule" for it in spec.get("topologySpreadConstraints", ()))
        or any(volume.keys() & {"persistentVolumeClaim", "hostPath"} for volume in spec.get("volumes", ()))
        or any("hostPort" in port for each in containers for port in each.get("ports", ()))
    )


def shunned_by(pod: Object) -> list[Object]:
    """The selectors of the pods that may not run near it, in whichever namespace."""
    terms = pod["spec"].get("affinity", {}).get("podAntiAffinity", {}).get(_REQUIRED, ())
    return [term["labelSelector"] for term in terms if "labelSelector" in term]


def why_over_budget(pods: Sequence[Object], budgets: Iterable[Object]) -> str | None:
    """Each move waits for the last one's replacement to be ready, so a budget need allow only one at a time."""
    for budget in budgets:
        metadata = budget["metadata"]
        selector = budget["spec"].get("selector")
        here = [pod for pod in pods if pod["metadata"]["namespace"] == metadata["namespace"]]
        if here and selector is not None and not budget.get("status", {}).get("disruptionsAllowed"):
            for pod in here:
                if decode(LabelSelector, selector).matches(pod["metadata"].get("labels", {})):
                    return f"{name_of(pod)}: the PodDisruptionBudget {metadata['name']} allows no disruption"
    return None


def name_of(pod: Object) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
