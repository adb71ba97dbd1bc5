"""Looking for processes on MIG partitions between polls, where NVML does not show a partition's work."""

import threading
from collections.abc import Mapping, Set

from dra_driver.model.common.errors import DriverError
from dra_driver.node.devices.gpus import Gpus
from dra_driver.system.clock import Clock
from dra_driver.system.concurrency.waiting import pass_on

_PAUSE_SECONDS = 0.1  # less than it takes to make a CUDA context and end it


class PartitionWatcher:
    """One thread runs it, and any may call the rest."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._due = threading.Event()
        self._watched: tuple[Gpus, Set[str]] | None = None
        self._listed_at: dict[str, Mapping[int | None, float]] = {}

    def watch(self, gpus: Gpus | None, uuids: Set[str]) -> None:
        self._watched = (gpus, uuids) if gpus and uuids else None
        if uuids:
            self._due.set()

    def listed_at(self, uuid: str) -> Mapping[int | None, float]:
        """As `GpuActivity.listed_at`."""
        return self._listed_at.get(uuid, {})

    def run(self, stop: threading.Event) -> None:
        pass_on(stop, self._due)
        while not self._clock.wait(stop, _PAUSE_SECONDS):
            self._due.clear()
            if watched := self._watched:
                for uuid in watched[1]:
                    self._look(watched[0], uuid)
            else:
                self._clock.wait(self._due, None)

    def _look(self, gpus: Gpus, uuid: str) -> None:
        try:
            busy = gpus.busy_instances(uuid)
        except DriverError:
            busy = {None}
        self._listed_at[uuid] = {**self.listed_at(uuid), **dict.fromkeys(busy, self._clock.monotonic())}
