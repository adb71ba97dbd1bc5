"""Each GPU's faults: heard as events, and kept on disk for the rest of the boot."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

import structlog

from dra_driver.gpu.nvml_events import Subscription
from dra_driver.model.errors import DriverError
from dra_driver.model.gpu import Gpu
from dra_driver.model.health import Fault, Faults, GpuEvent
from dra_driver.node.gpus import Gpus
from dra_driver.node.settings import Settings
from dra_driver.planning.health import HARMLESS_XIDS, Checkup, standing_faults
from dra_driver.system.files import remove_file, replace_file

log = structlog.get_logger()

_QUIET_POLLS = 30
_MOST_UNREAD = 256


class FaultLog:
    """Of one GPU, for one thread at a time."""

    def __init__(self, settings: Settings, gpus: Gpus, gpu: Gpu, on_event: Callable[[], object]) -> None:
        self._settings = settings
        self._gpus = gpus
        self._gpu = gpu
        self._on_event = on_event
        self._boot_id = settings.driver_roots.boot_id()
        self._path = settings.state_directory / "faults" / f"{gpu.uuid}.json"
        self._unread: deque[GpuEvent] = deque(maxlen=_MOST_UNREAD)
        self._listener: threading.Thread | None = None
        self._faults = self._load()
        self._stored: tuple[Fault, ...] | None = None

    def listen(self) -> None:
        """Starts to, unless it does already. Raises DriverError."""
        if not (self._listener and self._listener.is_alive()):
            subscription = self._gpus.ask(self._gpu.uuid, partial(Subscription, self._gpus.nvml, self._gpu))
            self._listener = threading.Thread(target=self._follow, args=[subscription], daemon=True)
            self._listener.start()

    def take_events(self) -> list[GpuEvent]:
        """Take them before looking at the GPU, so that the look is no older than they are."""
        return [self._unread.popleft() for _ in range(len(self._unread))]

    def review(self, events: list[GpuEvent], checkup: Checkup) -> tuple[Fault, ...]:
        quiet_seconds = _QUIET_POLLS * self._settings.poll_seconds
        self._faults = standing_faults(self._faults, events, checkup, quiet_seconds=quiet_seconds)
        if self._faults != self._stored:
            with suppress(OSError):  # tried again at the next review
                self._store()
        return self._faults

    def _follow(self, subscription: Subscription) -> None:
        """Ends with the first error, which the next look at the GPU then finds too."""
        with closing(subscription), suppress(DriverError):
            while True:
                event = subscription.next()
                if event.xid in HARMLESS_XIDS or event.xid in self._settings.ignored_xids:
                    log.debug("ignoring an XID", gpu=self._gpu.name, xid=event.xid)
                elif event not in self._unread.copy():
                    self._unread.append(event)
                    self._on_event()

    def _load(self) -> tuple[Fault, ...]:
        with suppress(OSError, ValueError):
            stored = Faults.model_validate_json(self._path.read_bytes())
            return stored.faults if stored.boot_id == self._boot_id else ()
        return ()

    def _store(self) -> None:
        if self._faults:
            self._path.parent.mkdir(exist_ok=True)
            replace_file(self._path, Faults(boot_id=self._boot_id, faults=self._faults).model_dump_json(), mode=0o600)
        else:
            remove_file(self._path)
        self._stored = self._faults
