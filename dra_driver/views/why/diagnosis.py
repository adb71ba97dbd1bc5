"""From a pod and its cluster to the answer."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dra_driver.model.common.names import EXTENDED_CLASS, EXTENDED_RESOURCE, GPU_CLASS, TRANSLATE_LABEL
from dra_driver.model.kube.claim import ResourceClaim, results_of
from dra_driver.planning.gpu.layout import MAX_DEVICES_IN_CLAIM
from dra_driver.planning.scheduling.nodes import kubelet_version, selects, why_excluded
from dra_driver.planning.scheduling.selectors import UnreadableSelectorError
from dra_driver.planning.scheduling.taints import with_taints
from dra_driver.planning.status.tenancies import with_tenants
from dra_driver.planning.translation.dialects import dialects_of
from dra_driver.planning.translation.mutation import TRANSLATED_LABEL
from dra_driver.planning.translation.reader import PodReader, ReaderSettings
from dra_driver.views import autoscaling, known_bugs, text
from dra_driver.views.fleet import fleet_of
from dra_driver.views.requests import Ask, DeviceRequest, extended_resource_class, gpu_classes, on_class, requests_of
from dra_driver.views.why.answer import Answer, of_bug
from dra_driver.views.why.bound import diagnose_bound
from dra_driver.views.why.case import Case
from dra_driver.views.why.causes import Inquiry, of_taints
from dra_driver.views.why.fitting import Fitter
from dra_driver.views.why.nearest import nearest
from dra_driver.views.why.quota import excess
from dra_driver.views.why.stock import Stock

_SILENT = "its plugin is down or stands by, and offers nothing"
_RULES_UNKNOWN = "you may not list DeviceTaintRules, which can keep a pod off free GPUs"
_PASSING = ("Full", "Scattered", "Unhealthy", "Tainted", "Updating")
_CURED_BY_A_NODE = (
    "NoGPUs",
    "NodesExcluded",
    "Full",
    "Scattered",
    "TooLarge",
    "SelectorMatchesNothing",
    "NoSuchProfile",
)
_NO_DEVICES = re.compile(r"cannot allocate all claims|timed out trying to allocate")
_OTHER_OBSTACLES = re.compile(r"Insufficient|Too many pods|pod (anti-)?affinity|topology spread|free ports|[vV]olume")


def diagnose(case: Case) -> Answer:
    if untranslated := _untranslated(case):
        return untranslated
    if case.pod["spec"].get("nodeName"):
        return diagnose_bound(case)
    if gates := [each["name"] for each in case.pod["spec"].get("schedulingGates", ())]:
        return Answer("Gated", f"the scheduling gate {', '.join(gates)} holds it", (), "ask whoever set the gate")
    if missing := next((each.missing for each in case.own_claims if each.missing), None):
        if said := case.last_event("FailedGPUTemplateCreation"):
            return Answer("ClaimRefused", "its claim's template cannot be made", (said,))
        return Answer("NoSuchClaim", f"there is no {missing} in its namespace", (), "create it, or correct the name")
    try:
        return _with_outlook(case, _of_unscheduled(case))
    except UnreadableSelectorError as error:
        return Answer("Unknown", "a selector uses what this tool cannot evaluate", (str(error), *_quoted(case)))


def _with_outlook(case: Case, answer: Answer) -> Answer:
    """Where a new node would help, and the cluster's autoscaler will bring none."""
    if answer.cause not in _CURED_BY_A_NODE:
        return answer
    why = case.autoscalers.why_none_would(has_gpu_nodes=bool(case.devices))
    declined = case.last_event(autoscaling.DECLINED)
    if (
        declined
        and declined == case.last_event(autoscaling.DECLINED, autoscaling.ACCEPTED)
        and not case.autoscalers.holders
    ):
        why = why or f"Cluster Autoscaler says: {declined}"
    if not why:
        return answer
    details = (*answer.details, f"no autoscaler will bring it a node: {why}")
    return replace(answer, details=details, remedy=", or ".join(filter(None, (answer.remedy, autoscaling.REMEDY))))


