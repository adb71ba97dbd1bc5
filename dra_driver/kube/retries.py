"""Whether to send a request again that a busy API server has turned away, and when."""

import json
from http import HTTPStatus

MOST_RETRIES = 10  # as client-go
LONGEST_RETRY_SECONDS = 60  # an overloaded API server asks for pauses of up to 32

_DEFAULT_PAUSE_SECONDS = 1


def pause_after(path: str, status: int, retry_after: str, body: bytes) -> int | None:
    """In seconds. None if the answer is final."""
    asked = int(retry_after) if retry_after.isdecimal() and len(retry_after) < 10 else None
    if status != HTTPStatus.TOO_MANY_REQUESTS:
        return asked if status >= HTTPStatus.INTERNAL_SERVER_ERROR else None
    # A disruption budget refuses with this status too, and so do webhooks that guard pods. Those ask for no pause.
    if path.endswith("/eviction") and (asked is None or _names_a_budget(body)):
        return None
    return _DEFAULT_PAUSE_SECONDS if asked is None else asked


def _names_a_budget(body: bytes) -> bool:
    try:
        return any(cause["reason"] == "DisruptionBudget" for cause in json.loads(body)["details"]["causes"])
    except (ValueError, KeyError, TypeError):
        return False
