"""Backoff for recurring work: after a failure it is skipped, for longer each time."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import structlog

from dra_driver.model.common.errors import DriverError
from dra_driver.system.clock import SYSTEM_CLOCK, Clock
from dra_driver.system.concurrency.backoff import Backoff
from dra_driver.system.notices import Notices

log = structlog.get_logger()

_PAUSE_SECONDS = (0.5, 30)


class Attempts:
    def __init__(self, clock: Clock = SYSTEM_CLOCK) -> None:
        self._backoffs: dict[str, Backoff] = defaultdict(partial(Backoff, *_PAUSE_SECONDS, clock))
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
        except DriverError as error:
            self._notices.say(failure, (str(error),))
            backoff.failed()
        except Exception:
            log.exception(failure)
            backoff.failed()
        else:
            self._notices.say(failure, ())
            backoff.reset()