def _untranslated(case: Case) -> Answer | None:
    """One in another system's words that has a node got its GPU from that system."""
    metadata = case.pod["metadata"]
    dialects = set(dialects_of(PodReader(case.pod, ReaderSettings()))) - {"plain"}
    if case.pod["spec"].get("nodeName"):
        dialects &= {"annotations"}
    if not dialects or TRANSLATED_LABEL in metadata.get("labels", {}):
        return None
    name = min(dialects)
    remedy = (
        f"label its namespace {TRANSLATE_LABEL}=true, check the chart's translate.dialects.{name}, and make it anew"
    )
    return Answer("NotTranslated", f"it asks for GPUs in the dialect {name}, but was given no claim", (), remedy)


def _quoted(case: Case) -> tuple[str, ...]:
    return (f"the scheduler says: {case.verdict}",) if case.verdict else ()


def _exclusions(case: Case) -> dict[str, str | None]:
    """By the name of each node that has GPUs."""
    serving = {each["spec"].get("nodeName") for each in case.slices}
    with_gpus = serving | {gpu.node_name for gpu in case.devices}
    pins = [
        each.claim.get("status", {}).get("allocation", {}).get("nodeSelector") for each in case.own_claims if each.claim
    ]
    return {
        node["metadata"]["name"]: why_excluded(case.pod, node)
        or next(
            ("one of the pod's claims is allocated on another node" for it in pins if it and not selects(it, node)),
            None if node["metadata"]["name"] in serving else _SILENT,
        )
        for node in case.nodes
        if node["metadata"]["name"] in with_gpus
    }


def _told(exclusions: Mapping[str, str | None]) -> tuple[str, ...]:
    by_reason = defaultdict(list)
    for node, reason in exclusions.items():
        if reason:
            by_reason[reason].append(node)
    return tuple(
        f"{text.some(nodes, 3)}: {reason}"
        for reason, nodes in sorted(by_reason.items(), key=lambda it: it[0] != _SILENT)
    )[:3]


def _open_requests(case: Case) -> list[DeviceRequest]:
    """Those for this driver that are not allocated. A class that is missing could be anyone's."""
    ours = gpu_classes(case.classes, case.driver)
    known = {each["metadata"]["name"] for each in case.classes}
    waiting = (each for each in case.own_claims if not (each.claim and results_of(each.claim)))
    requests = [request for each in waiting for request in requests_of(each.entry, each.spec or {})]
    if extended := extended_resource_class(case.classes):
        requests = on_class(requests, extended["metadata"]["name"])
    return [it for it in requests if all(ask.device_class in ours or ask.device_class not in known for ask in it.asks)]


def _of_unscheduled(case: Case) -> Answer:
    requests = _open_requests(case)
    exclusions = _exclusions(case)
    nodes = {name for name, reason in exclusions.items() if not reason}
    has_gpus = any(it["driver"] == case.driver for each in case.own_claims for it in results_of(each.claim or {}))
    doctor = "run kubectl gpu doctor" if not exclusions or _SILENT in exclusions.values() else ""
    if not nodes and (requests or has_gpus):
        if doctor:
            return Answer("NoGPUs", "no node that it may go to offers GPUs", _told(exclusions), doctor)
        return Answer("NodesExcluded", "it may go to no node that has GPUs", _told(exclusions))
    if not requests:
        return Answer("NotGPUs", "it does not wait for a GPU", _quoted(case))
    stock = Stock(case.driver, with_taints(case.slices, case.rules or ()), case.classes, case.claims, nodes)
    constraints = {
        each.entry: (each.spec or {}).get("devices", {}).get("constraints") or () for each in case.own_claims
    }
    fitter = Fitter(
        stock,
        stock.books,
        constraints,
        repeats_devices=case.version < (1, 36, 0),
        charges_admin_access=known_bugs.ADMIN_ACCESS_COUNTERS.affects(case.version),
    )
    unmade = {each.entry for each in case.own_claims if not each.claim}

    def node_for(tried: Sequence[DeviceRequest]) -> str | None:
        is_refused = _oversized(tried) or excess(case.quotas, [it for it in tried if it.claim in unmade])
        return None if is_refused else fitter.node_for(tried)

    answer, culprit = _obstacle(case, requests, fitter, unmade, nodes)
    if not culprit:
        return answer
    ask = culprit.asks[0]

    def with_other(other: Ask) -> str | None:
        return node_for([replace(it, asks=(other,)) if it is culprit else it for it in requests])

    asked = f"request {culprit.name} asks for " + ", or else ".join(map(str, culprit.asks))
    details = (asked, *answer.details, *_told(exclusions))
    answer = replace(answer, details=details, remedy=doctor or answer.remedy, request=f"{culprit.claim}/{culprit.name}")
    if case.rules is None:
        return replace(answer, details=(*details, _RULES_UNKNOWN), knows_what_fits=False)
    return replace(answer, nearest=nearest(ask, fitter, with_other))


