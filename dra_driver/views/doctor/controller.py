"""The checks of the controller, by what its absence does to users."""

from collections.abc import Iterator

from dra_driver.model.api.teams.admission import ADMISSION_GATE, admission_of
from dra_driver.model.common.errors import some
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.queueing.admitted import BACKLOG_SECONDS
from dra_driver.planning.scheduling.scoring.gate import GATE
from dra_driver.views import text
from dra_driver.views.doctor.findings import ClusterState, Finding
from dra_driver.views.why.components import is_overdue

_TOPIC = "Controller"


def of_controller(state: ClusterState) -> Iterator[Finding]:
    overdue = [pod for pod in state.waiting_pods if is_overdue(pod, state.now) and not pod.is_terminating]
    if unseen := [str(pod) for pod in overdue if _awaits_a_decision(pod, state)]:
        message = f"it has neither admitted {text.counted(len(unseen), 'pod')} nor said why not: {some(unseen)}"
        yield Finding("fail", _TOPIC, message, "Start the controller, or look in its log for `cannot admit`.")
    # The steering gate stays on for as long as a pod waits for its admission.
    if held := [str(pod) for pod in overdue if GATE in pod.gates and ADMISSION_GATE not in pod.gates]:
        message = f"it has not taken its gate {GATE} off {text.counted(len(held), 'pod')}: {some(held)}"
        yield Finding("fail", _TOPIC, message, "Start the controller, or read its log. It then releases them.")
    if state.why_webhook_untried:
        remedy = "Run this with the right to create ResourceClaims in your namespace, for a dry run."
        yield Finding("warn", _TOPIC, f"whether the webhook answers is unknown: {state.why_webhook_untried}", remedy)
    elif state.why_webhook_fails:
        message = f"the webhook does not answer, so pods that need it are refused: {state.why_webhook_fails}"
        remedy = "Check the controller's pods and their log, and that the API server may reach their port 10250."
        yield Finding("fail", _TOPIC, message, remedy)
    elif state.why_webhook_fails is not None:
        yield Finding("ok", _TOPIC, "the webhook answers")


def _awaits_a_decision(pod: Pod, state: ClusterState) -> bool:
    """The controller passes over a pod that has someone else's gate, or lacks a claim."""
    if set(pod.gates) - {GATE} != {ADMISSION_GATE}:
        return False
    if admission := admission_of(pod):
        return bool(admission.is_active and state.now and state.now.timestamp() > admission.until + BACKLOG_SECONDS)
    return not any(it.missing or (it.claim and it.claim.is_terminating) for it in state.snapshot.claims_of(pod))
