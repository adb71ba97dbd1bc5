"""A pool's conditions, from what the nodes report."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from dra_driver.model.api.maintenance.settings import UpdateStrategy
from dra_driver.model.api.pool import GpuPool, NodeReport
from dra_driver.model.api.pricing import OVER_BUDGET, Budget
from dra_driver.model.common.decoding import decode
from dra_driver.model.common.errors import InvalidError, some
from dra_driver.planning.billing.budgets import why_over_budget

_LONGEST_MESSAGE = 4096
_WAITING = {
    "WhenIdle": "the earlier offers stay until the GPU is idle",
    "Cordon": "the GPU is cordoned in its turn, and changes once its pods have ended",
    "Drain": "the GPU is drained in its turn, and then changes",
}


class _Condition(NamedTuple):
    holds: bool
    reason: str
    message: str = ""


def pool_conditions(
    pool: dict[str, Any], reports: Mapping[str, NodeReport], now: str, spent: Mapping[str, float] | None = None
) -> list[dict[str, Any]]:
    """`reports` are by node, and `spent` by period. A condition keeps its time for as long as it keeps its status."""
    present = pool.get("status", {}).get("conditions", ())
    try:
        decoded = decode(GpuPool, pool)
        conditions = _conditions(decoded, reports)
        if decoded.spec.budget:
            conditions[OVER_BUDGET] = _over_budget(decoded.spec.budget, spent or {}, present, now)
    except InvalidError as error:
        conditions = {"Ready": _Condition(False, "Invalid", f"the nodes ignore this pool: {error}")}
    times = {(each["type"], each["status"]): each["lastTransitionTime"] for each in present}
    return [
        {
            "type": kind,
            "status": str(condition.holds),
            "reason": condition.reason,
            "message": condition.message[:_LONGEST_MESSAGE],
            "observedGeneration": pool["metadata"]["generation"],
            "lastTransitionTime": times.get((kind, str(condition.holds)), now),
        }
        for kind, condition in conditions.items()
    ]


def _over_budget(budget: Budget, spent: Mapping[str, float], present: Iterable[dict[str, Any]], now: str) -> _Condition:
    said = next((each.get("message", "") for each in present if each["type"] == OVER_BUDGET), "")
    why = why_over_budget(budget, spent, datetime.fromisoformat(now).timestamp(), said)
    return _Condition(True, "BudgetSpent", why) if why else _Condition(False, "WithinBudget")


def _conditions(pool: GpuPool, reports: Mapping[str, NodeReport]) -> dict[str, _Condition]:
    name = pool.metadata.name
    why_waiting = _WAITING[(pool.spec.update_strategy or UpdateStrategy()).type]
    governed = []
    lost = []
    won = []
    limited = []
    waiting = []
    for node, report in sorted(reports.items()):
        is_current = report.generations.get(name) == pool.metadata.generation
        for place, gpu in ((f"{node}/{key}", gpu) for key, gpu in report.gpus.items() if name in gpu.pools):
            if gpu.pools[0] != name:
                lost.append((place, f"also selected by GPUPool {gpu.pools[0]}, which is older and so holds"))
                continue
            governed.append(place)
            won += [(place, f"also selected by GPUPool {other}, but this pool holds") for other in gpu.pools[1:]]
            limited += [(place, limitation) for limitation in gpu.limitations if is_current]
            if gpu.waits or not is_current:
                waiting.append((place, why_waiting if is_current else "not yet seen by the node"))
    faults = {"Conflict": lost, "Limited": limited, "Updating": waiting}
    ready = _Condition(True, "Offered", f"offers {some(governed)}")
    if not governed:
        ready = _Condition(False, "NoGPUs", "selects no GPU on any node whose plugin runs; check nodeSelector and gpus")
    return {
        "Ready": next((_Condition(False, kind, _told(found)) for kind, found in faults.items() if found), ready),
        "Conflict": _whether(lost + won, "SelectedTwice", "SelectedOnce"),
        "Limited": _whether(limited, "ModesWithheld", "AllModesOffered"),
        "Updating": _whether(waiting, "WaitingForGPUs", "UpToDate"),
    }


def _whether(findings: Sequence[tuple[str, str]], if_any: str, if_none: str) -> _Condition:
    return _Condition(bool(findings), if_any if findings else if_none, _told(findings))


def _told(findings: Iterable[tuple[str, str]]) -> str:
    places: dict[str, list[str]] = {}
    for place, finding in findings:
        places.setdefault(finding, []).append(place)
    return ". ".join(f"{some(where)}: {finding}" for finding, where in places.items())
