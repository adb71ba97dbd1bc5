"""Which GPUs lately failed to switch MIG mode."""

import threading
import time
from collections.abc import Callable, Iterable

from dra_driver.planning.slices.offers import MigSwitchStatus

RETRY_SECONDS = 300


class MigSwitches:
    def __init__(self, on_change: Callable[[], object], clock: Callable[[], float] = time.monotonic) -> None:
        self._on_change = on_change
        self._clock = clock
        self._lock = threading.Lock()
        self._failures: dict[str, tuple[float, frozenset[str]]] = {}

    def status(self, uuid: str) -> MigSwitchStatus:
        """Only a try shows whether the obstacle is gone, so the offers come back after a while."""
        if not (failure := self._failures.get(uuid)):
            return MigSwitchStatus.WORKS
        when, waiting = failure
        if waiting:
            return MigSwitchStatus.FAILED_WITH_CLAIM_WAITING
        return MigSwitchStatus.FAILED if self._clock() < when + RETRY_SECONDS else MigSwitchStatus.WORKS

    def failed(self, uuid: str, waiting: Iterable[str]) -> None:
        with self._lock:
            before = self.status(uuid)
            _, earlier = self._failures.get(uuid, (0, frozenset[str]()))
            self._failures[uuid] = (self._clock(), earlier.union(waiting))
        if self.status(uuid) != before:
            self._on_change()

    def worked(self, uuid: str) -> None:
        with self._lock:
            if self._failures.pop(uuid, None):
                self._on_change()

    def stop_waiting(self, uid: str) -> None:
        """The claim has been prepared after all, or is gone."""
        with self._lock:
            for uuid, (when, waiting) in self._failures.items():
                if uid in waiting:
                    self._failures[uuid] = (when, waiting - {uid})
                    self._on_change()
