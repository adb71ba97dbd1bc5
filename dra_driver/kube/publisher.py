"""Keeping one node's ResourceSlices in the API server."""

from collections.abc import Callable
from http import HTTPStatus

from dra_driver.kube.api import SLICES, Api, ignoring
from dra_driver.kube.features import probe_features
from dra_driver.kube.informer import Informer
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.cluster import Features
from dra_driver.planning.slices.publishing import Writes, plan_writes
from dra_driver.system.logs import log


class Publisher:
    def __init__(self, api: Api, on_change: Callable[[], object], *, driver: str, node: str) -> None:
        self._api = api
        self._driver = driver
        self._node = node
        self._fields = f"spec.driver={driver},spec.nodeName={node}"
        self.informer = Informer(api, SLICES, on_change, fields=self._fields)
        self._features: Features | None = None
        self._probed_at_connection = 0
        self._published: list[Object] | None = None
        self._last_writes: dict[str, tuple[Object, Object]] = {}

    def publish(self, slices_for: Callable[[Features], list[Object]], node: Object) -> None:
        """Makes no request while the slices are right and the API server has stayed up.

        Once it returns, the API server has these slices. The informer alone does not show that, since it may be stale.
        """
        features = self._features if self._probed_at_connection == self.informer.connections else None
        wanted = slices_for(features) if features else []
        cached = self._as_sent(self.informer.objects)
        if wanted == self._published and not plan_writes(wanted, cached, node["metadata"]):
            return
        self._published = None
        # Ask again before any write: partitions whose counters were dropped would be allocated on top of each other.
        wanted = slices_for(self._probe())
        present = self._as_sent(self._api.get(SLICES, fieldSelector=self._fields)["items"])
        if writes := plan_writes(wanted, present, node["metadata"]):
            self._write(writes)
            devices = sum(len(each["spec"].get("devices", ())) for each in wanted)
            log.info("published slices", slices=len(wanted), devices=devices, writes=len(writes))
        self._published = wanted

    def withdraw(self, pool: str | None) -> None:
        """Deletes the slices of `pool`, or with None all that the node has under the driver's name."""
        chosen = (each for each in self.informer.objects if pool in (None, each["spec"]["pool"]["name"]))
        if names := tuple(each["metadata"]["name"] for each in chosen):
            self._write(Writes(delete=names))
            log.info("withdrew slices", slices=len(names))

    def _probe(self) -> Features:
        connection = self.informer.connections
        features = probe_features(self._api, driver=self._driver, node=self._node)
        if features != self._features:
            log.info("detected cluster features", version=str(features.version), gates=sorted(features.gates))
        self._features = features
        self._probed_at_connection = connection
        return features

    def _write(self, writes: Writes) -> None:
        for method, path, sent in writes.requests(SLICES):
            if sent:
                stored = self._api.request(method, path, sent)
                self._last_writes[sent["metadata"]["name"]] = sent["spec"], stored["spec"]
            else:
                self._last_writes.pop(path.rpartition("/")[2], None)
                with ignoring(HTTPStatus.NOT_FOUND):
                    self._api.request(method, path)

    def _as_sent(self, present: list[Object]) -> list[Object]:
        """Sees through what the server or its admission adds to a write, or the same write would be made for ever."""
        seen = []
        for each in present:
            sent, stored = self._last_writes.get(each["metadata"]["name"], (None, None))
            seen.append(each | {"spec": sent} if each["spec"] == stored else each)
        return seen
