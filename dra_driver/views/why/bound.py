"""Why a pod that has its node does not run."""

import re

from dra_driver.model.api.device import CORDONED, DeviceStatus
from dra_driver.model.common.errors import some
from dra_driver.model.common.objects import has_condition
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.model.kube.claim import EXTENDED
from dra_driver.model.kube.pod import container_statuses
from dra_driver.views import known_bugs
from dra_driver.views.why.answer import Answer, of_bug
from dra_driver.views.why.pod_state import PodState
from dra_driver.views.why.suspension import diagnose_running

_PREPARE_FAILED = "FailedPrepareDynamicResources"
_AFTER_PREPARE = ("Pulling", "Pulled", "FailedMount", "FailedCreatePodSandBox")
_NOT_BILLED = "it is not billed meanwhile"
_CLAIM_SKIPPED = "unable to get claim info for ResourceClaim"


def diagnose_bound(state: PodState) -> Answer:
    node = state.pod.node_name
    devices = [result.device for each in state.own_claims if each.claim for result in each.claim.results]
    held: tuple[str, ...] = (f"it has {some(devices, 8)}",) if devices else ()
    faults = [] if state.pod.has_ended else _faults(state)
    if faults:
        remedy = "delete the pod, so that its replacement gets another GPU"
        return Answer("Unhealthy", f"its GPU on {node} is unhealthy", (*held, *faults, _NOT_BILLED), remedy)
    held += tuple(f"{gpu.name}: {gpu.message}" for gpu in _own_gpus(state) if gpu.state == CORDONED)
    if state.pod.phase != "Pending":
        return diagnose_running(state, held)
    waiting = [it.get("state", {}).get("waiting", {}) for it in container_statuses(state.manifest.get("status", {}))]
    reasons = {each.get("reason", "running") for each in waiting}
    past_prepare = sorted(reasons - {"ContainerCreating", "PodInitializing"})
    # kubelet makes a pod's sandbox only once its claims are prepared, and the Event of a failure stays.
    has_sandbox = has_condition(state.manifest, "PodReadyToStartContainers")
    said = state.last_event(_PREPARE_FAILED)
    if said and said == state.last_event(_PREPARE_FAILED, "Pulling", "Pulled") and not (past_prepare or has_sandbox):
        if known_bugs.DOUBLE_BOOKING.affects(state.version) and _is_double_booked(state, said):
            return of_bug(known_bugs.DOUBLE_BOOKING, state.version, "booked its device twice", said)
        return Answer("PrepareFailed", f"its devices could not be prepared on {node}", (*held, said))
    for message in (each.get("message", "") for each in waiting):
        if _CLAIM_SKIPPED in message and _may_skip_a_claim(state):
            outcome = f"on {node} left one of its claims unprepared"
            return of_bug(known_bugs.SKIPPED_CLAIM, state.kubelet, outcome, message)
        if "CDI" in message:
            summary = f"the runtime on {node} cannot use its CDI devices"
            return Answer("PrepareFailed", summary, (message,), "run kubectl gpu doctor")
    has_begun = past_prepare or has_sandbox or state.last_event(*_AFTER_PREPARE)
    if devices and not has_begun and state.kubelet and known_bugs.IDLE_DEADLOCK.affects(state.kubelet):
        return of_bug(known_bugs.IDLE_DEADLOCK, state.kubelet, f"on {node} holds it, unless it starts soon", *held)
    doing = f"its containers are in {', '.join(past_prepare)}" if past_prepare else "its containers are being created"
    return Answer("NotWaiting", f"it does not wait for a GPU: it is starting on {node}", (*held, doing))


def _own_gpus(state: PodState) -> list[DeviceStatus]:
    names = {gpu_name_of(result.device) for each in state.own_claims if each.claim for result in each.claim.results}
    return [each for each in state.devices if each.name in names]


def _faults(state: PodState) -> list[str]:
    uids = {each.claim.uid for each in state.own_claims if each.claim}
    of_gpus = (fault.message for gpu in _own_gpus(state) for fault in gpu.faults or ())
    of_claims = (it.fault for gpu in state.devices for it in gpu.tenants if it.fault and it.claim_uid in uids)
    return list(dict.fromkeys((*of_gpus, *of_claims)))


def _may_skip_a_claim(state: PodState) -> bool:
    """Where the user may not read the Node, the message must do."""
    is_affected = not state.kubelet or known_bugs.SKIPPED_CLAIM.affects(state.kubelet)
    return is_affected and sum(each.name != EXTENDED for each in state.pod.claims) > 1


def _is_double_booked(state: PodState, said: str) -> bool:
    """As opposed to waiting for a pod that was deleted by force, whose claim has lost its devices."""
    if not (match := re.search(r"(\S+) is in use by (?:claim|the claim with UID) ([^;\s]+)", said)):
        return False
    device, holder = match.groups()
    holders = (claim for claim in state.snapshot.claims if holder in (f"{claim.namespace}/{claim.name}", claim.uid))
    return any(result.device == device for claim in holders for result in claim.results)
