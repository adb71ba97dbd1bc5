"""Writing GPUDevices and claims' status, on a thread that nothing else waits for."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from dra_driver.kube.api import Api, ApiError, ignoring
from dra_driver.kube.claim_status import find_stored_claim
from dra_driver.kube.devices import DeviceWriter
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import timestamp
from dra_driver.node.config.cache import NodeCache
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.gpus import Gpus
from dra_driver.node.lifecycle.mode import PluginMode, Standby
from dra_driver.node.status.collector import NodeStatus, StatusCollector
from dra_driver.planning.status.claim_status import ClaimSetup, device_entries
from dra_driver.planning.status.device_objects import out_of_service
from dra_driver.system.concurrency.backoff import Attempts

_UNSEEN = "it has not answered since the plugin started; check it with nvidia-smi"


@dataclass
class StatusWriter:
    settings: Settings
    api: Api
    cache: NodeCache
    mode: PluginMode
    collector: StatusCollector
    on_hold: Callable[[], object]

    def __post_init__(self) -> None:
        self.due = threading.Event()
        self._held: set[str] = set()
        self.devices = DeviceWriter(self.api, self._note_change, driver=self.settings.driver, node=self.settings.node)
        self._claims = ClaimStatuses(self.settings, self.api)

    def _note_change(self) -> None:
        before = self._held
        self._held = self.devices.held()
        if before != self._held:
            self.on_hold()
        self.due.set()

    def run(self, stop: threading.Event) -> None:
        attempts = Attempts(self.api.clock)
        self.devices.informer.start()
        while not stop.is_set():
            self.due.clear()
            current = self.mode.current
            status = self.collector.latest
            if self.cache.synced and self.devices.informer.synced.is_set():
                if isinstance(current, Standby):
                    attempts.make("cannot write GPUDevices", partial(self._stand_by, current))
                elif status.is_complete:
                    attempts.make("cannot write GPUDevices", partial(self._publish, current.gpus, status))
                    attempts.make("cannot write a claim's status", partial(self._claims.update, status.setups))
            self.api.clock.wait(self.due, attempts.next_due)

    def _stand_by(self, standby: Standby) -> None:
        """GPUs that are another driver's are not this one's to count."""
        is_theirs = standby.for_other_driver or (standby.request and standby.request.kind == "Retire")
        known = () if is_theirs else self.devices.published()
        self.devices.publish([out_of_service(it, str(standby), standing_by=True) for it in known], self.cache.node())

    def _publish(self, gpus: Gpus, node: NodeStatus) -> None:
        statuses = [each.status for each in node.gpus]
        seen = {status.name for status in statuses}
        silent = gpus.unknown_indices
        unseen = (each for each in self.devices.published() if each.index in silent and each.name not in seen)
        statuses += [out_of_service(each, _UNSEEN, standing_by=False) for each in unseen]
        self.devices.publish(statuses, self.cache.node())


class ClaimStatuses:
    def __init__(self, settings: Settings, api: Api) -> None:
        self._settings = settings
        self._api = api
        self._told: dict[str, ClaimSetup] = {}

    def update(self, setups: Mapping[str, ClaimSetup]) -> None:
        """`setups` are by claim UID. Makes no request for a claim that has been told, and raises the last failure."""
        ended = {uid: told._replace(by_label={}) for uid, told in self._told.items() if uid not in setups}
        failure = None
        for uid, setup in (ended | dict(setups)).items():
            try:
                if self._told.get(uid) != setup and self._tell(uid, setup):
                    self._told[uid] = setup
            except DriverError as error:
                if isinstance(error, ApiError) and error.is_passing:
                    raise
                failure = error
                if uid in ended:
                    self._told[uid] = setup
        self._told = {uid: told for uid, told in self._told.items() if told.by_label}
        if failure:
            raise failure

    def _tell(self, uid: str, setup: ClaimSetup) -> bool:
        """False if someone else wrote the claim meanwhile."""
        stored = find_stored_claim(self._api, setup.namespace, setup.name)
        claim = stored.as_json() if stored else {}
        if not stored or claim["metadata"]["uid"] != uid:
            return True
        now = timestamp(self._api.clock.now())
        entries = device_entries(claim, self._settings.driver, self._settings.pool_names, setup.by_label, now)
        if entries == claim["status"]["devices"]:
            return True
        with ignoring(HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            stored.write_devices(entries)
            return True
        return False
