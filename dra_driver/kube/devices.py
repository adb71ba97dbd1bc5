"""Keeping one node's GPUDevices in the API server."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus

from dra_driver.kube.api import DEVICES, Api, ApiError
from dra_driver.kube.informer import Informer
from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.api.hold import is_held
from dra_driver.model.common.objects import Object
from dra_driver.planning.status.device_objects import plan_device_writes
from dra_driver.system.memo import Memo


class DeviceWriter:
    def __init__(self, api: Api, on_change: Callable[[], object], *, driver: str, node: str) -> None:
        self._api = api
        self.mirror = Informer(api, DEVICES, on_change, fields=f"status.nodeName={node},status.driver={driver}")
        self._last_writes: dict[str, tuple[Object, Object]] = {}
        self._memo = Memo()

    def published(self) -> list[DeviceStatus]:
        statuses = []
        for each in self.mirror.objects:
            with suppress(ValueError):
                statuses.append(DeviceStatus.model_validate(each["status"]))
        return statuses

    def held(self) -> set[str]:
        """The names of the GPUs that are."""
        return {each["status"]["name"] for each in self.mirror.objects if is_held(each, datetime.now(UTC))}

    def publish(self, statuses: Sequence[DeviceStatus], node: Object) -> None:
        """Makes no request while they are right."""
        present = list(map(self._as_sent, self.mirror.objects))
        writes = self._memo.of(None, plan_device_writes, statuses, present, node["metadata"])
        for name in writes.delete:
            self._send("DELETE", f"{DEVICES}/{name}")
        for each in writes.update:
            self._send("PUT", f"{DEVICES}/{each['metadata']['name']}", each)
        for each in writes.create:
            self._send("POST", DEVICES, each)

    def _send(self, method: str, path: str, sent: Object | None = None) -> None:
        try:
            stored = self._api.request(method, path, sent)
        except ApiError as error:
            # The mirror is behind, and calls again when it has caught up.
            if error.status == HTTPStatus.CONFLICT or (error.status == HTTPStatus.NOT_FOUND and method != "POST"):
                return
            raise
        if sent:
            self._last_writes[sent["metadata"]["name"]] = sent["status"], stored["status"]

    def _as_sent(self, present: Object) -> Object:
        """A CRD of an earlier release drops fields, which would otherwise be written again for ever."""
        sent, stored = self._last_writes.get(present["metadata"]["name"], (None, None))
        return present | {"status": sent} if present["status"] == stored else present
