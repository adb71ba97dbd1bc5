"""From a pod and its cluster to the answer."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dra_driver.model.common import names
from dra_driver.model.common.errors import some
from dra_driver.model.kube.request import DeviceRequest, ExactRequest
from dra_driver.planning.gpu.layout import MAX_DEVICES_IN_CLAIM
from dra_driver.planning.scheduling.allocator import Allocator
from dra_driver.planning.scheduling.node_info import NodeInfo
from dra_driver.planning.scheduling.nodes import kubelet_version, selects, why_excluded
from dra_driver.planning.scheduling.selectors import UnreadableSelectorError
from dra_driver.planning.scheduling.snapshot import on_class
from dra_driver.planning.status.tenancies import with_tenants
from dra_driver.views import autoscaling, known_bugs
from dra_driver.views.fleet import fleet_of
from dra_driver.views.requests import described
from dra_driver.views.why.answer import Answer, of_bug
from dra_driver.views.why.bound import diagnose_bound
from dra_driver.views.why.causes import UnmetRequest, of_taints
from dra_driver.views.why.components import (
    of_gates,
    of_lease,
    of_missing_claim,
    of_scheduler,
    of_unmade_claim,
    uses_kube_scheduler,
)
from dra_driver.views.why.pod_state import PodState
from dra_driver.views.why.queue import of_kept_pools, of_queue, with_preemption
from dra_driver.views.why.quota import of_quotas
from dra_driver.views.why.remedies import Remedies, oversized
from dra_driver.views.why.resources import (
    has_resource,
    of_extended_resources,
    of_hami_claims,
    of_untranslated,
    with_device_plugin,
)

_SILENT = "its plugin is down or stands by, and offers nothing"
_RULES_UNKNOWN = "you may not list DeviceTaintRules, which can keep a pod off free GPUs"
_PASSING = ("Full", "Scattered", "Unhealthy", "Tainted", "Cordoned", "Updating")
_NEEDS_OTHER_GPUS = ("TooLarge", "SelectorMatchesNothing", "NoSuchProfile")
_CURED_BY_A_NODE = ("NoGPUs", "NodesExcluded", "Full", "Scattered", "PodGroup", *_NEEDS_OTHER_GPUS)
_NO_DEVICES = re.compile(r"cannot allocate all claims|timed out trying to allocate")
_SEEN_OBSTACLES = re.compile(r"Insufficient|Too many pods|taint|affinity/selector|unschedulable|no nodes")
_NO_ROOM = "it has too little CPU or memory free, or too many pods"
_UNSEEN = "this tool cannot tell what would fit, since more than GPUs rules out some nodes"
# In place of the remedies that name a part of a claim.
_IN_A_DIALECT = {
    "Tainted": "have an administrator delete the rule",
    "Constraint": "ask for less, or remove nvidia.com/numa-bind if the pod has it",
    "SelectorMatchesNothing": "check the model, the pool and any other GPUs that the pod names",
}

_Blame = tuple[Answer, DeviceRequest | None]
"""With the request that would have to change, if a change would help."""


def diagnose(state: PodState) -> Answer:
    pod = state.pod
    if not pod.node_name and (pod.has_ended or pod.is_terminating):
        return Answer("NotWaiting", f"it does not wait: it {'has ended' if pod.has_ended else 'is being deleted'}")
    if pod.node_name:
        return of_untranslated(state) or diagnose_bound(state)
    for check in (
        of_untranslated,
        of_gates,
        of_missing_claim,
        of_queue,
        of_extended_resources,
        of_scheduler,
        of_hami_claims,
    ):
        if answer := check(state):
            return _with_outlook(state, answer) if answer.cause == "PodGroup" and pod.needs_nodes else answer
    try:
        return with_preemption(state, _with_outlook(state, _of_unscheduled(state)))
    except UnreadableSelectorError as error:
        return Answer("Unknown", "a selector uses what this tool cannot evaluate", (str(error), *state.quoted_verdict))


def _with_outlook(state: PodState, answer: Answer) -> Answer:
    """Where a new node would help, and the cluster's autoscaler will bring none."""
    if answer.cause not in _CURED_BY_A_NODE:
        return answer
    why = state.autoscalers.why_none_would(has_gpu_nodes=bool(state.devices))
    declined = state.last_event(autoscaling.DECLINED)
    is_latest = declined == state.last_event(autoscaling.DECLINED, autoscaling.ACCEPTED)
    if declined and is_latest and not state.autoscalers.holders:
        why = why or f"Cluster Autoscaler says: {declined}"
    if not why:
        return answer
    details = (*answer.details, f"no autoscaler will bring it a node: {why}")
    return replace(answer, details=details, remedy=", or ".join(filter(None, (answer.remedy, autoscaling.REMEDY))))


