"""Waiting for something that gives no signal."""

import threading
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


def pass_on(first: threading.Event, second: threading.Event) -> None:
    """Sets `second` once `first` is set, so that one wait ends with either."""

    def relay() -> None:
        first.wait()
        second.set()

    threading.Thread(target=relay, daemon=True).start()