def _oversized(requests: Sequence[DeviceRequest]) -> DeviceRequest | None:
    """The largest of a claim that has too many devices."""
    fewest = {request: min(ask.count or 1 for ask in request.asks) for request in requests}
    for request in sorted(requests, key=fewest.__getitem__, reverse=True):
        if sum(count for other, count in fewest.items() if other.claim == request.claim) > MAX_DEVICES_IN_CLAIM:
            return request
    return None


def _obstacle(
    case: Case, requests: Sequence[DeviceRequest], fitter: Fitter, unmade: set[str], nodes: set[str]
) -> tuple[Answer, DeviceRequest | None]:
    """With the request that would have to change, if a change would help."""
    to_make = [request for request in requests if request.claim in unmade]
    if over := excess(case.quotas, to_make):
        detail = f"{over.resource}: it needs {over.asked}, and {over.used} of {over.most} are used"
        culprit = next((it for it in to_make if over.resource.startswith(f"{it.asks[0].device_class}.")), to_make[0])
        remedy = "end another workload in the namespace, or have the quota raised"
        return Answer("Quota", f"ResourceQuota {over.quota} forbids its claim", (detail,), remedy), culprit
    if to_make and (said := case.last_event("FailedResourceClaimCreation")) and "exceeded quota" not in said:
        return Answer("ClaimRefused", "its claim cannot be made", (said,)), None
    if largest := _oversized(requests):
        return Answer(
            "TooLarge", f"a claim can have at most {MAX_DEVICES_IN_CLAIM} devices", (), "use several claims"
        ), largest
    if any(each.claim == EXTENDED_RESOURCE for each in requests) and not extended_resource_class(case.classes):
        remedy = "turn on DRAExtendedResource and set deviceClasses.extendedResourceName, or use a claim"
        return Answer("GateOff", f"no DeviceClass stands for {EXTENDED_RESOURCE}", (), remedy), None
    if "CEL runtime error" in case.verdict:
        remedy = "guard what some devices lack, as in .?uuid.orValue('')"
        return Answer(
            "SelectorFails", "a selector fails on some device, which stops the scheduler", _quoted(case), remedy
        ), None
    if node := fitter.node_for(requests):
        return _of_fitting(case, requests, fitter, node), None
    return _of_misfit(case, requests, fitter, nodes)


