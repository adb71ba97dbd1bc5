"""Keeping the history of use, which all replicas share through one ConfigMap."""

import threading
from base64 import b64decode, b64encode
from collections.abc import Iterable
from http import HTTPStatus

from dra_driver.kube.api import Api, ignoring, namespaced
from dra_driver.model.api.history import FORMAT, Subject, WorkloadHistory, packed, unpacked
from dra_driver.model.api.usage import GpuUsage
from dra_driver.planning.metrics.history import merged, observed, pruned
from dra_driver.system.concurrency.backoff import Attempts
from dra_driver.system.serving.pages import Page

_MOST_RECORDS = 2000
_MOST_BYTES = 1_000_000  # a ConfigMap takes 1 MiB
_LONGEST_GAP_SECONDS = 60
_STORE_SECONDS = 600


class HistoryStore:
    def __init__(self, api: Api, namespace: str, config_map: str | None) -> None:
        """Without `config_map`, a restart forgets all."""
        self._api = api
        self._path = config_map and namespaced("/api/v1", namespace, "configmaps", config_map)
        self._lock = threading.Lock()
        self._attempts = Attempts(api.clock)
        self._observed_at = int(self._api.clock.time())
        self._page: Page | None = None
        self.records: dict[Subject, WorkloadHistory] = {}
        """Replaced, and never changed."""
        self.is_loaded = not config_map

    def observe(self, gpus: Iterable[GpuUsage]) -> None:
        """A reading stands for the time since the last."""
        now = int(self._api.clock.time())
        seconds = max(0, min(now - self._observed_at, _LONGEST_GAP_SECONDS))
        self._observed_at = now
        with self._lock:
            changed = observed(self.records, (each for gpu in gpus for each in gpu.observations), now, seconds)
            self._set(self.records | {each.subject: each for each in changed})

    def page(self) -> Page:
        with self._lock:
            self._page = self._page or Page(packed(self.records.values()), "application/gzip")
            return self._page

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self.try_to_store()
            self._api.clock.wait(stop, self._attempts.next_due or _STORE_SECONDS)

    def try_to_store(self) -> None:
        self._attempts.make("cannot store the history of use", self._store)

    def _store(self) -> None:
        """Raises DriverError. What cannot be read is not written over."""
        if not self._path:
            return
        found = self._api.get(self._path)
        stored = b64decode(found.get("binaryData", {}).get(FORMAT, ""))
        theirs = unpacked(stored)
        with self._lock:
            self._set(merged(self.records, theirs))
        self.is_loaded = True
        records = list(self.records.values())
        data = packed(records)
        while len(data) > _MOST_BYTES:
            del records[len(records) * 3 // 4 :]
            data = packed(records)
        if records != theirs:
            version = {"resourceVersion": found["metadata"]["resourceVersion"]}
            change = {"metadata": version, "binaryData": {FORMAT: b64encode(data).decode()}}
            with ignoring(HTTPStatus.CONFLICT):  # another replica has just stored much the same
                self._api.request("PATCH", self._path, change)

    def _set(self, records: dict[Subject, WorkloadHistory]) -> None:
        self.records = pruned(records, int(self._api.clock.time()), _MOST_RECORDS)
        self._page = None
