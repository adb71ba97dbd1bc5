"""A pod that waits for a component: the driver's controller, kube-controller-manager or its scheduler."""

import json
from datetime import datetime, timedelta

from dra_driver.model.api.teams.admission import ADMISSION_GATE
from dra_driver.model.kube.pod import DEFAULT_SCHEDULER, Pod
from dra_driver.planning.scheduling.scoring.gate import GATE
from dra_driver.planning.translation.mutation import is_template_name
from dra_driver.views import text
from dra_driver.views.why.answer import Answer
from dra_driver.views.why.pod_state import PodState

_PATIENCE = timedelta(seconds=15)
_LEASE_GRACE = timedelta(minutes=1)
CHECK_CONTROLLER = "have an administrator start the driver's controller; kubectl gpu doctor checks it"


def of_gates(state: PodState) -> Answer | None:
    if others := [gate for gate in state.pod.gates if gate not in (GATE, ADMISSION_GATE)]:
        return Answer("Gated", f"the scheduling gate {', '.join(others)} holds it", (), "ask whoever set the gate")
    if state.pod.gates != (GATE,):
        return None
    if not is_overdue(state.pod, state.now):
        return Answer("Gated", f"the driver's own gate {GATE} holds it while its node is chosen", (), "wait a moment")
    patch = json.dumps({"spec": {"schedulingGates": None}}, separators=(",", ":"))
    remedy = f"{CHECK_CONTROLLER}. Or run kubectl patch pod -n {state.pod.namespace} {state.pod.name} -p '{patch}'"
    detail = f"the controller takes it off within seconds, and has not in {_age(state)}: it is down, or may not"
    return Answer("ControllerDown", f"the driver's own gate {GATE} holds it", (detail,), remedy)


def of_missing_claim(state: PodState) -> Answer | None:
    if not (missing := next((each.missing for each in state.own_claims if each.missing), None)):
        return None
    if said := state.last_event("FailedGPUTemplateCreation"):
        return Answer("ClaimRefused", "its claim's template cannot be made", (said,))
    if not is_template_name(missing.rpartition(" ")[2]):
        return Answer("NoSuchClaim", f"there is no {missing} in its namespace", (), "create it, or correct the name")
    if not is_overdue(state.pod, state.now):
        return Answer(
            "NotYetTried", "the driver's controller has yet to make its claim's template", (), "wait a moment"
        )
    detail = "it is down, or the namespace has lost its label for translation"
    return Answer(
        "ControllerDown", "the driver's controller has not made its claim's template", (detail,), CHECK_CONTROLLER
    )


def of_scheduler(state: PodState) -> Answer | None:
    """If it has not looked at the pod, whatever the pod asks for."""
    # A scheduler passes over a pod until its claims exist.
    if state.verdict or state.last_event("FailedScheduling") or state.has_unmade_claims:
        return None
    if not uses_kube_scheduler(state):
        summary = f"it is for the scheduler {state.scheduler}, which has not looked at it"
        if not is_overdue(state.pod, state.now):
            return Answer("NotYetTried", f"{summary} yet", (), "wait a moment, and see that this scheduler runs")
        return Answer("NoScheduler", summary, (), "start that scheduler, or remove schedulerName and make the pod anew")
    if not is_overdue(state.pod, state.now):
        return None
    summary = f"kube-scheduler has not looked at it in {_age(state)}"
    return of_lease(state) or Answer("NoScheduler", summary, (), "have an administrator check that it runs")


def of_lease(state: PodState) -> Answer | None:
    """If kube-scheduler has stopped renewing it."""
    renewed = (state.scheduler_lease or {}).get("spec", {}).get("renewTime")
    if not (renewed and state.now and state.now > datetime.fromisoformat(renewed) + _LEASE_GRACE):
        return None
    detail = f"it last renewed its Lease {text.age(renewed, state.now)} ago"
    return Answer("NoScheduler", "kube-scheduler is not running", (detail,), "have an administrator start it")


def of_unmade_claim(state: PodState) -> Answer | None:
    """For a pod whose claim nothing has refused."""
    if not (state.has_unmade_claims and is_overdue(state.pod, state.now)):
        return None
    summary = f"kube-controller-manager has not made its claim in {_age(state)}"
    return Answer("NoSuchClaim", summary, (), "have an administrator check that it runs")


def uses_kube_scheduler(state: PodState) -> bool:
    return state.scheduler in ("", DEFAULT_SCHEDULER)


def is_overdue(pod: Pod, now: datetime | None) -> bool:
    """A component that runs has acted on a pod by then. Steering takes 5 seconds at most."""
    return bool(now and pod.created and now > datetime.fromisoformat(pod.created) + _PATIENCE)


def _age(state: PodState) -> str:
    return text.age(state.pod.created, state.now) if state.now else text.UNKNOWN