def _exclusions(state: PodState) -> dict[str, str | None]:
    """By the name of each node that has GPUs."""
    serving = {each.node for each in state.snapshot.slices}
    with_gpus = serving | {gpu.node_name for gpu in state.devices}
    pins = [each.claim.node_selector for each in state.own_claims if each.claim]
    needed = [name for name in state.extended_resources if name != names.EXTENDED_RESOURCE]

    def reason(node: NodeInfo) -> str | None:
        if any(each and not selects(each, node.node) for each in pins):
            return "one of the pod's claims is allocated on another node"
        if node.name not in serving:
            return _SILENT
        if lacking := [name for name in needed if not has_resource(node.node, name)]:
            return f"it has no {lacking[0]}"
        return _NO_ROOM if state.knows_pods and not node.has_resources_for([state.pod]) else None

    nodes = (node for name, node in state.snapshot.nodes.items() if name in with_gpus)
    return {node.name: why_excluded(state.pod, node.node) or reason(node) for node in nodes}


def _told(exclusions: Mapping[str, str | None]) -> tuple[str, ...]:
    by_reason = defaultdict(list)
    for node, reason in exclusions.items():
        if reason:
            by_reason[reason].append(node)
    reasons = sorted(by_reason, key=lambda reason: reason != _SILENT)
    return tuple(f"{some(by_reason[reason], 3)}: {reason}" for reason in reasons[:3])


def _open_requests(state: PodState) -> list[DeviceRequest]:
    """Those for this driver that are not allocated. A class that is missing could be anyone's."""
    snapshot = state.snapshot
    others = snapshot.class_selectors.keys() - snapshot.gpu_classes
    requests = snapshot.requests_in(each for each in state.own_claims if not each.is_allocated)
    return [request for request in requests if not any(each.device_class in others for each in request.alternatives)]


def _of_unscheduled(state: PodState) -> Answer:
    requests = _open_requests(state)
    exclusions = _exclusions(state)
    snapshot = state.snapshot
    nodes = [snapshot.nodes[name].node for name, reason in exclusions.items() if not reason]
    has_gpus = any(it.driver == snapshot.driver for each in state.own_claims if each.claim for it in each.claim.results)
    doctor = "run kubectl gpu doctor" if not exclusions or _SILENT in exclusions.values() else ""
    if not nodes and (requests or has_gpus):
        if doctor:
            return Answer("NoGPUs", "no node that it may go to offers GPUs", _told(exclusions), doctor)
        if _NO_ROOM in exclusions.values():
            summary = "it waits for CPU, memory or a place for a pod, on a node that has GPUs"
            return Answer("NotGPUs", summary, (*_told(exclusions), *state.quoted_verdict))
        return Answer("NodesExcluded", "it may go to no node that has GPUs", _told(exclusions))
    if not requests:
        is_anothers = any(not each.is_allocated for each in state.own_claims)
        return Answer("NotGPUs", f"it does not wait for a GPU{' of this driver' * is_anothers}", state.quoted_verdict)
    allocator = Allocator(
        replace(snapshot, node_objects=nodes),
        repeats_devices=state.version < (1, 36, 0),
        charges_admin_access=known_bugs.ADMIN_ACCESS_COUNTERS.affects(state.version),
    )
    answer, culprit = _obstacle(state, requests, allocator)
    if not culprit:
        return answer

    is_of_a_claim = culprit.claim not in (names.EXTENDED_RESOURCE, *state.translated_claims)
    asker = f"request {culprit.name}" if is_of_a_claim else "it"
    asked = f"{asker} asks for " + ", or else ".join(dict.fromkeys(map(described, culprit.alternatives)))
    remedy = answer.remedy if is_of_a_claim else _IN_A_DIALECT.get(answer.cause, answer.remedy)
    answer = replace(
        answer,
        details=(asked, *answer.details, *_told(exclusions), *_of_device_plugins(state)),
        remedy=doctor or remedy,
        request=f"{culprit.claim}/{culprit.name}",
        is_of_a_claim=is_of_a_claim,
    )
    if not state.knows_rules:
        return replace(answer, details=(*answer.details, _RULES_UNKNOWN), knows_what_fits=False)
    if state.has_unseen_obstacle:
        return replace(answer, details=(*answer.details, _UNSEEN, *state.quoted_verdict), knows_what_fits=False)
    return Remedies(state, requests, allocator).with_nearest(answer, culprit)


