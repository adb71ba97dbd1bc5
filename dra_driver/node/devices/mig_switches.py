"""Which GPUs lately failed to switch MIG mode."""

import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

from dra_driver.planning.slices.offers import MigSwitchStatus
from dra_driver.system.clock import Clock

RETRY_SECONDS = 300


class _Failure(NamedTuple):
    time: float
    waiting: frozenset[str]
    """The UIDs of the claims that need the switch."""


class MigSwitches:
    def __init__(self, on_change: Callable[[], object], clock: Clock) -> None:
        self._on_change = on_change
        self._clock = clock
        self._lock = threading.Lock()
        self._failures: dict[str, _Failure] = {}

    def status(self, uuid: str) -> MigSwitchStatus:
        """Only a try shows whether the obstacle is gone, so the offers come back after a while."""
        if not (failure := self._failures.get(uuid)):
            return MigSwitchStatus.WORKS
        if failure.waiting:
            return MigSwitchStatus.FAILED_WITH_CLAIM_WAITING
        is_recent = self._clock.monotonic() < failure.time + RETRY_SECONDS
        return MigSwitchStatus.FAILED if is_recent else MigSwitchStatus.WORKS

    def failed(self, uuid: str, waiting: Iterable[str]) -> None:
        with self._lock:
            before = self.status(uuid)
            earlier = self._failures.get(uuid, _Failure(0, frozenset())).waiting
            self._failures[uuid] = _Failure(self._clock.monotonic(), earlier.union(waiting))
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
                    self._failures[uuid] = _Failure(when, waiting - {uid})
                    self._on_change()
