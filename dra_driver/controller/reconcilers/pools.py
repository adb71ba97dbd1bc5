"""Reconciling each pool's status and DeviceClass, and the pools in the chart's values."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from dra_driver.controller.cache.billing import BillingStore
from dra_driver.controller.cache.demand import DemandCache
from dra_driver.controller.cache.inventory import Inventory
from dra_driver.controller.cache.usage import UsageScraper
from dra_driver.kube.api import CLASSES, POOLS, Api, ApiError, namespaced
from dra_driver.kube.informer import Informer
from dra_driver.model.api.pricing import Budget
from dra_driver.model.common.decoding import decode
from dra_driver.model.common.errors import DriverError, InvalidError
from dra_driver.model.common.objects import Object, timestamp
from dra_driver.planning.maintenance.status import maintenance_points, maintenance_status
from dra_driver.planning.metrics.node_metrics import Point
from dra_driver.planning.scheduling.device_classes import DeviceClasses
from dra_driver.planning.status.pool_figures import (
    kept_gpus,
    phase_of,
    pool_figures,
    pool_points,
    spending_points,
    to_store,
    without_nulls,
)
from dra_driver.planning.status.pool_objects import keep, pool_class, pools_of_values
from dra_driver.planning.status.pool_status import pool_conditions
from dra_driver.system.logs import Notices

_RETRY_SECONDS = 10
_NODES_A_SECOND = 50
_BATCH_SECONDS = 0.25  # so that a change on many nodes is a few writes


def _budget_of(pool: Object) -> Budget | None:
    with suppress(InvalidError):
        return decode(Budget, pool["spec"].get("budget", {}))
    return None


@dataclass
class PoolReconciler:
    """Replicas need no leader: they want the same, and a write is refused if another replica's came first."""

    api: Api
    inventory: Inventory
    demand: DemandCache
    scraper: UsageScraper
    billing: BillingStore
    namespace: str
    config_map: str | None
    """It has the pools of the chart's values."""

    def __post_init__(self) -> None:
        self._clock = self.api.clock
        self._driver = self.inventory.driver
        self._wake = threading.Event()
        self._notices = Notices()
        self._failures: list[str] = []
        self.inventory.listeners.append(self._wake.set)
        self.scraper.listeners.append(self._wake.set)
        self.billing.listeners.append(self._wake.set)
        self._points: list[Point] = []
        self._figures_due = 0.0
        self._values = None
        if self.config_map:
            path = namespaced("/api/v1", self.namespace, "configmaps")
            self._values = Informer(self.api, path, self._wake.set, fields=f"metadata.name={self.config_map}")

    def points(self) -> Iterable[Point]:
        classes = DeviceClasses.of(self.inventory.classes.objects, self._driver).ours.keys()
        pools = {each["metadata"]["name"] for each in self.inventory.pools.objects}
        return [*self._points, *self.demand.points(classes, pools)]

    def run(self, stop: threading.Event) -> None:
        if self._values:
            self._values.start()
        while not self._clock.wait(stop, self.inventory.pause(_BATCH_SECONDS)):
            self._wake.clear()
            is_known = self.inventory.synced and self.inventory.taints.is_settled
            if is_known and (not self._values or self._values.synced.is_set()):
                self._failures = []
                try:
                    self._reconcile()
                except DriverError as error:
                    self._failures.append(str(error))
                self._notices.say("cannot keep the pools", tuple(self._failures))
            until_figures = self._figures_due - self._clock.monotonic()
            self._clock.wait(self._wake, until_figures if 0 < until_figures < _RETRY_SECONDS else _RETRY_SECONDS)

    def _reconcile(self) -> None:
        pools = self.inventory.pools.objects
        self._apply(CLASSES, [pool_class(pool, self._driver) for pool in pools], self.inventory.classes.objects)
        self._write_statuses(pools)
        # Without its ConfigMap, as during an uninstall, the chart's pools stay as they are.
        for values in self._values.objects if self._values else ():
            self._apply(POOLS, pools_of_values(values.get("data", {}), self._driver), pools)

    def _write_statuses(self, pools: list[Object]) -> None:
        """Every node watches the pools, so the more nodes there are, the less often figures alone cause a write."""
        reports = self.inventory.reports()
        devices = self.inventory.devices()
        now = self._clock.now()
        by_pool = defaultdict(list)
        points = list[Point]()
        for gpu in self.inventory.gpus():
            by_pool[gpu.pool].append(gpu)
        self.scraper.follow({gpu.usage_address for gpu in self.inventory.served_gpus()})
        figures_are_due = self._clock.monotonic() >= self._figures_due
        for pool in pools:
            name = pool["metadata"]["name"]
            stored = pool.get("status", {})
            spent = self.billing.spent_by(name)
            conditions = pool_conditions(pool, reports, timestamp(now), spent)
            points += spending_points(name, spent or {})
            figures = pool_figures(by_pool[name], reports.keys(), self.scraper.readings)
            points += pool_points(name, conditions[0]["status"] == "True", figures, _budget_of(pool), by_pool[name])
            status = {"phase": phase_of(conditions, figures), "conditions": conditions} | to_store(figures, stored, now)
            status |= {"keptGPUs": kept_gpus(pool, by_pool[name])}
            maintenance = maintenance_status(pool, devices, reports, now)
            points += maintenance_points(name, maintenance)
            status |= maintenance
            wanted = without_nulls(status)
            is_urgent = any(stored.get(key) != wanted.get(key) for key in ("conditions", "keptGPUs", *maintenance))
            if is_urgent or (figures_are_due and wanted != stored):
                change = {"metadata": {"resourceVersion": pool["metadata"]["resourceVersion"]}, "status": status}
                self._write("PATCH", f"{POOLS}/{name}/status", change)
                self._figures_due = self._clock.monotonic() + max(1, len(reports) / _NODES_A_SECOND)
        self._points = points

    def _apply(self, collection: str, wanted: list[Object], present: list[Object]) -> None:
        writes, taken = keep(wanted, present, self._driver)
        self._failures += [f"{collection}/{name} is someone else's, and is left as it is" for name in taken]
        for request in writes.requests(collection):
            self._write(*request)

    def _write(self, method: str, path: str, body: Object | None = None) -> None:
        try:
            # A field that the server dropped in silence would be written again for ever.
            self.api.request(method, path, body, {"fieldValidation": "Strict"} if body else None)
        except ApiError as error:
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                self._failures.append(str(error))
