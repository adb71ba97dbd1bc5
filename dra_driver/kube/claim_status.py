"""Writing a claim's `status.devices`, and no other byte of it.

The API server compares an allocation's opaque parameters as bytes. JSON responses and every kind of patch spell them
anew, which it then refuses as a change. Only protobuf carries them as they are stored.
"""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from http import HTTPStatus

from google.protobuf.json_format import MessageToDict, ParseDict

from dra_driver.kube.api import RESOURCE_API, Api, dump_json, ignoring, namespaced
from dra_driver.kube.protocol.resource_claim_pb2 import AllocatedDeviceStatus, ResourceClaim, Unknown
from dra_driver.model.common.json_text import load_json
from dra_driver.model.common.objects import Object


class StoredClaim:
    def __init__(self, api: Api, path: str) -> None:
        self._api = api
        self._path = path
        self._envelope = Unknown.FromString(api.request_protobuf("GET", path))
        self._claim = ResourceClaim.FromString(self._envelope.raw)

    def as_json(self) -> Object:
        """Its name and UID, the results of its allocation, and `status.devices`."""
        claim = MessageToDict(self._claim)
        claim.setdefault("status", {})["devices"] = [_decode(each) for each in self._claim.status.devices]
        return claim

    def write_devices(self, entries: Sequence[Object]) -> None:
        """An entry that was there keeps its bytes. The API server answers Conflict if the claim has changed since."""
        stored = self._claim.status.devices
        decoded = [_decode(each) for each in stored]
        changed = ResourceClaim()
        changed.CopyFrom(self._claim)
        del changed.status.devices[:]
        changed.status.devices.extend(stored[decoded.index(it)] if it in decoded else _encode(it) for it in entries)
        self._envelope.raw = changed.SerializeToString()
        self._api.request_protobuf("PUT", f"{self._path}/status", self._envelope.SerializeToString())


def find_stored_claim(api: Api, namespace: str, name: str) -> StoredClaim | None:
    with ignoring(HTTPStatus.NOT_FOUND):
        return StoredClaim(api, namespaced(RESOURCE_API, namespace, "resourceclaims", name))
    return None


def _decode(status: AllocatedDeviceStatus) -> Object:
    entry = MessageToDict(status)
    if entry.get("data"):
        entry["data"] = load_json(b64decode(entry["data"]))
    return entry


def _encode(entry: Object) -> AllocatedDeviceStatus:
    data = b64encode(dump_json(entry["data"])).decode()
    return ParseDict(entry | {"data": data}, AllocatedDeviceStatus())
