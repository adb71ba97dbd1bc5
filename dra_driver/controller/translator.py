"""What the webhook must know to translate a pod, kept at hand so that admission waits for no request."""

import threading
import time
from functools import partial

from dra_driver.controller.inventory import Inventory
from dra_driver.controller.profiles import Profiles
from dra_driver.kube.api import Api
from dra_driver.kube.features import keeps_capacity
from dra_driver.kube.profiles import find_profile
from dra_driver.model.errors import DriverError
from dra_driver.model.profile import ProfileSpec
from dra_driver.model.translation import TranslationSettings
from dra_driver.planning.translation.fleet import Fleet, fleet_of
from dra_driver.planning.translation.pods import Context
from dra_driver.system.attempts import Attempts

_GATHER_SECONDS = 0.1
_PROBE_SECONDS = 600


class NotAtHandError(Exception):
    """Only the API server can tell, so the caller must ask again where it may wait."""


class Translator:
    def __init__(
        self,
        api: Api,
        inventory: Inventory,
        profiles: Profiles,
        settings: TranslationSettings,
        *,
        driver: str,
        namespace: str,
    ) -> None:
        """`namespace` is the controller's own."""
        self._api = api
        self._inventory = inventory
        self._settings = settings
        self._driver = driver
        self._namespace = namespace
        self._wake = threading.Event()
        inventory.listeners.append(self._wake.set)
        self._profiles = profiles
        self._fleet: Fleet | None = None
        self._has_capacity = False
        self._probed = (-1, 0.0)

    def why_not_ready(self) -> str | None:
        return None if self._fleet else "the controller has not read the cluster's GPUs yet; its log says why"

    def context_in(self, namespace: str, *, may_wait: bool) -> Context:
        """Raises DriverError until the cluster has been read."""
        if not self._fleet:
            raise DriverError(self.why_not_ready())
        return Context(self._driver, self._settings, self._fleet, partial(self._profile, namespace, may_wait))

    def run(self, stop: threading.Event) -> None:
        attempts = Attempts()
        while not stop.wait(self._inventory.pause(_GATHER_SECONDS)):
            self._wake.clear()
            if self._inventory.synced:
                attempts.make("cannot tell whether the cluster has consumable capacity", self._probe)
                if self._probed[0] >= 0:
                    kinds, pools = self._inventory.kinds(), self._inventory.pools.objects
                    self._fleet = fleet_of(kinds, pools, self._settings.models, has_capacity=self._has_capacity)
            self._wake.wait(attempts.next_due or _PROBE_SECONDS)

    def _probe(self) -> None:
        """A gate changes only with a restart of the API server, though that of another replica may go unseen."""
        connections, (probed_at, due) = self._inventory.pools.connections, self._probed
        if connections != probed_at or time.monotonic() >= due:
            self._has_capacity = keeps_capacity(self._api, self._namespace)
            self._probed = connections, time.monotonic() + _PROBE_SECONDS

    def _profile(self, namespace: str, may_wait: bool, name: str) -> ProfileSpec | None:
        """One that was applied together with its pod may not have reached the mirror."""
        if spec := self._profiles.for_next_pod(namespace, name):
            return spec
        if not may_wait:
            raise NotAtHandError
        return find_profile(self._api, namespace, name)
