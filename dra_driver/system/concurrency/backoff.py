"""Growing pauses between tries."""

import random
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from dra_driver.model.common.errors import DriverError
from dra_driver.system.clock import SYSTEM_CLOCK, Clock
from dra_driver.system.logs import Notices, log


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


class Attempts:
    """For recurring work: after a failure it is skipped, for longer each time."""

    def __init__(self, clock: Clock = SYSTEM_CLOCK, first: float = 0.5, longest: float = 30) -> None:
        self._backoffs: dict[str, Backoff] = defaultdict(partial(Backoff, first, longest, clock))
        self._notices = Notices()

    @property
    def next_due(self) -> float | None:
        """Seconds until the first pause ends, if there is one."""
        return min(filter(None, (backoff.remaining for backoff in self._backoffs.values())), default=None)

    def make(self, failure: str, work: Callable[[], None]) -> None:
        """`failure` is what the log says, and tells one kind of work from another."""
        backoff = self._backoffs[failure]
        if backoff.remaining:
            return
        try:
            work()
        except (DriverError, OSError) as error:
            self._notices.say(failure, (str(error),))
            backoff.failed()
        except Exception:
            log.exception(failure)
            backoff.failed()
        else:
            self._notices.say(failure, ())
            backoff.reset()
