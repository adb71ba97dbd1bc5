"""Writing GPUDevices and claims' status, on a thread that nothing else waits for."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from dra_driver.kube.api import NODES, Api, ApiError, ignoring
from dra_driver.kube.claim_status import find_stored_claim
from dra_driver.kube.devices import DeviceWriter
from dra_driver.model.api.device import STANDING_BY, DeviceStatus
from dra_driver.model.api.maintenance.device_spec import NO_SPEC
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import timestamp
from dra_driver.node.config.cache import NodeCache
from dra_driver.node.config.settings import Settings
from dra_driver.node.lifecycle.mode import Active, PluginMode, Standby
from dra_driver.node.status.collector import NodeStatus, StatusCollector
from dra_driver.planning.recovery.resets import reboot_condition_change, why_reboot
from dra_driver.planning.status.claim_status import ClaimSetup, device_entries
from dra_driver.planning.status.device_objects import UnseenGpus, out_of_service, with_unseen
from dra_driver.system.concurrency.backoff import Attempts

_PARTING_SECONDS = 2


@dataclass
class StatusWriter:
    settings: Settings
    api: Api
    cache: NodeCache
    mode: PluginMode
    collector: StatusCollector
    on_spec: Callable[[], object]
    """Called when a hold, a cordon or a claim's limits have changed."""

    def __post_init__(self) -> None:
        self.due = threading.Event()
        self._wanted: object = None
        self._why_reboot: str | None = None
        self.devices = DeviceWriter(self.api, self._note_change, driver=self.settings.driver, node=self.settings.node)
        self._claims = ClaimStatuses(self.settings, self.api)

    def _note_change(self) -> None:
        before = self._wanted
        specs = {
            uuid: (it.cordons, it.limits) for uuid, it in self.devices.specs({}).items() if it.cordons or it.limits
        }
        self._wanted = self.devices.held(), specs
        if before != self._wanted:
            self.on_spec()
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
                    attempts.make("cannot update the Node", self._ask_for_reboot)
                elif status.is_complete:
                    attempts.make("cannot write GPUDevices", partial(self._publish, current, status))
                    attempts.make("cannot update the Node", self._ask_for_reboot)
                    attempts.make("cannot write a claim's status", partial(self._claims.update, status.setups))
            self.api.clock.wait(self.due, attempts.next_due)

    def _stand_by(self, standby: Standby) -> None:
        """GPUs that are another driver's are not this one's to count. A cordon lasts until the node is retired."""
        specs = self.devices.specs({})
        is_retired = standby.request and standby.request.kind == "Retire"
        known = () if is_retired else self._published()
        kept = (each for each in known if not standby.for_other_driver or specs.get(each.uuid, NO_SPEC).cordons)
        self.devices.publish([out_of_service(each, STANDING_BY, str(standby)) for each in kept], self.cache.node())
        self._why_reboot = None

    def _publish(self, active: Active, node: NodeStatus) -> None:
        seen = [each.status for each in node.gpus]
        specs = self.devices.specs({each.uuid: each.name for each in seen})
        resets = self.collector.resets
        indices = set(range(active.gpus.nvml.count)) - {each.index for each in seen}
        last = {uuid: resets.status_of(uuid) for uuid in specs.keys() - {each.uuid for each in seen}}
        unseen = UnseenGpus(resets.boot_id, indices, active.health_monitor.long_silent(), resets.detached(), last)
        statuses = with_unseen(seen, self._published(), specs, unseen)
        self._why_reboot = why_reboot(statuses, specs, resets.boot_id)
        self.devices.publish(statuses, self.cache.node())

    def _published(self) -> list[DeviceStatus]:
        """With this plugin's address, since another pod may have got that of the plugin which wrote them."""
        now = {"usage_address": self.collector.usage_address}
        for gpu in self.collector.latest.gpus[:1]:
            now["driver_version"] = gpu.status.host.driver_version
        return [it.model_copy(update={"host": it.host.model_copy(update=now)}) for it in self.devices.published()]

    def withdraw_reboot_request(self) -> None:
        """When the plugin stops, since nothing would do so after an uninstall. A successor asks again."""
        if self._why_reboot:
            self._why_reboot = None
            with suppress(DriverError), self.api.time_limit(_PARTING_SECONDS):
                self._ask_for_reboot()

    def _ask_for_reboot(self) -> None:
        """By a condition of the Node, and by a file for kured."""
        sentinel = self.settings.spare_directory / "reboot-required"
        with suppress(OSError):  # the condition does not wait for a disk
            if self._why_reboot:
                sentinel.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                sentinel.touch()
            else:
                sentinel.unlink(missing_ok=True)
        if change := reboot_condition_change(self.cache.node(), self._why_reboot, timestamp(self.api.clock.now())):
            with ignoring(HTTPStatus.CONFLICT):  # the informer is behind, and calls again
                self.api.request("PATCH", f"{NODES}/{self.settings.node}/status", change)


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
