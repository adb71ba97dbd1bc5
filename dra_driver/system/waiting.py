"""Waiting for something that gives no signal."""

import time
from collections.abc import Callable


def wait_for(done: Callable[[], object], seconds: float, *, every: float) -> bool:
    """Whether `done` came true in time."""
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(every)
    return True
