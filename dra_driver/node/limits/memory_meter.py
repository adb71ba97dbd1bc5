"""Measuring shares' memory with NVML when their limiters ask. It needs no API server, and idles while none does."""

import os
import select
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dra_driver.gpu.limiter.files import LimiterFiles
from dra_driver.model.common.errors import DriverError
from dra_driver.model.state.tenant import Measurement
from dra_driver.planning.metrics.attribution import ProcessMemory
from dra_driver.planning.metrics.overruns import measurements
from dra_driver.system.clock import SYSTEM_CLOCK, Clock
from dra_driver.system.concurrency.locks import Locks
from dra_driver.system.concurrency.serial_executor import run_aside

_REVIEW_SECONDS = 10
# A tenant can ask at any rate. A device is measured this many times in a row, and then with pauses.
_BURST = 40
_PAUSE_SECONDS = 0.05
_PIPE_BYTES = 1 << 16


class _Listener(NamedTuple):
    device: str
    descriptor: int


class MemoryMeter:
    def __init__(
        self, state_directory: Path, memory_on: Callable[[str], Iterable[ProcessMemory]], clock: Clock = SYSTEM_CLOCK
    ) -> None:
        """`memory_on` is given the UUID of a GPU or MIG device. It may raise DriverError, and hang for that device."""
        self._files = LimiterFiles(state_directory)
        self._locks = Locks(state_directory / "locks")
        self._clock = clock
        self._memory_on = memory_on
        self._listeners: dict[str, _Listener] = {}
        self._busy: set[str] = set()
        self._rested_at: defaultdict[str, float] = defaultdict(float)
        self._review_due = 0.0
        self._wake = os.eventfd(0, os.EFD_CLOEXEC)
        self.on_request: Callable[[], object] = bool
        """A process also asks when it has news for the suspender."""

    def __del__(self) -> None:
        os.close(self._wake)

    def review(self) -> None:
        """Call when a share has come or gone, or `stop` has been set. It is otherwise noticed within ten seconds."""
        self._review_due = 0
        os.eventfd_write(self._wake, 1)

    def run(self, stop: threading.Event) -> None:
        """Of two plugins that overlap in an upgrade, the second begins when the first has ended."""
        with self._locks.hold(["meter"]):
            try:
                self._review_due = 0
                while not stop.is_set():
                    if self._clock.monotonic() >= self._review_due:
                        self._review_due = self._clock.monotonic() + _REVIEW_SECONDS
                        self._listen(self._devices_of_shares())
                    for device, names in self._wait_for_requests().items():
                        self.on_request()
                        self._busy.add(device)
                        run_aside(partial(self._answer, device, names))
            finally:
                self._listen({})

    def _devices_of_shares(self) -> dict[str, str]:
        tenants = filter(None, map(self._files.tenant, self._files.names()))
        return {tenant.name: tenant.device for tenant in tenants}

    def _listen(self, devices: Mapping[str, str]) -> None:
        """A share may have been made again, so each FIFO is opened anew. It always has a reader meanwhile."""
        before = self._listeners
        self._listeners = {}
        for name, device in devices.items():
            with suppress(OSError):  # it is being removed
                self._listeners[name] = _Listener(device, self._files.open_requests(name))
            if name in before:
                os.close(before.pop(name).descriptor)
        for listener in before.values():
            os.close(listener.descriptor)

    def _wait_for_requests(self) -> dict[str, list[str]]:
        """The names of the shares that ask, by device."""
        names = {each.descriptor: name for name, each in self._listeners.items() if each.device not in self._busy}
        poll = select.poll()
        for descriptor in (self._wake, *names):
            poll.register(descriptor, select.POLLIN)
        asking = defaultdict(list)
        for descriptor, _ in poll.poll(1000 * max(0, self._review_due - self._clock.monotonic())):
            with suppress(BlockingIOError):  # the tenant has read it itself
                os.read(descriptor, _PIPE_BYTES)
            if name := names.get(descriptor):
                asking[self._listeners[name].device].append(name)
        return asking

    def _answer(self, device: str, names: Iterable[str]) -> None:
        """If NVML fails, they are told at once that they hold nothing, and go by their ledgers."""
        began = self._clock.monotonic_ns()
        measured = {}
        try:
            with suppress(DriverError):
                measured = measurements(self._memory_on(device))
            for name in names:
                self._files.answer(name, measured.get(name, Measurement()), began)
            self._rest(device)
        finally:
            self._busy.discard(device)
            os.eventfd_write(self._wake, 1)

    def _rest(self, device: str) -> None:
        now = self._clock.monotonic()
        self._rested_at[device] = max(self._rested_at[device], now - _BURST * _PAUSE_SECONDS) + _PAUSE_SECONDS
        self._clock.sleep(max(0, self._rested_at[device] - now))
