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
    for pod in (each for each in pods if each.phase != "Pending" and not each.is_terminating):
        own = budgets_of(pod, budgets)
        # The API server evicts no pod that has two.
        if len(own) > 1:
            return True
        for budget in (each for each in own if not _is_exempt(pod, each)):
            key = pod.namespace, budget["metadata"]["name"]
            spent[key] += 1
            if spent[key] > _allowed(budget):
                return True
    return False


def _is_exempt(pod: Pod, budget: Object) -> bool:
    status = budget.get("status", {})
    is_met = status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
    return not pod.is_ready and (is_met or budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow")


def _allowed(budget: Object) -> int:
    status = budget.get("status", {})
    is_current = status.get("observedGeneration", 0) >= budget["metadata"].get("generation", 0)
    return int(status.get("disruptionsAllowed", 0)) if is_current else 0
