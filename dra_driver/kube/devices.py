"""Keeping one node's GPUDevices in the API server."""

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus

from dra_driver.kube.api import DEVICES, Api, ignoring
from dra_driver.kube.informer import Informer
from dra_driver.model.api.device import DeviceStatus, is_held
from dra_driver.model.api.maintenance.device_spec import DeviceSpec, spec_of
from dra_driver.model.common.objects import Object
from dra_driver.planning.status.device_objects import plan_device_writes, spec_holders
from dra_driver.system.caches import Memo


class DeviceWriter:
    def __init__(self, api: Api, on_change: Callable[[], object], *, driver: str, node: str) -> None:
        self._api = api
        self.informer = Informer(api, DEVICES, on_change, fields=f"status.nodeName={node},status.driver={driver}")
        self._memo = Memo()

    def published(self, other_than: Container[str] = ()) -> list[DeviceStatus]:
        """Without the GPUs that have those UUIDs."""
        statuses = []
        for each in (it for it in self.informer.objects if it["status"].get("uuid") not in other_than):
            with suppress(ValueError):
                statuses.append(DeviceStatus.model_validate(each["status"]))
        return statuses

    def held(self) -> set[str]:
        """The names of the GPUs that an administrator has put on hold."""
        return {each["status"]["name"] for each in self.informer.objects if is_held(each, self._api.clock.now())}

    def specs(self, names: Mapping[str, str]) -> dict[str, DeviceSpec]:
        """By UUID. `names` has the names of the GPUs that the plugin sees, by UUID."""
        return {uuid: spec_of(each) for uuid, each in spec_holders(names, self.informer.objects).items()}

    def publish(self, statuses: Sequence[DeviceStatus], node: Object) -> None:
        """Makes no request while they are right."""
        writes = self._memo.of(None, plan_device_writes, statuses, self.informer.objects, node["metadata"])
        # These refusals mean that the informer is behind. It calls again when it has caught up.
        for method, path, body in writes.requests(DEVICES):
            with ignoring(HTTPStatus.CONFLICT, *([] if method == "POST" else [HTTPStatus.NOT_FOUND])):
                self._api.request(method, path, body)