def _of_misfit(
    case: Case, requests: Sequence[DeviceRequest], fitter: Fitter, nodes: set[str]
) -> tuple[Answer, DeviceRequest | None]:
    if too_old := _of_old_kubelet(case, requests, fitter):
        return too_old, None
    asks = [ask for request in requests for ask in request.asks]
    if any(ask.admin_access for ask in asks) and replace(fitter, charges_admin_access=False).node_for(requests):
        return of_bug(known_bugs.ADMIN_ACCESS_COUNTERS, case.version, "keeps it off GPUs that are in use"), None
    for request in requests:
        if not replace(fitter, constraints={}).node_for([request]):
            unheld = [with_tenants(gpu, (), mig_enabled=False) for gpu in case.devices if gpu.node_name in nodes]
            gpus = [gpu.status for gpu in fleet_of(unheld, map(ResourceClaim.of, case.claims))]
            answers = [Inquiry(ask, replace(fitter, constraints={}), gpus).answer() for ask in request.asks]
            # One alternative that comes free is enough.
            return next((each for each in answers if each.cause in _PASSING), answers[0]), request
    tainted = [
        it for it in requests for ask in it.asks for each in fitter.stock.matching(ask) if each.is_tainted_for(ask)
    ]
    if tainted and replace(fitter, heeds_taints=False).node_for(requests):
        return of_taints(asks, fitter.stock, case.devices), tainted[-1]
    if replace(fitter, constraints={}).node_for(requests):
        tied = {
            it.get("matchAttribute") or it.get("distinctAttribute")
            for each in fitter.constraints.values()
            for it in each
        }
        summary = f"no free devices meet its constraint on {', '.join(sorted(map(str, tied)))}"
        return Answer("Constraint", summary, (), "loosen the constraint, or ask for less"), requests[-1]
    return Answer("Scattered", "each of its requests fits, but not all on one node", (), "ask for less"), requests[-1]


def _of_old_kubelet(case: Case, requests: Sequence[DeviceRequest], fitter: Fitter) -> Answer | None:
    """The chart's class for nvidia.com/gpu leaves out the GPUs of a kubelet that would start the pod without them."""
    if not any(each.claim == EXTENDED_RESOURCE and each.asks[0].device_class == EXTENDED_CLASS for each in requests):
        return None
    stock = fitter.stock
    if stock.matching(Ask(EXTENDED_CLASS)) and not fitter.node_for(on_class(requests, GPU_CLASS)):
        return None
    serving = {device.node for device in stock.matching(Ask(EXTENDED_CLASS))}
    if not (too_old := {device.node for device in stock.matching(Ask(GPU_CLASS))} - serving):
        return None
    versions = {node["metadata"]["name"]: kubelet_version(node) for node in case.nodes}
    details = _told({name: f"its kubelet is {versions[name] or 'of no known version'}" for name in sorted(too_old)})
    remedy = (
        "upgrade kubelet, or use a claim; if every kubelet has DRAExtendedResource on, "
        "set the chart's deviceClasses.extendedResourceOnAllNodes=true"
    )
    return Answer("GateOff", f"the GPUs that would do have a kubelet too old for {EXTENDED_RESOURCE}", details, remedy)


def _of_fitting(case: Case, requests: Sequence[DeviceRequest], fitter: Fitter, node: str) -> Answer:
    details = (_RULES_UNKNOWN if case.rules is None else f"its devices are free on {node}", *_quoted(case))
    if _OTHER_OBSTACLES.search(case.verdict) or (
        case.verdict and not _NO_DEVICES.search(case.verdict) and "ResourceClaim" not in case.verdict
    ):
        return Answer("NotGPUs", "it does not wait for a GPU", details)
    if case.rules is None:
        remedy = "have an administrator bind you to the chart's ClusterRole that ends in -viewer"
        return Answer("Unknown", "this tool cannot tell whether it fits", details, remedy)
    if case.rules and known_bugs.TAINT_RULE_CRASH.affects(case.version):
        return of_bug(known_bugs.TAINT_RULE_CRASH, case.version, "may keep it waiting", *details)
    counted = [
        (ask, it) for request in requests for ask in request.asks for it in fitter.stock.matching(ask) if it.counters
    ]
    rejects_some = any(fitter.constraints.values()) or any(device.is_tainted_for(ask) for ask, device in counted)
    may_leak = known_bugs.LEAKED_COUNTERS.affects(case.version) and counted and rejects_some
    if _NO_DEVICES.search(case.verdict) and may_leak:
        return of_bug(known_bugs.LEAKED_COUNTERS, case.version, "hides a fit", *details)
    return Answer(
        "NotYetTried",
        "it fits now, and the scheduler has yet to try it again",
        details,
        "wait, for five minutes at most",
    )
