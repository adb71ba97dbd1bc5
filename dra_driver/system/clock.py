"""The time, behind one object that a test can replace."""

import threading
import time
from datetime import UTC, datetime


class Clock:
    def time(self) -> float:
        """Seconds since the epoch. It may jump, so deadlines use `monotonic`."""
        return time.time()

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.time(), UTC)

    def monotonic(self) -> float:
        return time.monotonic()

    def monotonic_ns(self) -> int:
        return round(self.monotonic() * 1e9)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wait(self, event: threading.Event, seconds: float | None) -> bool:
        """Whether `event` was set in time."""
        return event.wait(seconds)


SYSTEM_CLOCK = Clock()
