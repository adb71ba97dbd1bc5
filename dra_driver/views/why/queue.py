"""A pod that the controller holds back: for a quota, for its group, or while room is made for it."""

from collections.abc import Sequence
from dataclasses import replace

from dra_driver.model.api.teams import admission as states
from dra_driver.model.api.teams.admission import ADMISSION_GATE, Admission, admission_of
from dra_driver.model.common.errors import some
from dra_driver.model.kube.request import DeviceRequest, ExactRequest
from dra_driver.planning.queueing.pending import rank
from dra_driver.planning.scheduling.allocator import Allocator
from dra_driver.planning.webhooks.claim_review import KEPT_FOR_OTHERS
from dra_driver.views.why.answer import Answer
from dra_driver.views.why.components import CHECK_CONTROLLER, is_overdue
from dra_driver.views.why.pod_state import PodState

_REFUSALS = ("has not yet admitted the pod", "counted.gpu.dra-driver.dev")
_REMEDIES = {
    states.RESERVED: "wait for those pods to end",
    states.POD_GROUP: "start the group's other pods, or make room for all of them",
    states.OVER_BUDGET: "wait for the budget's next period, use a higher priority, or have the budget raised",
}


def is_queued(state: PodState) -> bool:
    is_refused = state.pod.has_scheduler_error and any(each in state.verdict for each in _REFUSALS)
    admission = admission_of(state.pod)
    return (
        ADMISSION_GATE in state.pod.gates
        or is_refused
        or bool(admission and admission.state in (states.OVER_QUOTA, states.OVER_BUDGET))
    )


def of_queue(state: PodState) -> Answer | None:
    """None where it is for the scheduler to place the pod."""
    admission = admission_of(state.pod)
    if is_queued(state) and state.why_webhook_fails:
        summary = "it waits for the driver's controller to admit it, and that does not answer"
        return Answer("ControllerDown", summary, (state.why_webhook_fails,), CHECK_CONTROLLER)
    if not admission:
        return _of_undecided(state) if is_queued(state) and not state.has_unmade_claims else None
    if admission.state == states.OVER_QUOTA:
        remedy = "end another of the team's workloads, ask for less, or have the limit raised"
        summary = f"it waits for room in {admission.quota.partition('/')[0]} {admission.quota.rpartition('/')[2]}"
        return Answer("Quota", summary, (admission.message, _place(state, admission)), remedy)
    is_held = admission.state in (states.RESERVED, states.POD_GROUP, states.BLOCKED, states.OVER_BUDGET)
    if is_held or (is_queued(state) and admission.message):
        cause = admission.state if is_held else "Queued"
        return Answer(cause, admission.message, (), _REMEDIES.get(admission.state, ""))
    return Answer("NotYetTried", "it has just been admitted", (), "wait a moment") if is_queued(state) else None


def with_preemption(state: PodState, answer: Answer) -> Answer:
    """For a pod that the scheduler has no room for."""
    admission = admission_of(state.pod)
    said = admission.message.partition("; ")[2] if admission and admission.state == states.NO_ROOM else ""
    return replace(answer, details=(*answer.details, said)) if said else answer


def of_kept_pools(requests: Sequence[DeviceRequest], allocator: Allocator) -> Answer | None:
    """If only the pools that the webhook has left out of the pod's claim could serve it."""

    def as_written(request: ExactRequest) -> ExactRequest:
        return replace(request, selectors=tuple(it for it in request.selectors if not it.startswith(KEPT_FOR_OTHERS)))

    written = [each._replace(alternatives=tuple(map(as_written, each.alternatives))) for each in requests]
    emptied = replace(allocator, heeds_claims=False)
    node = None if written == requests or emptied.node_for(requests) else emptied.node_for(written)
    if not node:
        return None
    devices = emptied.allocate(allocator.snapshot.nodes[node], written) or ()
    pools = some(sorted({str(each.device.attributes.get("pool")) for each in devices}))
    summary = (
        f"the GPUs that would do are in GPUPool {pools}, which was kept for other namespaces when its claim was made"
    )
    return Answer(
        "Blocked", summary, (), "have the pool opened to this namespace, and then make the pod and its claim anew"
    )


def _of_undecided(state: PodState) -> Answer:
    if not is_overdue(state.pod, state.now):
        return Answer("Queued", "the driver's controller has yet to admit it", (), "wait a moment")
    detail = "it may be electing a leader, which takes up to 30 seconds, or its log says `cannot admit`"
    return Answer("ControllerDown", "the driver's controller has not looked at it", (detail,), CHECK_CONTROLLER)


def _place(state: PodState, admission: Admission) -> str:
    others = ((pod, admission_of(pod)) for pod in state.line if pod.uid != state.pod.uid and not pod.is_terminating)
    waiting = [pod for pod, each in others if each and each.quota == admission.quota]
    ahead = sum(rank(pod) < rank(state.pod) for pod in waiting)
    among = "" if state.knows_line else " among the pods of its namespace"
    return f"it is number {ahead + 1} of {len(waiting) + 1} in line{among}, by priority and then by age"
