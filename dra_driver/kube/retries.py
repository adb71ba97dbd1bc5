"""Whether to send a request again that a busy API server has turned away, and when."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from http import HTTPStatus

MOST_RETRIES = 10  # as client-go

_LONGEST_SECONDS = 60  # an overloaded API server asks for pauses of up to 32
_DEFAULT_PAUSE_SECONDS = 1

_deadline = ContextVar("deadline", default=float("inf"))


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """No request of this thread is sent again after that long."""
    token = _deadline.set(min(_deadline.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def request_deadline() -> float:
    """For a request that begins now."""
    return min(_deadline.get(), time.monotonic() + _LONGEST_SECONDS)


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
