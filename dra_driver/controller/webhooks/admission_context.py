"""What the webhooks must know of the cluster, cached so that admission waits for no request."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from dra_driver.controller.cache.cluster import ClusterCache
from dra_driver.controller.cache.inventory import Inventory
from dra_driver.controller.cache.misses import during_admission
from dra_driver.controller.cache.profiles import ProfileCache
from dra_driver.controller.cache.teams import NOT_READY, TeamCache
from dra_driver.kube.api import RESOURCE_API, Api, namespaced
from dra_driver.kube.features import probe_features
from dra_driver.kube.informer import Informer
from dra_driver.kube.profiles import find_profile
from dra_driver.model.api.profile import ProfileSpec
from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.cluster import CONSUMABLE_CAPACITY, OPTIONAL_GATES, Features
from dra_driver.planning.metrics.demand import nodes_of_another_plugin
from dra_driver.planning.queueing.gate import GateContext
from dra_driver.planning.scheduling.device_classes import DeviceClasses
from dra_driver.planning.scheduling.quota import Quotas
from dra_driver.planning.translation.fleet import fleet_of
from dra_driver.planning.translation.limit_ranges import Bound, bounds_of
from dra_driver.planning.translation.mutation import is_template_name
from dra_driver.planning.translation.pods import TranslationContext
from dra_driver.planning.webhooks.allocation_review import AllocationContext
from dra_driver.planning.webhooks.capacity_mutation import CapacityRules
from dra_driver.planning.webhooks.claim_review import ClaimContext
from dra_driver.system.concurrency.backoff import Attempts

_T = TypeVar("_T")

_BATCH_SECONDS = 0.1
_PROBE_SECONDS = 600


def _by_namespace(listed: Iterable[tuple[str, Sequence[_T]]]) -> dict[str, list[_T]]:
    found = defaultdict[str, list[_T]](list)
    for namespace, entries in listed:
        found[namespace] += entries
    return dict(found)


@dataclass
class AdmissionContext:
    api: Api
    inventory: Inventory
    cluster: ClusterCache
    teams: TeamCache
    profiles: ProfileCache
    settings: TranslationSettings
    round_up_shares: bool
    holds_groups: bool

    def __post_init__(self) -> None:
        self._wake = threading.Event()
        self.inventory.listeners.append(self._wake.set)
        self._limit_ranges = Informer(self.api, "/api/v1/limitranges", self._index_bounds, trim=self._trimmed_range)
        self._bounds: dict[str, list[Bound]] | None = None if self.settings.enabled else {}
        """By namespace."""
        self._rules: CapacityRules | None = None
        self._features: Features | None = None
        self._probed_at_connection: int | None = None
        self._probe_due = 0.0

    def why_not_ready(self) -> str | None:
        return (
            None
            if self._rules and self.teams.synced and self.cluster.held.synced.is_set() and self._bounds is not None
            else NOT_READY
        )

    def of_pod(self, namespace: str) -> TranslationContext:
        """Raises DriverError until the cluster has been read, as the next four do."""
        return TranslationContext(
            self.inventory.driver,
            self.settings,
            self._current_rules().fleet,
            partial(self._profile, namespace),
            round_up_shares=self.round_up_shares,
            quotas=self.quotas_in(namespace),
            bounds=partial(self._bounds_in, namespace),
        )

    def of_claim(self, namespace: str) -> ClaimContext:
        teams = self.teams.teams_with(namespace)
        quotas = self.quotas_in(namespace)
        return ClaimContext(self._current_rules(), quotas, teams.has_quota(namespace), teams.closed_pools(namespace))

    def of_gate(self, namespace: str) -> GateContext:
        teams = self.teams.teams_with(namespace)
        classes = self._current_rules().classes
        has_reservations = any(self.inventory.reserved_gpus()) or any(it.victims for it in self.cluster.reservations())
        spec_of = partial(self._claim_spec, namespace)
        is_cordoned = partial(self._is_cordoned, namespace)
        return GateContext(namespace, teams, classes, has_reservations, self.holds_groups, spec_of, is_cordoned)

    def of_allocation(self, namespace: str) -> AllocationContext:
        teams = self.teams.teams_with(namespace)
        return AllocationContext(
            self.inventory.driver, teams, self.cluster.reservations(), partial(self._pod, namespace)
        )

    def quotas_in(self, namespace: str) -> Quotas:
        limits = self.teams.limits_in(namespace)
        return Quotas(limits, self._current_rules().classes, self._current_features().version >= (1, 35, 0))

    def gates(self) -> Set[str]:
        """All of them until the cluster has been read, so that nothing is warned of wrongly."""
        return self._features.gates if self._features else frozenset(OPTIONAL_GATES)

    def run(self, stop: threading.Event) -> None:
        if self.settings.enabled:
            self._limit_ranges.start()
        attempts = Attempts(self.api.clock)
        while not self.api.clock.wait(stop, self.inventory.pause(_BATCH_SECONDS)):
            self._wake.clear()
            if self.inventory.synced:
                attempts.make("cannot tell the cluster's feature gates", self._probe)
                if self._probed_at_connection is not None:
                    self._rules = self._read_rules()
            self.api.clock.wait(self._wake, attempts.next_due or _PROBE_SECONDS)

    def _current_rules(self) -> CapacityRules:
        if not self._rules:
            raise DriverError(NOT_READY)
        return self._rules

    def _current_features(self) -> Features:
        if not self._features:
            raise DriverError(NOT_READY)
        return self._features

    def _read_rules(self) -> CapacityRules:
        inventory = self.inventory
        models = self.settings.models
        has_capacity = CONSUMABLE_CAPACITY in self.gates()
        return CapacityRules(
            classes=DeviceClasses.of(inventory.classes.objects, inventory.driver),
            fleet=fleet_of(inventory.kinds(), inventory.pools.objects, models, has_capacity=has_capacity),
            round_up_shares=self.round_up_shares,
            has_other_plugins=bool(nodes_of_another_plugin(inventory.slices.objects)),
        )

    def _trimmed_range(self, limit_range: Object) -> tuple[str, Sequence[Bound]]:
        return limit_range["metadata"]["namespace"], bounds_of(limit_range, self.settings.is_of_gpus)

    def _index_bounds(self) -> None:
        self._bounds = _by_namespace(self._limit_ranges.objects)

    def _bounds_in(self, namespace: str, added: Set[str]) -> Sequence[Bound]:
        """A LimitRange that was applied together with its pod may not have reached the informer."""
        if self._bounds is None:
            raise DriverError(NOT_READY)
        bounds = self._bounds.get(namespace, [])
        if added <= {bound.resource for bound in bounds}:
            return bounds
        with during_admission(self.api):
            stored = self.api.get(namespaced("/api/v1", namespace, "limitranges"))["items"]
        return [bound for each in stored for bound in bounds_of(each, self.settings.is_of_gpus)]

    def _probe(self) -> None:
        """A gate changes only with a restart of the API server, though that of another replica may go unseen."""
        connections = self.inventory.pools.connections
        if connections != self._probed_at_connection or self.api.clock.monotonic() >= self._probe_due:
            self._features = probe_features(self.api, driver=self.inventory.driver, node="probe")
            self._probed_at_connection = connections
            self._probe_due = self.api.clock.monotonic() + _PROBE_SECONDS

    def _profile(self, namespace: str, name: str) -> ProfileSpec | None:
        """One that was applied together with its pod may not have reached the informer."""
        if spec := self.profiles.for_next_pod(namespace, name):
            return spec
        with during_admission(self.api):
            return find_profile(self.api, namespace, name)

    def _pod(self, namespace: str, name: str) -> Object | None:
        with during_admission(self.api):
            return self.api.find_in(namespaced("/api/v1", namespace, "pods"), name)

    def _is_cordoned(self, namespace: str, claim: str) -> bool:
        cordoned = self.inventory.cordoned()
        if not any(cordoned):
            return False
        with during_admission(self.api):
            found = self.api.find_in(namespaced(RESOURCE_API, namespace, "resourceclaims"), claim)
        return bool(found and cordoned.covers(ResourceClaim.of(found), self.inventory.driver))

    def _claim_spec(self, namespace: str, entry: Object) -> Object | None:
        template = entry.get("resourceClaimTemplateName")
        if is_template_name(template or ""):
            return None
        collection = namespaced(RESOURCE_API, namespace, "resourceclaimtemplates" if template else "resourceclaims")
        with during_admission(self.api):
            found = self.api.find_in(collection, template or entry.get("resourceClaimName", ""))
        return found and found["spec"].get("spec", found["spec"])
