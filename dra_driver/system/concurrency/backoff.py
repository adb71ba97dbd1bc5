"""Growing pauses between tries."""

import random

from dra_driver.system.clock import SYSTEM_CLOCK, Clock


class Backoff:
    """Each pause is partly left to chance, so that nodes which failed together do not come back together."""

    def __init__(self, first: float, longest: float, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self._first = first
        self._longest = longest
        self.reset()

    def reset(self) -> None:
        self._pause = self._first
        self._due = float("-inf")

    def failed(self) -> float:
        """The pause that now begins."""
        pause = self._pause * random.uniform(0.5, 1)
        self._pause = min(2 * self._pause, self._longest)
        self._due = self._clock.monotonic() + pause
        return pause

    @property
    def remaining(self) -> float:
        """0 once the next try is due."""
        return max(0.0, self._due - self._clock.monotonic())