def _of_device_plugins(state: PodState) -> tuple[str, ...]:
    nodes = with_device_plugin(state) if state.pod.gpus else ()
    return (f"{some(nodes, 3)}: a device plugin serves it there, whose GPUs this tool cannot see",) if nodes else ()


def _obstacle(state: PodState, requests: Sequence[DeviceRequest], allocator: Allocator) -> _Blame:
    to_make = state.without_claim(requests)
    if forbidden := of_quotas(state.quotas, to_make):
        return forbidden
    said = state.last_event("FailedResourceClaimCreation")
    # The Event of a template that came a moment after its pod stays.
    if to_make and said and "exceeded quota" not in said and not said.endswith("not found"):
        return Answer("ClaimRefused", "its claim cannot be made", (said,)), None
    if largest := oversized(requests):
        summary = f"a claim can have at most {MAX_DEVICES_IN_CLAIM} devices"
        return Answer("TooLarge", summary, (), "use several claims"), largest
    if any(each.claim == names.EXTENDED_RESOURCE for each in requests) and not state.snapshot.extended_class:
        remedy = "turn on DRAExtendedResource and set deviceClasses.extendedResourceName, or use a claim"
        return Answer("GateOff", f"no DeviceClass stands for {names.EXTENDED_RESOURCE}", (), remedy), None
    if "CEL runtime error" in state.verdict:
        remedy = "guard what some devices lack, as in .?uuid.orValue('')"
        summary = "a selector fails on some device, which stops the scheduler"
        return Answer("SelectorFails", summary, state.quoted_verdict, remedy), None
    if node := allocator.node_for(requests):
        return _of_fitting(state, requests, allocator, node), None
    return _of_misfit(state, requests, allocator)


def _of_misfit(state: PodState, requests: Sequence[DeviceRequest], allocator: Allocator) -> _Blame:
    if closed := _of_old_kubelet(requests, allocator) or of_kept_pools(requests, allocator):
        return closed, None
    alternatives = [each for request in requests for each in request.alternatives]
    is_admin = any(each.admin_access for each in alternatives)
    if is_admin and replace(allocator, charges_admin_access=False).node_for(requests):
        return of_bug(known_bugs.ADMIN_ACCESS_COUNTERS, state.version, "keeps it off GPUs that are in use"), None
    unconstrained = [request._replace(constraints=()) for request in requests]
    for request, alone in zip(requests, unconstrained, strict=True):
        if not allocator.node_for([alone]):
            here = (gpu for gpu in state.devices if gpu.node_name in allocator.snapshot.nodes)
            unheld = [with_tenants(gpu, (), mig_enabled=False) for gpu in here]
            gpus = [gpu.status for gpu in fleet_of(unheld, state.snapshot.claims)]
            answers = [UnmetRequest(each, allocator, gpus).answer() for each in request.alternatives]
            # One alternative that comes free is enough.
            return next((each for each in answers if each.cause in _PASSING), answers[0]), request
    tainted = [
        request
        for request in requests
        if any(each.untolerated(it.taints) for each in request.alternatives for _, it in allocator.all_matching(each))
    ]
    if tainted and replace(allocator, heeds_taints=False).node_for(requests):
        return of_taints(alternatives, allocator, state.devices), tainted[-1]
    if allocator.node_for(unconstrained):
        attributes = {each.attribute for request in requests for each in request.constraints}
        summary = f"no free devices meet its constraint on {', '.join(sorted(attributes))}"
        return Answer("Constraint", summary, (), "loosen the constraint, or ask for less"), requests[-1]
    return Answer("Scattered", "each of its requests fits, but not all on one node", (), "ask for less"), requests[-1]


