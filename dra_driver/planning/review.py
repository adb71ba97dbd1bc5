"""The answer to an AdmissionReview."""

from http import HTTPStatus
from typing import Any

from dra_driver.model.decoding import Lenient, decode
from dra_driver.planning.validation import check_manifest


class _Request(Lenient):
    uid: str
    object: dict[str, Any] | None = None
    old_object: dict[str, Any] | None = None


class _Review(Lenient):
    request: _Request


def answer_review(review: object, driver: str) -> dict[str, Any]:
    """Raises InvalidError unless `review` is one. What is already stored can still be labelled, freed and deleted."""
    request = decode(_Review, review).request
    new, old = request.object, request.old_object
    problems = check_manifest(new, driver) if new and not (old and old.get("spec") == new.get("spec")) else []
    errors = [str(problem) for problem in problems if not problem.warning]
    response = {
        "uid": request.uid,
        "allowed": not errors,
        "warnings": [str(problem) for problem in problems if problem.warning],
    }
    if errors:
        listed = errors[0] if len(errors) == 1 else "".join(f"\n* {error}" for error in errors)
        response["status"] = {"code": HTTPStatus.BAD_REQUEST.value, "reason": "BadRequest", "message": listed}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
