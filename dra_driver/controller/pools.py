"""Keeping each pool's conditions and DeviceClass, and the pools in the chart's values."""

import threading
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus

import structlog

from dra_driver.kube.api import CLASSES, POOLS, SLICES, Api, ApiError, Object, namespaced
from dra_driver.kube.mirror import Mirror
from dra_driver.model.errors import DriverError
from dra_driver.model.report import REPORT_ANNOTATION, NodeReport
from dra_driver.planning.pool_objects import keep, pool_class, pools_of_values
from dra_driver.planning.pool_status import pool_conditions, present_conditions
from dra_driver.system.notices import Notices

log = structlog.get_logger()

_RETRY_SECONDS = 10
_GATHER_SECONDS = 0.25  # so that a change on many nodes is a few writes


class PoolKeeper:
    """Replicas need no leader: they want the same, and a write is refused if another replica's came first."""

    def __init__(self, api: Api, driver: str, values: tuple[str, str] | None) -> None:
        """`values` are the namespace and name of the ConfigMap that has the chart's pools."""
        self._api = api
        self._driver = driver
        self._wake = threading.Event()
        self._notices = Notices()
        self._failures: list[str] = []
        self._pools = Mirror(api, POOLS, self._wake.set)
        self._classes = Mirror(api, CLASSES, self._wake.set)
        self._slices = Mirror(api, SLICES, self._wake.set, fields=f"spec.driver={driver}", metadata_only=True)
        self._values = None
        if values:
            path = namespaced("/api/v1", values[0], "configmaps")
            self._values = Mirror(api, path, self._wake.set, fields=f"metadata.name={values[1]}")

    def run(self, stop: threading.Event) -> None:
        mirrors = [mirror for mirror in (self._pools, self._classes, self._slices, self._values) if mirror]
        for mirror in mirrors:
            mirror.start()
        while not stop.wait(_GATHER_SECONDS):
            self._wake.clear()
            if all(mirror.synced.is_set() for mirror in mirrors):
                self._failures = []
                try:
                    self._tend()
                except DriverError as error:
                    self._failures.append(str(error))
                except Exception:
                    log.exception("cannot keep the pools")
                self._notices.say("cannot keep the pools", tuple(self._failures))
            self._wake.wait(_RETRY_SECONDS)

    def _tend(self) -> None:
        pools, reports = self._pools.objects, self._reports()
        self._keep(CLASSES, [pool_class(pool, self._driver) for pool in pools], self._classes.objects)
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        for pool in pools:
            if (conditions := pool_conditions(pool, reports, now)) != present_conditions(pool):
                name, version = pool["metadata"]["name"], pool["metadata"]["resourceVersion"]
                change = {"metadata": {"resourceVersion": version}, "status": {"conditions": conditions}}
                self._write("PATCH", f"{POOLS}/{name}/status", change)
        # Without its ConfigMap, as during an uninstall, the chart's pools stay as they are.
        for values in self._values.objects if self._values else ():
            self._keep(POOLS, pools_of_values(values.get("data", {}), self._driver), pools)

    def _reports(self) -> dict[str, NodeReport]:
        reports = {}
        for metadata in (each["metadata"] for each in self._slices.objects):
            text = metadata.get("annotations", {}).get(REPORT_ANNOTATION)
            for owner in metadata.get("ownerReferences", ()) if text else ():
                with suppress(ValueError):  # one node's nonsense must not silence the rest
                    reports[owner["name"]] = NodeReport.model_validate_json(text)
        return reports

    def _keep(self, collection: str, wanted: list[Object], present: list[Object]) -> None:
        writes, taken = keep(wanted, present, self._driver)
        self._failures += [f"{collection}/{name} is someone else's, and is left as it is" for name in taken]
        for each in writes.create:
            self._write("POST", collection, each)
        for each in writes.update:
            self._write("PUT", f"{collection}/{each['metadata']['name']}", each)
        for name in writes.delete:
            self._write("DELETE", f"{collection}/{name}")

    def _write(self, method: str, path: str, body: Object | None = None) -> None:
        try:
            # A field that the server dropped in silence would be written again for ever.
            self._api.request(method, path, body, {"fieldValidation": "Strict"} if body else None)
        except ApiError as error:
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                self._failures.append(str(error))
