"""Threads that last as long as the process, and start again when an exception ends them."""

import errno
import threading
from collections.abc import Callable
from math import inf

from dra_driver.model.common.errors import DriverError
from dra_driver.system.clock import SYSTEM_CLOCK, Clock
from dra_driver.system.concurrency.backoff import Backoff
from dra_driver.system.logs import log

Work = Callable[[threading.Event], object]

_PAUSE_SECONDS = (0.5, 30)
_RECOVERY_SECONDS = 120  # a run that lasts this long clears the failures before it
_MOST_CRASHES = 5


def _is_from_outside(error: Exception) -> bool:
    """No restart mends the API server or the disk. It does mend a leak of descriptors."""
    return isinstance(error, DriverError) or (isinstance(error, OSError) and error.errno != errno.EMFILE)


class Worker(threading.Thread):
    """Runs `work` until it returns or `stop` is set."""

    def __init__(self, name: str, work: Work, stop: threading.Event, clock: Clock = SYSTEM_CLOCK) -> None:
        super().__init__(name=name, daemon=True)
        self._work = work
        self._stopping = stop
        self._clock = clock
        self._crashes = 0
        self._began = inf

    @property
    def keeps_crashing(self) -> bool:
        return self._crashes >= _MOST_CRASHES and not self._has_recovered()

    def run(self) -> None:
        backoff = Backoff(*_PAUSE_SECONDS, self._clock)
        while not self._clock.wait(self._stopping, backoff.remaining):
            self._began = self._clock.monotonic()
            try:
                self._work(self._stopping)
                return
            except Exception as error:
                log.exception("a worker failed, and starts again", worker=self.name)
                if self._has_recovered():
                    self._crashes = 0
                    backoff.reset()
                if not _is_from_outside(error):
                    self._crashes += 1
                backoff.failed()
            finally:
                self._began = inf

    def _has_recovered(self) -> bool:
        return self._clock.monotonic() > self._began + _RECOVERY_SECONDS


def supervise(name: str, work: Work, stop: threading.Event, clock: Clock = SYSTEM_CLOCK) -> Worker:
    worker = Worker(name, work, stop, clock)
    worker.start()
    return worker


def crashing_workers() -> list[str]:
    """The names of this process's workers that keep crashing."""
    return [each.name for each in threading.enumerate() if isinstance(each, Worker) and each.keeps_crashing]