def _of_old_kubelet(requests: Sequence[DeviceRequest], allocator: Allocator) -> Answer | None:
    """The chart's class for nvidia.com/gpu leaves out the GPUs of a kubelet that would start the pod without them."""
    extended = (each.alternatives[0].device_class for each in requests if each.claim == names.EXTENDED_RESOURCE)
    if names.EXTENDED_CLASS not in extended:
        return None
    serving = {node.name for node, _ in allocator.all_matching(ExactRequest(names.EXTENDED_CLASS))}
    if serving and not allocator.node_for(on_class(requests, names.GPU_CLASS)):
        return None
    with_gpus = (node for node, _ in allocator.all_matching(ExactRequest(names.GPU_CLASS)))
    if not (too_old := {node.name: kubelet_version(node.node) for node in with_gpus if node.name not in serving}):
        return None
    details = _told({name: f"its kubelet is {version or 'of no known version'}" for name, version in too_old.items()})
    remedy = (
        "upgrade kubelet, or use a claim; if every kubelet has DRAExtendedResource on, "
        "set the chart's deviceClasses.extendedResourceOnAllNodes=true"
    )
    summary = f"the GPUs that would do have a kubelet too old for {names.EXTENDED_RESOURCE}"
    return Answer("GateOff", summary, details, remedy)


def _of_fitting(state: PodState, requests: Sequence[DeviceRequest], allocator: Allocator, node: str) -> Answer:
    details = (f"its devices are free on {node}" if state.knows_rules else _RULES_UNKNOWN, *state.quoted_verdict)
    names_claims = _NO_DEVICES.search(state.verdict) or "ResourceClaim" in state.verdict
    if not uses_kube_scheduler(state):
        return Answer("Unknown", f"this tool cannot tell why the scheduler {state.scheduler} keeps it waiting", details)
    if state.has_unseen_obstacle and names_claims:
        summary = "it may wait for GPUs on some nodes and for something else on others; this tool cannot tell which"
        return Answer("Unknown", summary, details)
    if state.has_unseen_obstacle:
        return Answer("NotGPUs", "it does not wait for a GPU", details)
    if absent := of_lease(state) or of_unmade_claim(state):
        return absent
    if state.verdict and not (names_claims or _SEEN_OBSTACLES.search(state.verdict)):
        return Answer("Unknown", "this tool cannot tell what the scheduler objects to", details)
    if not state.knows_rules:
        remedy = "have an administrator bind you to the chart's ClusterRole that ends in -viewer"
        return Answer("Unknown", "this tool cannot tell whether it fits", details, remedy)
    if state.snapshot.rules and known_bugs.TAINT_RULE_CRASH.affects(state.version):
        return of_bug(known_bugs.TAINT_RULE_CRASH, state.version, "may keep it waiting", *details)
    alternatives = (each for request in requests for each in request.alternatives)
    counted = [(each, it) for each in alternatives for _, it in allocator.all_matching(each) if it.counters]
    rejects_some = any(it.constraints for it in requests) or any(each.untolerated(it.taints) for each, it in counted)
    may_leak = known_bugs.LEAKED_COUNTERS.affects(state.version) and counted and rejects_some
    if _NO_DEVICES.search(state.verdict) and may_leak:
        return of_bug(known_bugs.LEAKED_COUNTERS, state.version, "hides a fit", *details)
    remedy = "wait. If it still waits in five minutes, this tool does not know why"
    return Answer("NotYetTried", "it fits now, and the scheduler has yet to try it again", details, remedy)
