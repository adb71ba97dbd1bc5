"""The answers to AdmissionReviews."""

from base64 import b64encode
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from http import HTTPStatus
from typing import Any

import jsonpatch
from pydantic import Field

from dra_driver.model.api.teams.admission import FIELD_MANAGER
from dra_driver.model.common.decoding import Lenient
from dra_driver.model.common.errors import DriverError, InvalidError, Problem, abridged, refuse
from dra_driver.model.common.objects import Object, annotations_of
from dra_driver.planning.queueing.gate import GateContext, with_gate
from dra_driver.planning.scheduling.scoring import gate
from dra_driver.planning.scheduling.scoring.pod_placement import placement_of, placement_warnings
from dra_driver.planning.translation import mutation
from dra_driver.planning.translation.pods import TranslationContext
from dra_driver.planning.webhooks import claim_review
from dra_driver.planning.webhooks.allocation_review import AllocationContext, why_refused
from dra_driver.planning.webhooks.claim_review import ClaimContext
from dra_driver.planning.webhooks.rollback_review import STORAGE_VERSION, StoredState, storage_version_in, why_unsafe
from dra_driver.planning.webhooks.validation import check_manifest


class _User(Lenient):
    username: str = ""


class AdmissionRequest(Lenient):
    uid: str
    user_info: _User = _User()
    namespace: str = ""
    dry_run: bool = False
    options: dict[str, Any] = Field(default_factory=dict)
    object: dict[str, Any] | None = None
    old_object: dict[str, Any] | None = None


class AdmissionReview(Lenient):
    request: AdmissionRequest


def answer_review(request: AdmissionRequest, driver: str, gates: Set[str]) -> Object:
    """What is already stored can still be labelled, freed and deleted."""
    new = request.object
    old = request.old_object
    is_changed = new and not (old and old.get("spec") == new.get("spec"))
    return _answer(request, check_manifest(new, driver, gates) if is_changed else [])


def answer_pod_review(
    request: AdmissionRequest,
    context_in: Callable[[str], TranslationContext],
    on_translated: Callable[[str, Object], None],
) -> Object:
    """Both functions take a namespace. A DriverError of `context_in` refuses."""
    pod = request.object or {}
    old = request.old_object
    try:
        context = context_in(request.namespace)
        new, warnings = (mutation.updated(pod, old, context), ()) if old else mutation.created(pod, context)
    except InvalidError as error:
        return _answer(request, error.problems)
    except DriverError as error:
        return _answer(request, [Problem("", str(error))], HTTPStatus.SERVICE_UNAVAILABLE)
    if not (old or request.dry_run):
        on_translated(request.namespace, new)
    return _changing(request, new, warnings)


def answer_claim_review(request: AdmissionRequest, context_in: Callable[[str], ClaimContext]) -> Object:
    """Raises InvalidError unless it is of a claim or a template. `context_in` may raise DriverError."""
    manifest = request.object or {}
    old = request.old_object
    try:
        if old:
            return _changing(request, claim_review.updated(manifest, old), ())
        user = request.user_info.username
        return _changing(request, *claim_review.created(manifest, user, context_in(request.namespace)))
    except InvalidError as error:
        return _answer(request, error.problems, HTTPStatus.FORBIDDEN)
    except (KeyError, TypeError, AttributeError):
        refuse("request.object", "is not a claim or a template")


def answer_gate_review(request: AdmissionRequest, context_in: Callable[[str], GateContext]) -> Object:
    """Raises InvalidError unless it is of a pod. `context_in` may raise DriverError."""
    pod = request.object or {}
    try:
        context = context_in(request.namespace)
        warnings = placement_warnings(annotations_of(pod), is_steered=context.teams.is_steered(request.namespace))
        own = mutation.templates_of(pod)  # they may not be stored yet
        complete = replace(
            context, spec_of=lambda it: own.get(it.get("resourceClaimTemplateName", "")) or context.spec_of(it)
        )
        return _changing(request, with_gate(pod, complete), abridged(warnings))
    except (KeyError, TypeError, AttributeError):
        refuse("request.object", "is not a pod")


def answer_allocation_review(request: AdmissionRequest, context_in: Callable[[str], AllocationContext]) -> Object:
    """Raises InvalidError unless it is of a claim. `context_in` may raise DriverError."""
    try:
        is_own = request.options.get("fieldManager") == FIELD_MANAGER
        why = why_refused(request.object or {}, context_in(request.namespace), is_of_the_controller=is_own)
    except (KeyError, TypeError, AttributeError):
        refuse("request.object", "is not a claim")
    return _answer(request, [Problem("", why)] if why else [], HTTPStatus.FORBIDDEN)


def answer_steering_review(request: AdmissionRequest, is_steering: Callable[..., bool]) -> Object:
    """Raises InvalidError unless it is of a pod."""
    pod = request.object or {}
    try:
        is_wanted = is_steering(has_placement=bool(placement_of(annotations_of(pod))))
        return _changing(request, gate.admitted(pod, is_steering=is_wanted), ())
    except (KeyError, TypeError, AttributeError):
        refuse("request.object", "is not a pod")


def refusal(uid: str, why: str) -> Object:
    return _answer(AdmissionRequest(uid=uid), [Problem("", why)])


def _changing(request: AdmissionRequest, new: Object, warnings: Sequence[Problem]) -> Object:
    answer = _answer(request, warnings)
    if new != request.object:
        patch = jsonpatch.make_patch(request.object or {}, new)
        answer["response"] |= {"patchType": "JSONPatch", "patch": b64encode(patch.to_string().encode()).decode()}
    return answer


def answer_uninstall_review(request: AdmissionRequest, holders: Callable[[], Sequence[str]]) -> Object:
    """Of the object that helm makes before it deletes anything."""
    try:
        count = len(holders())
    except DriverError as error:
        return _answer(request, [Problem("", str(error))], HTTPStatus.SERVICE_UNAVAILABLE)
    if not count:
        return _answer(request, [])
    # No names, since any pod can call a webhook.
    message = (
        f"pods that hold GPUs: {count}. Without the driver they could never end. `kubectl gpu top pod -A` lists them. "
        "Delete them first, or force it with --no-hooks"
    )
    return _answer(request, [Problem("", message)], HTTPStatus.FORBIDDEN)


def answer_rollback_review(request: AdmissionRequest, state: Callable[[], StoredState]) -> Object:
    """Raises InvalidError unless it is of the Secret that helm makes for an upgrade or a rollback."""
    is_earlier = storage_version_in(request.object or {}) < STORAGE_VERSION
    try:
        why = why_unsafe(state()) if is_earlier else None
    except DriverError as error:
        return _answer(request, [Problem("", str(error))], HTTPStatus.SERVICE_UNAVAILABLE)
    return _answer(request, [Problem("", why)] if why else [], HTTPStatus.FORBIDDEN)


def _answer(
    request: AdmissionRequest, problems: Sequence[Problem], refusal: HTTPStatus = HTTPStatus.BAD_REQUEST
) -> Object:
    errors = [str(problem) for problem in problems if not problem.warning]
    response = {
        "uid": request.uid,
        "allowed": not errors,
        "warnings": [str(problem) for problem in problems if problem.warning],
    }
    if errors:
        listed = errors[0] if len(errors) == 1 else "".join(f"\n* {error}" for error in errors)
        response["status"] = {"code": refusal.value, "reason": refusal.phrase.replace(" ", ""), "message": listed}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
