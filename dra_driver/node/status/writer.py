"""Writing GPUDevices and claims' status, on a thread that nothing else waits for."""

import threading
from collections.abc import Callable
from functools import partial

from dra_driver.kube.api import Api
from dra_driver.kube.devices import DeviceWriter
from dra_driver.node.config.cache import NodeCache
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.gpus import Gpus
from dra_driver.node.lifecycle.mode import PluginMode, Standby
from dra_driver.node.status.claim_statuses import ClaimStatuses
from dra_driver.node.status.collector import NodeStatus, StatusCollector
from dra_driver.planning.status.device_objects import out_of_service
from dra_driver.system.concurrency.attempts import Attempts

_UNSEEN = "it has not answered since the plugin started; check it with nvidia-smi"


class StatusWriter:
    def __init__(
        self,
        settings: Settings,
        api: Api,
        cache: NodeCache,
        mode: PluginMode,
        collector: StatusCollector,
        on_hold: Callable[[], object],
    ) -> None:
        self._clock = api.clock
        self._cache = cache
        self._mode = mode
        self._collector = collector
        self.due = threading.Event()
        self._on_hold = on_hold
        self._held: set[str] = set()
        self._devices = DeviceWriter(api, self._note_change, driver=settings.driver, node=settings.node)
        self._claims = ClaimStatuses(settings, api)

    def held(self) -> set[str]:
        """The names of the GPUs that are to offer nothing for now."""
        return self._devices.held()

    def _note_change(self) -> None:
        before = self._held
        self._held = self.held()
        if before != self._held:
            self._on_hold()
        self.due.set()

    def run(self, stop: threading.Event) -> None:
        attempts = Attempts(self._clock)
        self._devices.informer.start()
        while not stop.is_set():
            self.due.clear()
            current = self._mode.current
            status = self._collector.latest
            if self._cache.synced and self._devices.informer.synced.is_set():
                if isinstance(current, Standby):
                    attempts.make("cannot write GPUDevices", partial(self._stand_by, current))
                elif status.is_complete:
                    attempts.make("cannot write GPUDevices", partial(self._publish, current.gpus, status))
                    attempts.make("cannot write a claim's status", partial(self._claims.update, status.setups))
            self._clock.wait(self.due, attempts.next_due)

    def _stand_by(self, standby: Standby) -> None:
        """GPUs that are another driver's are not this one's to count."""
        is_theirs = standby.for_other_driver or (standby.request and standby.request.kind == "Retire")
        known = () if is_theirs else self._devices.published()
        self._devices.publish([out_of_service(it, str(standby), standing_by=True) for it in known], self._cache.node())

    def _publish(self, gpus: Gpus, node: NodeStatus) -> None:
        statuses = [each.status for each in node.gpus]
        seen = {status.name for status in statuses}
        silent = gpus.unknown_indices
        unseen = (each for each in self._devices.published() if each.index in silent and each.name not in seen)
        statuses += [out_of_service(each, _UNSEEN, standing_by=False) for each in unseen]
        self._devices.publish(statuses, self._cache.node())
