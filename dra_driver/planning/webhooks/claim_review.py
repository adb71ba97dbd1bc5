"""The mutating webhook for ResourceClaims and their templates, which enforces their amounts and ResourceQuotas."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

from dra_driver.model.api.shares import USABLE_MEMORY
from dra_driver.model.common.errors import InvalidError, Problem, errors_under
from dra_driver.model.common.names import API_GROUP, EXTENDED_CLASS, GPU_CLASS, TRANSLATED_LABEL
from dra_driver.model.common.objects import Object, controller_of
from dra_driver.model.common.quantity import parse_quantity
from dra_driver.planning.scheduling.device_classes import amounts_of, requests_in
from dra_driver.planning.scheduling.quota import MEMORY_LIMIT, Quotas
from dra_driver.planning.translation.mutation import charged_spec
from dra_driver.planning.webhooks.capacity_mutation import CapacityRules, keep_additions, too_small

QUOTA_CHECKED = f"quota.{API_GROUP}/checked"
"""An admission policy wants this annotation on a claim under a quota, so that none passes while the webhook is down."""

_POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
_EXTENDED_RESOURCE_CLAIM = "resource.kubernetes.io/extended-resource-claim"
_SCHEDULER = "system:kube-scheduler"
_CLAIM_CONTROLLERS = ("system:kube-controller-manager", "system:serviceaccount:kube-system:resource-claim-controller")


@dataclass(frozen=True)
class ClaimContext:
    rules: CapacityRules
    quotas: Quotas
    pod: Callable[[str], Object | None]
    """By name, in the claim's namespace."""


def created(manifest: Object, user: str, context: ClaimContext) -> tuple[Object, Sequence[Problem]]:
    """The object to store, and warnings. Raises InvalidError."""
    path = "spec.spec" if manifest["kind"] == "ResourceClaimTemplate" else "spec"
    with errors_under(path):
        stored, warnings = _reviewed(manifest, user, context)
    return stored, [each.under(path) for each in (*warnings, *too_small(_spec_of(stored), context.rules))]


def _reviewed(manifest: Object, user: str, context: ClaimContext) -> tuple[Object, Sequence[Problem]]:
    is_template = manifest["kind"] == "ResourceClaimTemplate"
    spec = context.rules.created(_spec_of(manifest), is_template=is_template)
    if not is_template:
        _move_to_charged_class(spec, manifest, context.quotas)
    stored = _with_spec(manifest, spec)
    metadata = manifest.get("metadata") or {}
    if not context.quotas.limits or (is_template and TRANSLATED_LABEL in (metadata.get("labels") or ())):
        return stored, ()
    if is_template:
        # A template books nothing, but whoever applies it should learn what its claims will meet.
        return stored, [replace(it, warning=True) for it in context.quotas.check_claim(spec, set())]
    problems = list(context.quotas.check_claim(spec, _charged(manifest, user, context)))
    if errors := [problem for problem in problems if not problem.warning]:
        raise InvalidError(errors)
    if not any(context.quotas.classes.may_be_ours(request["deviceClassName"]) for _, request in requests_in(spec)):
        return stored, problems
    annotations = (metadata.get("annotations") or {}) | {QUOTA_CHECKED: "true"}
    return stored | {"metadata": metadata | {"annotations": annotations}}, problems


def updated(manifest: Object, old: Object) -> Object:
    spec = deepcopy(_spec_of(manifest))
    stored = dict(requests_in(_spec_of(old)))
    for path, request in requests_in(spec):
        was = stored.get(path, {})
        keep_additions(request, was)
        # `kubectl apply` would move the request back, which the API server would refuse as a change.
        if (request["deviceClassName"], was.get("deviceClassName")) == (GPU_CLASS, EXTENDED_CLASS):
            request["deviceClassName"] = EXTENDED_CLASS
    return _with_spec(manifest, spec)


def _move_to_charged_class(spec: Object, claim: Object, quotas: Quotas) -> None:
    """Whole GPUs have two classes, and Kubernetes charges each to another quota. This picks the one that is limited."""
    is_of_a_scheduler = _EXTENDED_RESOURCE_CLAIM in ((claim.get("metadata") or {}).get("annotations") or ())
    if is_of_a_scheduler and quotas.counts_class(GPU_CLASS) and not quotas.counts_class(EXTENDED_CLASS):
        # It has already chosen the devices, so the class decides nothing else. A forgery is charged all the same.
        _move(spec, EXTENDED_CLASS, GPU_CLASS)
    elif quotas.class_to_charge(GPU_CLASS) == EXTENDED_CLASS:
        _move(spec, GPU_CLASS, EXTENDED_CLASS)


def _move(spec: Object, from_class: str, to_class: str) -> None:
    for _, request in requests_in(spec):
        if request["deviceClassName"] == from_class and not request.get("adminAccess"):
            request["deviceClassName"] = to_class


def _spec_of(manifest: Object) -> Object:
    spec: Object = manifest["spec"]["spec"] if manifest["kind"] == "ResourceClaimTemplate" else manifest["spec"]
    return spec


def _with_spec(manifest: Object, spec: Object) -> Object:
    is_template = manifest["kind"] == "ResourceClaimTemplate"
    return manifest | {"spec": manifest["spec"] | {"spec": spec} if is_template else spec}


def _charged(claim: Object, user: str, context: ClaimContext) -> set[str]:
    """The quota resources that the claim's pod was charged for it. A tenant can forge all of a claim but its maker."""
    if user == _SCHEDULER:
        classes = {request["deviceClassName"] for _, request in requests_in(claim["spec"])}
        resources = {context.quotas.classes.ours.get(name) for name in classes if context.quotas.classes.is_ours(name)}
        # A pod can also ask for a class that has no extended resource, by the class's name.
        return {f"requests.{resource}" for resource in resources} if len(resources) == 1 and all(resources) else set()
    owner = controller_of(claim)
    if user not in _CLAIM_CONTROLLERS or not (owner and context.quotas.memory_limit):
        return set()
    pod = context.pod(owner["name"])
    if not pod or pod["metadata"]["uid"] != owner["uid"]:
        return set()
    # A tenant can make a template of the name that the pod has, before the controller does.
    wanted = charged_spec(pod, claim["metadata"].get("annotations", {}).get(_POD_CLAIM_NAME, ""))
    return {MEMORY_LIMIT} if wanted and _bookings(wanted) == _bookings(claim["spec"]) else set()


def _bookings(spec: Object) -> list[Object]:
    """What decides how much a spec books, with the API server's defaults."""

    def booking(path: str, request: Object) -> Object:
        amounts = amounts_of(request)
        return {
            "path": path,
            "class": GPU_CLASS if request["deviceClassName"] == EXTENDED_CLASS else request["deviceClassName"],
            "mode": request.get("allocationMode", "ExactCount"),
            "count": request.get("count", 1),
            "selectors": request.get("selectors") or [],
            "amounts": {name: parse_quantity(it) for name, it in amounts.items() if name != USABLE_MEMORY},
        }

    return [booking(path, request) for path, request in requests_in(spec)]
