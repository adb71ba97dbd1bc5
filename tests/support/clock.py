"""Clocks for tests, on which a timeout takes no real time."""

import threading
import time
from math import inf

from dra_driver.system.clock import Clock

_POLL_SECONDS = 0.002


class FakeClock(Clock):
    """Stands still until the test calls `advance`. A thread that sleeps or waits is blocked until then."""

    def __init__(self, epoch=None):
        """`epoch` is the wall time to begin at, which is the real one by default."""
        self._epoch = time.time() if epoch is None else epoch
        self._elapsed = 0.0
        self._lock = threading.Lock()
        self.pauses = []
        """The seconds of each sleep, and of each wait with a timeout."""

    def advance(self, seconds):
        with self._lock:
            self._elapsed += seconds

    def time(self):
        return self._epoch + self._elapsed

    def monotonic(self):
        return 1000 + self._elapsed

    def sleep(self, seconds):
        self.wait(threading.Event(), seconds)

    def wait(self, event, seconds):
        deadline = inf if seconds is None else self._elapsed + seconds
        if seconds is not None:
            self.pauses.append(seconds)
        while self._elapsed < deadline and not event.wait(_POLL_SECONDS):
            pass
        return event.is_set()


class SkippingClock(FakeClock):
    """Each sleep, and each wait with a timeout, moves the time on and returns at once. For code on one thread."""

    def wait(self, event, seconds):
        if seconds is None or event.is_set():
            return event.wait()
        self.pauses.append(seconds)
        self.advance(seconds)
        return False
