"""Threads that last as long as the process."""

import threading
import time
from collections.abc import Callable

import structlog

from dra_driver.system.concurrency.backoff import Backoff

log = structlog.get_logger()

Worker = Callable[[threading.Event], None]

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30


def supervise(worker: Worker, stop: threading.Event) -> threading.Thread:
    """Runs it until `stop`, and again whenever an exception ends it."""

    def run() -> None:
        backoff = Backoff(_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        while not stop.wait(backoff.remaining):
            began = time.monotonic()
            try:
                worker(stop)
                return
            except Exception:
                log.exception("a worker failed, and starts again", worker=worker.__qualname__)
            if time.monotonic() > began + _LONGEST_PAUSE_SECONDS:
                backoff.reset()
            backoff.failed()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread
