"""Keeping what nodes report for billing, in a ConfigMap for each month that all replicas share."""

import threading
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from http import HTTPStatus
from math import inf
from typing import NamedTuple

from dra_driver.kube.api import Api, ignoring, namespaced
from dra_driver.model.api.billing.month import BILLING_LABEL, FORMAT, BillingMonth, config_map_name, stored_in
from dra_driver.model.api.billing.report import BillingReport, Month
from dra_driver.model.api.usage import Usage
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import Object
from dra_driver.planning.billing.budgets import Spending, spending_in, spent_by
from dra_driver.planning.billing.compaction import compacted
from dra_driver.planning.billing.months import Sighting, new_month, with_reports, with_sighting
from dra_driver.system.logs import Notices

_SHORTEST_PAUSE_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 300
_REREAD_SECONDS = 3600
_BYTES_A_SECOND = 4000  # to etcd
_MOST_PENDING_BYTES = 8 << 20


class _Loaded(NamedTuple):
    """A stored month without its accounts, which would take much memory."""

    head: BillingMonth | None
    spending: Spending
    size: int
    read_at: float


class _Pending(NamedTuple):
    node: str
    number: int
    packed: bytes


class BillingStore:
    """Needs no leader: a write is refused if another replica's came first, and is then worked out again."""

    def __init__(self, api: Api, namespace: str, prefix: str | None) -> None:
        """Without `prefix`, which the ConfigMaps' names begin with, it keeps nothing."""
        self._api = api
        self._clock = api.clock
        self._namespace = namespace
        self._prefix = prefix
        self._notices = Notices()
        self._lock = threading.Lock()
        self._storing = threading.Lock()
        self._due = threading.Event()
        self._loaded: dict[Month, _Loaded] = {}
        self._pending = defaultdict[Month, list[_Pending]](list)
        self._received: dict[tuple[Month, str], int] = {}
        """The number of each node's last report among those that are pending."""
        self._asked: Mapping[str, Mapping[str, int]] = {}
        self._seen: Sighting | None = None
        self.listeners: list[Callable[[], object]] = []

    def spent_by(self, pool: str) -> Mapping[str, float] | None:
        """Dollars, by period. None until this month has been read."""
        now = self._clock.time()
        loaded = self._loaded
        return spent_by(pool, (each.spending for each in loaded.values()), now) if Month.of(now) in loaded else None

    def cursors(self, nodes: Set[str]) -> Mapping[str, Mapping[str, int]]:
        """By node and month, the number of the last report that is known. Without months while there is no room."""
        with self._lock:
            months = {} if self._is_full() else {it: self._loaded.get(it) for it in self._open_months()}
            known = [(month, str(month)) for month, loaded in months.items() if loaded]
            self._asked = {node: {name: self._number(month, node) for month, name in known} for node in nodes}
            return self._asked

    def receive(self, answers: Mapping[str, Usage], nodes: Set[str], with_claims: Set[str]) -> None:
        """`answers` are by node, and to the last `cursors`. `nodes` are all that have GPUDevices."""
        now = self._clock.time()
        with self._lock:
            months = self._loaded.keys() & self._open_months()
            for node, answer in answers.items():
                for report in answer.reports:
                    month = report.month
                    asked = self._asked.get(node, {}).get(str(month), inf)
                    if report.node == node and month in months and asked <= self._number(month, node) < report.number:
                        self._pending[month].append(_Pending(node, report.number, report.packed()))
                        self._received[month, node] = report.number
            before = self._seen.silent if self._seen else {}
            silent = (node for node in with_claims if node not in answers or not answers[node].is_billing)
            self._seen = Sighting(now, nodes, {node: before.get(node, now) for node in silent})
        self._due.set()

    def run(self, stop: threading.Event) -> None:
        while self._prefix and not stop.is_set():
            self._due.clear()
            self.store()
            self._clock.wait(stop, self.pause)
            self._clock.wait(self._due, _LONGEST_PAUSE_SECONDS)

    @property
    def pause(self) -> float:
        """Until the next store. A large month is written less often."""
        loaded = self._loaded.get(Month.of(self._clock.time()))
        return max(_SHORTEST_PAUSE_SECONDS, loaded.size / _BYTES_A_SECOND if loaded else 0)

    def store(self) -> None:
        """One month that cannot be read holds up no other."""
        with self._storing:
            self._store_quarter(Month.of(self._clock.time()))
        for listener in self.listeners:
            listener()

    def _store_quarter(self, current: Month) -> None:
        quarter = [current.plus(-2), current.plus(-1), current]
        with self._lock:
            self._loaded = {month: each for month, each in self._loaded.items() if month in quarter}
            self._pending = defaultdict(list, {it: own for it, own in self._pending.items() if it in quarter})
        for month in quarter if self._prefix else ():
            loaded = self._loaded.get(month)
            is_unfinished = bool(loaded and loaded.head and loaded.head.collected_at < month.end)
            is_old = not loaded or self._clock.monotonic() > loaded.read_at + _REREAD_SECONDS
            if is_old or month == current or self._pending.get(month) or (is_unfinished and self._seen):
                with self._notices.catching("cannot store the bills", month=str(month)):
                    self._store(month, is_current=month == current)

    def _store(self, month: Month, *, is_current: bool) -> None:
        """Raises DriverError. What cannot be read is not written over."""
        path = namespaced("/api/v1", self._namespace, "configmaps", config_map_name(self._prefix or "", month))
        found = self._api.find(path)
        stored = stored_in(found) if found else None
        if stored and stored.month > month:
            raise DriverError(f"its ConfigMap has the later month {stored.month}; check the nodes' clocks")
        stored = stored if stored and stored.month == month else None
        self._note(month, stored, len(found["binaryData"][FORMAT]) * 3 // 4 if found and stored else 0)
        with self._lock:
            pending = list(self._pending.get(month, ()))
            seen = self._seen
        if not seen or not (stored or pending or is_current):
            return
        earlier = self._head(month.plus(-1))
        reports = (BillingReport.unpacked(each.packed) for each in pending)
        billed = with_reports(stored or new_month(month, earlier, seen.now), reports, earlier)
        billed = with_sighting(billed, seen, earlier)
        if billed != stored:
            billed, data = compacted(billed)
            if not self._write(path, found, data):
                return
            self._note(month, billed, len(data))
        self._forget(month, pending)

    def _write(self, path: str, found: Object | None, data: bytes) -> bool:
        """False if another replica came first. A new ConfigMap is made empty, since an apply would write over its."""
        if not found:
            metadata = {"name": path.rpartition("/")[2], "labels": {BILLING_LABEL: "true"}}
            found = self._api.apply(path, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
            if found.get("binaryData"):
                return False
        version = {"resourceVersion": found["metadata"]["resourceVersion"]}
        with ignoring(HTTPStatus.CONFLICT):
            self._api.request("PATCH", path, {"metadata": version, "binaryData": {FORMAT: b64encode(data).decode()}})
            return True
        return False

    def _note(self, month: Month, billed: BillingMonth | None, size: int) -> None:
        """After a ConfigMap is deleted or restored, pending reports would pass over those that it lacks."""
        head = billed and replace(billed, accounts={})
        loaded = _Loaded(head, spending_in(billed) if billed else {}, size, self._clock.monotonic())
        before = self._head(month)
        with self._lock:
            self._loaded = self._loaded | {month: loaded}
            cursors = before.cursors.items() if before else ()
            if behind := {node for node, it in cursors if self._stored_number(month, node) < it.number}:
                self._keep_pending(month, [each for each in self._pending[month] if each.node not in behind])

    def _forget(self, month: Month, stored: Sequence[_Pending]) -> None:
        with self._lock:
            self._keep_pending(month, self._pending[month][len(stored) :])

    def _keep_pending(self, month: Month, kept: list[_Pending]) -> None:
        self._pending[month] = kept
        self._received = {(it, each.node): each.number for it, own in self._pending.items() for each in own}

    def _head(self, month: Month) -> BillingMonth | None:
        return self._loaded[month].head if month in self._loaded else None

    def _stored_number(self, month: Month, node: str) -> int:
        head = self._head(month)
        return head.cursors[node].number if head and node in head.cursors else 0

    def _number(self, month: Month, node: str) -> int:
        return max(self._stored_number(month, node), self._received.get((month, node), 0))

    def _open_months(self) -> list[Month]:
        """Those that nodes keep reports of."""
        current = Month.of(self._clock.time())
        return [current.plus(-1), current]

    def _is_full(self) -> bool:
        return sum(len(each.packed) for own in self._pending.values() for each in own) > _MOST_PENDING_BYTES
