"""Why a pod that has its node does not run."""

import re

from dra_driver.model.kube.claim import EXTENDED
from dra_driver.views import known_bugs, text
from dra_driver.views.why.answer import Answer, of_bug
from dra_driver.views.why.case import Case

_PREPARE_FAILED = "FailedPrepareDynamicResources"
_CLAIM_SKIPPED = "unable to get claim info for ResourceClaim"


def diagnose_bound(case: Case) -> Answer:
    status = case.manifest.get("status", {})
    node = case.pod.node_name
    devices = [result.device for each in case.own_claims if each.claim for result in each.claim.results]
    held = (f"it has {text.some(devices, 8)}",) if devices else ()
    if case.pod.phase != "Pending":
        return Answer("NotWaiting", f"it does not wait: it is {case.pod.phase} on {node}", held)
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
        if known_bugs.DOUBLE_BOOKING.affects(case.version) and _is_double_booked(case, said):
            return of_bug(known_bugs.DOUBLE_BOOKING, case.version, "booked its device twice", said)
        return Answer("PrepareFailed", f"its devices could not be prepared on {node}", (*held, said))
    for message in (state.get("waiting", {}).get("message", "") for state in states):
        if _CLAIM_SKIPPED in message and _may_skip_a_claim(case):
            return of_bug(
                known_bugs.SKIPPED_CLAIM, case.kubelet, f"on {node} left one of its claims unprepared", message
            )
        if "CDI" in message:
            summary = f"the runtime on {node} cannot use its CDI devices"
            return Answer("PrepareFailed", summary, (message,), "run kubectl gpu doctor")
    has_begun = (
        past_prepare or has_sandbox or case.last_event("Pulling", "Pulled", "FailedMount", "FailedCreatePodSandBox")
    )
    if devices and not has_begun and case.kubelet and known_bugs.IDLE_DEADLOCK.affects(case.kubelet):
        return of_bug(known_bugs.IDLE_DEADLOCK, case.kubelet, f"on {node} holds it, unless it starts soon", *held)
    state = f"its containers are in {', '.join(past_prepare)}" if past_prepare else "its containers are being created"
    return Answer("NotWaiting", f"it does not wait for a GPU: it is starting on {node}", (*held, state))


def _may_skip_a_claim(case: Case) -> bool:
    """Where the user may not read the Node, the message must do."""
    is_affected = not case.kubelet or known_bugs.SKIPPED_CLAIM.affects(case.kubelet)
    return is_affected and sum(each.name != EXTENDED for each in case.pod.claims) > 1


def _is_double_booked(case: Case, said: str) -> bool:
    """As opposed to waiting for a pod that was deleted by force, whose claim has lost its devices."""
    if not (match := re.search(r"(\S+) is in use by (?:claim|the claim with UID) ([^;\s]+)", said)):
        return False
    device, holder = match.groups()
    holders = (claim for claim in case.snapshot.claims if holder in (f"{claim.namespace}/{claim.name}", claim.uid))
    return any(result.device == device for claim in holders for result in claim.results)
