"""What the webhooks must know of the cluster, cached so that admission waits for no request."""

import asyncio
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from dra_driver.controller.cache.inventory import Inventory
from dra_driver.controller.cache.profiles import ProfileCache
from dra_driver.kube.api import Api, namespaced
from dra_driver.kube.features import keeps_capacity
from dra_driver.kube.informer import Informer
from dra_driver.kube.profiles import find_profile
from dra_driver.model.api.profile import ProfileSpec
from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.cluster import parse_version
from dra_driver.planning.metrics.demand import nodes_of_another_plugin
from dra_driver.planning.scheduling.device_classes import DeviceClasses
from dra_driver.planning.scheduling.quota import Limit, Quotas, limits_of
from dra_driver.planning.translation.fleet import fleet_of
from dra_driver.planning.translation.pods import TranslationContext
from dra_driver.planning.webhooks.capacity_mutation import CapacityRules
from dra_driver.planning.webhooks.claim_review import ClaimContext
from dra_driver.system.concurrency.backoff import Attempts

_BATCH_SECONDS = 0.1
_PROBE_SECONDS = 600
_RETRY_SECONDS = 2  # the API server waits 3 seconds for some webhooks
_NOT_READY = "the controller has not read the cluster's GPUs and quotas yet; its log says why"


class CacheMissError(Exception):
    """Only the API server can tell, so the caller must ask again on a thread of its own."""


def _check_may_wait() -> None:
    """The event loop may not, since it serves all other reviews too."""
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        raise CacheMissError


def _trimmed_quota(quota: Object) -> Object:
    return {"namespace": quota["metadata"]["namespace"], "limits": limits_of(quota)}


@dataclass
class AdmissionContext:
    api: Api
    inventory: Inventory
    profiles: ProfileCache
    settings: TranslationSettings
    own_namespace: str
    round_up_shares: bool

    def __post_init__(self) -> None:
        self._wake = threading.Event()
        self.inventory.listeners.append(self._wake.set)
        self._quotas = Informer(self.api, "/api/v1/resourcequotas", self._index_quotas, trim=_trimmed_quota)
        self._limits: dict[str, list[Limit]] | None = None
        """By namespace."""
        self._rules: CapacityRules | None = None
        self._has_capacity = False
        self._charges_extended_resources = False
        self._probed_at_connection: int | None = None
        self._probe_due = 0.0

    def why_not_ready(self) -> str | None:
        return None if self._rules and self._limits is not None else _NOT_READY

    def of_pod(self, namespace: str) -> TranslationContext:
        """Raises DriverError until the cluster has been read, as the next two do."""
        return TranslationContext(
            self.inventory.driver,
            self.settings,
            self._current_rules().fleet,
            partial(self._profile, namespace),
            round_up_shares=self.round_up_shares,
            quotas=self.quotas_in(namespace),
        )

    def of_claim(self, namespace: str) -> ClaimContext:
        return ClaimContext(self._current_rules(), self.quotas_in(namespace), partial(self._pod, namespace))

    def quotas_in(self, namespace: str) -> Quotas:
        if self._limits is None:
            raise DriverError(_NOT_READY)
        limits = tuple(self._limits.get(namespace, ()))
        return Quotas(limits, self._current_rules().classes, self._charges_extended_resources)

    def run(self, stop: threading.Event) -> None:
        self._quotas.start()
        attempts = Attempts(self.api.clock)
        while not self.api.clock.wait(stop, self.inventory.pause(_BATCH_SECONDS)):
            self._wake.clear()
            if self.inventory.synced:
                attempts.make("cannot tell whether the cluster has consumable capacity", self._probe)
                if self._probed_at_connection is not None:
                    self._rules = self._read_rules()
            self.api.clock.wait(self._wake, attempts.next_due or _PROBE_SECONDS)

    def _current_rules(self) -> CapacityRules:
        if not self._rules:
            raise DriverError(_NOT_READY)
        return self._rules

    def _read_rules(self) -> CapacityRules:
        inventory = self.inventory
        models = self.settings.models
        return CapacityRules(
            classes=DeviceClasses.of(inventory.classes.objects, inventory.driver),
            fleet=fleet_of(inventory.kinds(), inventory.pools.objects, models, has_capacity=self._has_capacity),
            round_up_shares=self.round_up_shares,
            has_other_plugins=bool(nodes_of_another_plugin(inventory.slices.objects)),
        )

    def _index_quotas(self) -> None:
        limits = defaultdict[str, list[Limit]](list)
        for quota in self._quotas.objects:
            limits[quota["namespace"]] += quota["limits"]
        self._limits = dict(limits)

    def _probe(self) -> None:
        """A gate changes only with a restart of the API server, though that of another replica may go unseen."""
        connections = self.inventory.pools.connections
        if connections != self._probed_at_connection or self.api.clock.monotonic() >= self._probe_due:
            self._has_capacity = keeps_capacity(self.api, self.own_namespace)
            self._charges_extended_resources = parse_version(self.api.get("/version")["gitVersion"]) >= (1, 35, 0)
            self._probed_at_connection = connections
            self._probe_due = self.api.clock.monotonic() + _PROBE_SECONDS

    def _profile(self, namespace: str, name: str) -> ProfileSpec | None:
        """One that was applied together with its pod may not have reached the informer."""
        if spec := self.profiles.for_next_pod(namespace, name):
            return spec
        _check_may_wait()
        with self.api.time_limit(_RETRY_SECONDS):
            return find_profile(self.api, namespace, name)

    def _pod(self, namespace: str, name: str) -> Object | None:
        _check_may_wait()
        with self.api.time_limit(_RETRY_SECONDS):
            return self.api.find_in(namespaced("/api/v1", namespace, "pods"), name)
