"""Why a pod that has its node does not run."""

import re

from dra_driver.model.claim import results_of
from dra_driver.planning.layout import can_double_book
from dra_driver.views import text
from dra_driver.views.requests import by_name
from dra_driver.views.why.answer import Answer
from dra_driver.views.why.case import Case

_PREPARE_FAILED = "FailedPrepareDynamicResources"
_CLAIM_SKIPPED = "unable to get claim info for ResourceClaim"


def diagnose_bound(case: Case) -> Answer:
    status, node = case.pod.get("status", {}), case.pod["spec"]["nodeName"]
    devices = [result["device"] for each in case.own_claims if each.claim for result in results_of(each.claim)]
    held = (f"it has {text.some(devices, 8)}",) if devices else ()
    if status.get("phase") not in (None, "Pending"):
        return Answer("NotWaiting", f"it does not wait: it is {status['phase']} on {node}", held)
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    states = [each.get("state", {}) for each in containers]
    reasons = {state.get("waiting", {}).get("reason", "running") for state in states}
    past_prepare = sorted(reasons - {"ContainerCreating", "PodInitializing"})
    # kubelet makes a pod's sandbox only once its claims are prepared, and the Event of a failure stays.
    has_sandbox = any(
        (it["type"], it["status"]) == ("PodReadyToStartContainers", "True") for it in status.get("conditions", ())
    )
    said = case.last_event(_PREPARE_FAILED)
    if said and said == case.last_event(_PREPARE_FAILED, "Pulling", "Pulled") and not (past_prepare or has_sandbox):
        if can_double_book(case.version) and _is_double_booked(case, said):
            summary = f"a known bug of the scheduler of Kubernetes {case.version} booked its device twice"
            return Answer("SchedulerBug", summary, (said,), "delete the pod, and upgrade to 1.34.4 or 1.35.1")
        return Answer("PrepareFailed", f"its devices could not be prepared on {node}", (*held, said))
    for message in (state.get("waiting", {}).get("message", "") for state in states):
        # By the message, since kubelet may be older than the API server.
        if _CLAIM_SKIPPED in message and len(case.pod["spec"].get("resourceClaims", ())) > 1:
            return _skipped_claim(node, message)
        if "CDI" in message:
            summary = f"the runtime on {node} cannot use its CDI devices"
            return Answer("PrepareFailed", summary, (message,), "run kubectl gpu doctor")
    state = f"its containers are in {', '.join(past_prepare)}" if past_prepare else "its containers are being created"
    return Answer("NotWaiting", f"it does not wait for a GPU: it is starting on {node}", (*held, state))


def _skipped_claim(node: str, message: str) -> Answer:
    summary = f"a known bug of kubelet on {node} left one of its claims unprepared"
    cause = "kubelet skips the claims that follow one that it has already prepared for another pod (kubernetes#135901)"
    remedy = (
        "make the pod again with the shared claim last in spec.resourceClaims, or upgrade kubelet to 1.34.4 or 1.35.1"
    )
    return Answer("KubeletBug", summary, (message, cause), remedy)


def _is_double_booked(case: Case, said: str) -> bool:
    """As opposed to waiting for a pod that was deleted by force, whose claim has lost its devices."""
    if not (match := re.search(r"(\S+) is in use by (?:claim|the claim with UID) ([^;\s]+)", said)):
        return False
    device, holder = match.groups()
    holders = (
        claim for key, claim in by_name(case.claims).items() if holder in ("/".join(key), claim["metadata"]["uid"])
    )
    return any(result["device"] == device for claim in holders for result in results_of(claim))
