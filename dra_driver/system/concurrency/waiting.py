"""Waiting for something that gives no signal."""

import threading
from collections.abc import Callable

from dra_driver.system.clock import SYSTEM_CLOCK, Clock


def wait_for(done: Callable[[], object], seconds: float, *, every: float, clock: Clock = SYSTEM_CLOCK) -> bool:
    """Whether `done` came true in time."""
    deadline = clock.monotonic() + seconds
    while not done():
        if clock.monotonic() > deadline:
            return False
        clock.sleep(every)
    return True


def pass_on(first: threading.Event, second: threading.Event) -> None:
    """Sets `second` once `first` is set, so that one wait ends with either."""

    def relay() -> None:
        first.wait()
        second.set()

    threading.Thread(target=relay, daemon=True).start()
