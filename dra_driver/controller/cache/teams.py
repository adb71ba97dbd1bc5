"""The quotas and the namespaces, watched once for the webhooks and the queue."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from dra_driver.controller.cache.inventory import Inventory
from dra_driver.controller.cache.misses import during_admission
from dra_driver.kube.api import NAMESPACES, QUOTAS, Api
from dra_driver.kube.informer import Informer
from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import Object
from dra_driver.planning.queueing.quotas import Quota, gpu_quota, resource_quota
from dra_driver.planning.queueing.teams import Teams
from dra_driver.planning.scheduling.quota import Limit, limits_of

NOT_READY = "the controller has not read the cluster's GPUs and quotas yet; its log says why"


class _ResourceQuota(NamedTuple):
    namespace: str
    limits: tuple[Limit, ...]
    stored: Object
    """Without its status, which changes with every pod."""


class _View(NamedTuple):
    version: int
    teams: Teams
    limits: Mapping[str, tuple[Limit, ...]]


def _labels_of(namespace: Object) -> tuple[str, Mapping[str, str]]:
    return namespace["metadata"]["name"], namespace["metadata"].get("labels", {})


class TeamCache:
    def __init__(self, api: Api, inventory: Inventory, settings: TranslationSettings) -> None:
        self._api = api
        self._inventory = inventory
        self._settings = settings
        self.listeners: list[Callable[[], object]] = []
        self.gpu_quotas = Informer(api, QUOTAS, self._changed)
        self._resource_quotas = Informer(api, "/api/v1/resourcequotas", self._changed, trim=self._trimmed)
        self._namespaces = Informer(api, NAMESPACES, self._changed, metadata_only=True, trim=_labels_of)
        self._informers = (self.gpu_quotas, self._resource_quotas, self._namespaces)
        self._version = 0
        self._pools: list[Object] = []
        self._view: _View | None = None
        inventory.listeners.append(self._follow_pools)

    def start(self) -> None:
        for informer in self._informers:
            informer.start()

    @property
    def synced(self) -> bool:
        return self._inventory.synced and all(each.synced.is_set() for each in self._informers)

    @property
    def is_stale(self) -> bool:
        return any(each.is_stale for each in self._informers)

    def teams(self) -> Teams:
        """Raises DriverError until the cluster has been read, as the next two do."""
        return self._current().teams

    def teams_with(self, namespace: str) -> Teams:
        """For a webhook. A namespace that was applied together with its pod may not have reached the informer."""
        teams = self.teams()
        if namespace in teams.namespaces or not (
            teams.selectors or any(it.selector is not None for it in teams.quotas)
        ):
            return teams
        with during_admission(self._api):
            found = self._api.find_in(NAMESPACES, namespace)
        return replace(teams, namespaces={namespace: _labels_of(found)[1] if found else {}})

    def limits_in(self, namespace: str) -> tuple[Limit, ...]:
        return self._current().limits.get(namespace, ())

    def _current(self) -> _View:
        if not self.synced:
            raise DriverError(NOT_READY)
        view = self._view
        version = self._version
        if not view or view.version != version:
            stored = self._resource_quotas.objects
            counted = (resource_quota(each.stored, self._settings) for each in stored)
            quotas: list[Quota] = [*map(gpu_quota, self.gpu_quotas.objects), *filter(None, counted)]
            limits: dict[str, tuple[Limit, ...]] = {}
            for each in stored:
                limits[each.namespace] = limits.get(each.namespace, ()) + each.limits
            inventory = self._inventory
            teams = Teams.of(quotas, dict(self._namespaces.objects), inventory.sizes, inventory.pools.objects)
            self._view = view = _View(version, teams, limits)
        return view

    def _trimmed(self, quota: Object) -> _ResourceQuota | None:
        metadata = {key: quota["metadata"][key] for key in ("namespace", "name")}
        limits = limits_of(quota, self._settings.resource_names)
        stored = {"metadata": metadata, "spec": quota.get("spec")}
        return _ResourceQuota(metadata["namespace"], limits, stored) if limits else None

    def _follow_pools(self) -> None:
        pools = self._inventory.pools.objects
        if pools != self._pools:
            self._pools = pools
            self._changed()

    def _changed(self) -> None:
        self._version += 1
        for listener in self.listeners:
            listener()
