"""PodDisruptionBudgets, counted over a set of pods. A dry run of each eviction spends nothing, and so cannot tell."""

from collections import Counter
from collections.abc import Iterable, Sequence

from dra_driver.model.common.objects import Object, matches_labels
from dra_driver.model.kube.pod import Pod


def budgets_of(pod: Pod, budgets: Iterable[Object]) -> list[Object]:
    own = (each for each in budgets if each["metadata"]["namespace"] == pod.namespace)
    selecting = (each for each in own if each["spec"].get("selector") is not None)
    return [each for each in selecting if matches_labels(each["spec"]["selector"], pod.labels)]


def breaks_a_budget(pods: Iterable[Pod], budgets: Sequence[Object]) -> bool:
    """Whether evicting all of the pods at once would."""
    spent = Counter[tuple[str, str]]()
    return not all(spend(pod, budgets, spent) for pod in pods)


def spend(pod: Pod, budgets: Sequence[Object], spent: Counter[tuple[str, str]]) -> bool:
    """Whether the pod can be evicted besides those in `spent`, which has their number by budget. If so, it is added."""
    own = [] if pod.phase == "Pending" or pod.is_terminating else budgets_of(pod, budgets)
    # The API server evicts no pod that has two.
    if len(own) > 1:
        return False
    for budget in (each for each in own if not _is_exempt(pod, each)):
        key = pod.namespace, budget["metadata"]["name"]
        if spent[key] >= _allowed(budget):
            return False
        spent[key] += 1
    return True


def _is_exempt(pod: Pod, budget: Object) -> bool:
    status = budget.get("status", {})
    is_met = status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
    return not pod.is_ready and (is_met or budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow")


def _allowed(budget: Object) -> int:
    status = budget.get("status", {})
    is_current = status.get("observedGeneration", 0) >= budget["metadata"].get("generation", 0)
    return int(status.get("disruptionsAllowed", 0)) if is_current else 0
