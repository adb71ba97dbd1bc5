"""The mutating webhook for ResourceClaims and their templates, which enforces their amounts, quotas and pools."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

from dra_driver.model.api.teams.admission import COUNTED_LABEL
from dra_driver.model.common.errors import InvalidError, Problem, errors_under, refuse
from dra_driver.model.common.names import API_GROUP, EXTENDED_CLASS, GPU_CLASS, TRANSLATED_LABEL
from dra_driver.model.common.objects import Object
from dra_driver.planning.scheduling.device_classes import requests_in
from dra_driver.planning.scheduling.quota import Quotas
from dra_driver.planning.translation.cel import Selectors, among
from dra_driver.planning.webhooks.capacity_mutation import CapacityRules, keep_additions, too_small

QUOTA_CHECKED = f"quota.{API_GROUP}/checked"
"""An admission policy wants this annotation on a claim under a quota, so that none passes while the webhook is down."""

KEPT_FOR_OTHERS = "// GPUPools that are kept for other namespaces\n"
_EXTENDED_RESOURCE_CLAIM = "resource.kubernetes.io/extended-resource-claim"
_SCHEDULER = "system:kube-scheduler"


@dataclass(frozen=True)
class ClaimContext:
    rules: CapacityRules
    quotas: Quotas
    is_counted: bool = False
    """The driver counts the namespace's claims against a quota."""
    closed_pools: Sequence[str] = ()


def created(manifest: Object, user: str, context: ClaimContext) -> tuple[Object, Sequence[Problem]]:
    """The object to store, and warnings. Raises InvalidError."""
    path = "spec.spec" if manifest["kind"] == "ResourceClaimTemplate" else "spec"
    with errors_under(path):
        stored, warnings = _reviewed(manifest, user, context)
    return stored, [each.under(path) for each in (*warnings, *too_small(_spec_of(stored), context.rules))]


def _reviewed(manifest: Object, user: str, context: ClaimContext) -> tuple[Object, Sequence[Problem]]:
    is_template = manifest["kind"] == "ResourceClaimTemplate"
    quotas = context.quotas
    written = _spec_of(manifest) if is_template else _without_pools(_spec_of(manifest))
    spec = context.rules.created(written, is_template=is_template)
    metadata = manifest.get("metadata") or {}
    if is_template:
        # A template books nothing, but whoever applies it should learn what its claims will meet.
        problems = () if TRANSLATED_LABEL in (metadata.get("labels") or ()) else quotas.check_claim(spec)
        return _with_spec(manifest, spec), [replace(each, warning=True) for each in problems]
    if _EXTENDED_RESOURCE_CLAIM in (metadata.get("annotations") or ()):
        _move_to_charged_class(spec, quotas)
    else:
        _keep_off_pools(spec, context)
    if errors := list(quotas.check_claim(spec, _charged(manifest, user, quotas))):
        raise InvalidError(errors)
    if any(quotas.classes.may_be_ours(request["deviceClassName"]) for _, request in requests_in(spec)):
        if quotas.limits:
            metadata = metadata | {"annotations": (metadata.get("annotations") or {}) | {QUOTA_CHECKED: "true"}}
        if context.is_counted:
            metadata = metadata | {"labels": (metadata.get("labels") or {}) | {COUNTED_LABEL: "true"}}
    return _with_spec(manifest, spec) | ({"metadata": metadata} if metadata else {}), ()


def updated(manifest: Object, old: Object) -> Object:
    """`kubectl apply` takes out what was added to a request, which the API server would refuse as a change."""
    spec = deepcopy(_spec_of(manifest))
    stored = dict(requests_in(_spec_of(old)))
    for path, request in requests_in(spec):
        was = stored.get(path, {})
        own = _own_selectors(was)
        keep_additions(request, was | {"selectors": own})
        if was.get("selectors") and own == (request.get("selectors") or []):
            request["selectors"] = was["selectors"]
    return _with_spec(manifest, spec)


def _own_selectors(request: Object) -> list[Object]:
    return [it for it in request.get("selectors") or () if not it["cel"]["expression"].startswith(KEPT_FOR_OTHERS)]


def _without_pools(spec: Object) -> Object:
    """A claim comes to this webhook up to four times, and may be a copy of one that is stored."""
    spec = deepcopy(spec)
    for _, request in requests_in(spec):
        if request.get("selectors"):
            request["selectors"] = _own_selectors(request)
    return spec


def _keep_off_pools(spec: Object, context: ClaimContext) -> None:
    """Otherwise the scheduler would choose such a pool's GPUs again and again, and be refused each time."""
    classes = context.rules.classes
    for path, request in classes.requests_in(spec) if context.closed_pools else ():
        pool = classes.pool_of(request["deviceClassName"])
        if pool in context.closed_pools and not request.get("adminAccess"):
            refuse(f"{path}.deviceClassName", f"GPUPool {pool} is kept for other namespaces, by its namespaceSelector")
        if not (pool or request.get("adminAccess")):
            attribute = Selectors(classes.driver).pool
            selector = {"cel": {"expression": f"{KEPT_FOR_OTHERS}!({attribute} {among(context.closed_pools)})"}}
            request["selectors"] = [*(request.get("selectors") or ()), selector]


def _move_to_charged_class(spec: Object, quotas: Quotas) -> None:
    """The scheduler has already chosen its claim's devices, so the class decides only which quota is charged."""
    if quotas.counts_class(GPU_CLASS) and not quotas.counts_class(EXTENDED_CLASS):
        for _, request in requests_in(spec):
            if request["deviceClassName"] == EXTENDED_CLASS and not request.get("adminAccess"):
                request["deviceClassName"] = GPU_CLASS


def _spec_of(manifest: Object) -> Object:
    spec: Object = manifest["spec"]["spec"] if manifest["kind"] == "ResourceClaimTemplate" else manifest["spec"]
    return spec


def _with_spec(manifest: Object, spec: Object) -> Object:
    is_template = manifest["kind"] == "ResourceClaimTemplate"
    return manifest | {"spec": manifest["spec"] | {"spec": spec} if is_template else spec}


def _charged(claim: Object, user: str, quotas: Quotas) -> set[str]:
    """The quota resources that the claim's pod was charged for it. A tenant can forge all of a claim but its maker."""
    classes = {request["deviceClassName"] for _, request in requests_in(claim["spec"])}
    resources = {quotas.classes.ours.get(name) for name in classes if quotas.classes.is_ours(name)}
    # A pod can also ask for a class that has no extended resource, by the class's name.
    is_charged = user == _SCHEDULER and len(resources) == 1 and all(resources)
    return {f"requests.{resource}" for resource in resources} if is_charged else set()
