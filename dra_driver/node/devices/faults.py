"""Each GPU's faults: read from NVML's events, and kept on disk for the rest of the boot."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from dra_driver.gpu.kernel_log import KernelLog
from dra_driver.gpu.nvml.events import Subscription
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.model.hardware.xids import APPLICATION_XIDS, MEMORY_XIDS, is_fatal
from dra_driver.model.state.health import Fault, Faults, GpuEvent
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.gpus import Gpus
from dra_driver.planning.recovery.health import HealthObservation, active_faults
from dra_driver.system.concurrency.workers import supervise
from dra_driver.system.files import read_model, remove_file, replace_file
from dra_driver.system.logs import log

QUIET_POLLS = 30
_MOST_UNREAD = 256


def _path_of(settings: Settings, uuid: str) -> Path:
    return settings.state_directory / "faults" / f"{uuid}.json"


def forget_faults(settings: Settings, uuid: str) -> None:
    """Of a GPU that is detached, and so has no FaultLog."""
    remove_file(_path_of(settings, uuid))


def _events_of(subscription: Subscription, kernel_log: KernelLog) -> Iterator[GpuEvent]:
    """Ends with the first error, which the next health check then finds too."""
    with closing(subscription), closing(kernel_log), suppress(DriverError):
        while True:
            event = subscription.next()
            yield replace(event, pod_uids=kernel_log.faulting_pods(event)) if event.xid in APPLICATION_XIDS else event


class FaultLog:
    """Of one GPU, for one thread at a time."""

    def __init__(self, settings: Settings, gpus: Gpus, gpu: Gpu, on_event: Callable[[], object]) -> None:
        self._settings = settings
        self._gpus = gpus
        self._gpu = gpu
        self._on_event = on_event
        self._boot_id = settings.driver_roots.boot_id()
        self._path = _path_of(settings, gpu.uuid)
        self._unread: deque[GpuEvent] = deque(maxlen=_MOST_UNREAD)
        self._harmless: deque[GpuEvent] = deque(maxlen=_MOST_UNREAD)  # apart, so that they push out no fatal one
        self._listener: threading.Thread | None = None
        self._faults = self._load()
        self._stored: tuple[Fault, ...] | None = None

    def listen(self) -> None:
        """Starts to, unless it does already. Raises DriverError."""
        if not (self._listener and self._listener.is_alive()):
            subscription = self._gpus.ask(self._gpu.uuid, partial(Subscription, self._gpus.nvml, self._gpu))
            kernel_log = KernelLog(self._gpus.nvml.root, self._gpu)
            follow = partial(self._follow, _events_of(subscription, kernel_log))
            self._listener = supervise(f"events of {self._gpu.name}", follow, threading.Event())

    def take_events(self) -> list[GpuEvent]:
        """Take them before looking at the GPU, so that the look is no older than they are."""
        return [self._unread.popleft() for _ in range(len(self._unread))]

    def take_harmless_events(self) -> list[GpuEvent]:
        """Those that are no fault of the GPU's, and that someone should be told of."""
        return [self._harmless.popleft() for _ in range(len(self._harmless))]

    def review(self, events: list[GpuEvent], observation: HealthObservation) -> tuple[Fault, ...]:
        quiet_seconds = QUIET_POLLS * self._settings.poll_seconds
        self._faults = active_faults(self._faults, events, observation, quiet_seconds=quiet_seconds)
        if self._faults != self._stored:
            with suppress(OSError):  # tried again at the next review
                self._store()
        return self._faults

    def _follow(self, events: Iterator[GpuEvent], _stop: threading.Event) -> None:
        for event in events:
            if self._is_fault(event.xid):
                self._note(event, self._unread)
            elif event.xid in APPLICATION_XIDS.union(MEMORY_XIDS) - self._settings.ignored_xids:
                self._note(event, self._harmless)
            else:
                log.debug("ignoring an XID", gpu=self._gpu.name, xid=event.xid)

    def _is_fault(self, xid: int | None) -> bool:
        return xid is None or (is_fatal(xid, self._gpu.driver_version) and xid not in self._settings.ignored_xids)

    def _note(self, event: GpuEvent, unread: deque[GpuEvent]) -> None:
        if event not in unread.copy():
            unread.append(event)
            self._on_event()

    def _load(self) -> tuple[Fault, ...]:
        stored = read_model(Faults, self._path)
        faults = stored.faults if stored and stored.boot_id == self._boot_id else ()
        # An earlier plugin may have counted more XIDs as faults.
        return tuple(fault for fault in faults if self._is_fault(fault.xid))

    def _store(self) -> None:
        if self._faults:
            self._path.parent.mkdir(exist_ok=True)
            replace_file(self._path, Faults(boot_id=self._boot_id, faults=self._faults).model_dump_json(), mode=0o600)
        else:
            remove_file(self._path)
        self._stored = self._faults
