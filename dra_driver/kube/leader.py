"""Electing one of the controller's replicas, through a Lease.

`kubernetes.leaderelection` judges expiry by the wall clock, and its requests have no timeout. With it, a leader whose
renewal hangs would go on acting beside its successor.
"""

import socket
import threading
import uuid
from collections.abc import Callable
from http import HTTPStatus
from math import inf

from dra_driver.kube.api import Api, ignoring, namespaced
from dra_driver.system.concurrency.backoff import Attempts
from dra_driver.system.logs import log

_RENEW_SECONDS = 2
_LEAD_SECONDS = 10
_LEASE_SECONDS = 30  # the rest is for a request that began in time: 10 seconds to connect, and 10 to be answered


class LeaderElector:
    def __init__(self, api: Api, namespace: str, name: str, is_wanted: Callable[[], bool]) -> None:
        """It makes no request while no leader `is_wanted`."""
        self._api = api
        self._name = name
        self._is_wanted = is_wanted
        self._path = namespaced("/apis/coordination.k8s.io/v1", namespace, "leases", name)
        self._identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._leads_until = -inf
        self._seen_version = None
        self._taken_until = -inf
        """Counted from when this replica saw another's last renewal, so that their clocks need not agree."""
        self._is_hurried = threading.Event()
        self._lock = threading.Lock()
        self.term = 0
        """Rises whenever this replica becomes the leader."""
        self.listeners: list[Callable[[], object]] = []
        """Called then."""

    @property
    def seconds_left(self) -> float:
        """For how long this replica may begin requests as the leader. 0 if it is not the leader."""
        return max(0, self._leads_until - self._api.clock.monotonic())

    def run(self, stop: threading.Event) -> None:
        attempts = Attempts(self._api.clock)
        while not stop.is_set():
            if self._is_wanted():
                with self._lock:
                    attempts.make("cannot take part in the election of a leader", self.acquire_or_renew)
                self._api.clock.wait(stop, _RENEW_SECONDS)
            else:
                self._api.clock.wait(self._is_hurried, _RENEW_SECONDS)
                self._is_hurried.clear()

    def hurry(self) -> None:
        """A leader is wanted now."""
        self._is_hurried.set()

    def resign(self, seconds: int) -> None:
        """Once this replica has stopped acting. Another can then lead after that long. Raises ApiError."""
        with self._lock:
            if self.seconds_left:
                self._leads_until = -inf
                lease = self._api.get(self._path)
                if lease["spec"].get("holderIdentity") == self._identity:
                    self._api.request(
                        "PUT", self._path, lease | {"spec": lease["spec"] | {"leaseDurationSeconds": seconds}}
                    )

    def acquire_or_renew(self) -> None:
        """Raises ApiError."""
        clock = self._api.clock
        lease = self._api.find(self._path) or {"metadata": {"name": self._name}}
        spec = lease.get("spec", {})
        holder = spec.get("holderIdentity")
        is_own = holder == self._identity
        if holder and not is_own and lease["metadata"]["resourceVersion"] != self._seen_version:
            self._seen_version = lease["metadata"]["resourceVersion"]
            self._taken_until = clock.monotonic() + spec.get("leaseDurationSeconds", _LEASE_SECONDS)
            self._leads_until = -inf
        began = clock.monotonic()
        if began < self._taken_until:
            return
        now = clock.now().isoformat(timespec="microseconds")
        spec |= {"holderIdentity": self._identity, "leaseDurationSeconds": _LEASE_SECONDS, "renewTime": now}
        if not is_own:
            spec["acquireTime"] = now
        # A PUT also creates a Lease, and unlike a POST it can be allowed for one name. It fails if another came first.
        with ignoring(HTTPStatus.CONFLICT):
            self._api.request("PUT", self._path, lease | {"spec": spec})
            self.term += not is_own
            self._leads_until = began + _LEAD_SECONDS
            if not is_own:
                log.info("became the leader", identity=self._identity)
                for listener in self.listeners:
                    listener()
