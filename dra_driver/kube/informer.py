"""A local copy of some objects, kept current by a watch."""

import random
import threading
from collections.abc import Callable
from http import HTTPStatus
from math import inf
from typing import Generic

from typing_extensions import TypeVar

from dra_driver.kube.api import Api, ApiError
from dra_driver.model.common.objects import Object
from dra_driver.system.concurrency.backoff import Backoff
from dra_driver.system.concurrency.workers import Worker
from dra_driver.system.logs import log

_T = TypeVar("_T", default=Object)

# Only its end shows that a quiet watch is alive, so this and the grace after it stay within a minute.
_WATCH_SECONDS = (45, 54)
_FRESH_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 30


class Informer(Generic[_T]):
    def __init__(
        self,
        api: Api,
        path: str,
        on_change: Callable[[], object] = lambda: None,
        *,
        fields: str = "",
        labels: str = "",
        metadata_only: bool = False,
        page: int = 500,
        trim: Callable[[Object], _T | None] = lambda whole: whole,  # type: ignore[assignment,return-value]
    ) -> None:
        """Only what `trim` makes of an object is kept, unless that is None, and only a change to it is reported."""
        self._trim = trim
        self._api = api
        self._clock = api.clock
        self._path = path
        self._page = page
        self._query = {name: text for name, text in (("fieldSelector", fields), ("labelSelector", labels)) if text}
        self._metadata_only = metadata_only
        self._on_change = on_change
        self._objects: dict[str, _T] = {}
        self._version: str | None = None
        """Where a watch resumes. None if the objects must be listed."""
        self._fresh_until = -inf
        self._is_unserved = False
        self._worker = Worker(f"watch {path}", self._run, threading.Event(), api.clock)
        self._started = threading.Lock()
        self.synced = threading.Event()
        """Set by the first list. It stays set in an outage, so that the process stays ready."""
        self.connections = 0
        """Rises whenever the API server may have been restarted or replaced."""

    @property
    def objects(self) -> list[_T]:
        """Copied in one step, which no other thread can interrupt."""
        return list(self._objects.values())

    @property
    def is_stale(self) -> bool:
        """Changes may be going unseen: there has been no list yet, or the watch has failed or is overdue."""
        return not self._is_unserved and self._clock.monotonic() > self._fresh_until

    def start(self) -> None:
        """Does nothing the second time, from whichever thread."""
        if self._started.acquire(blocking=False):
            self._worker.start()

    def _run(self, _stop: threading.Event) -> None:
        self._version = None  # a crash may have lost an event
        backoff = Backoff(0.4, _LONGEST_PAUSE_SECONDS, self._clock)
        while True:
            began = self._clock.monotonic()
            try:
                self._follow()
            except ApiError as error:
                if error.status not in (None, HTTPStatus.TOO_MANY_REQUESTS):
                    self._version = None
                self._is_unserved = error.status == HTTPStatus.NOT_FOUND
                if self._is_unserved:
                    self._objects = {}  # a kind that is not installed has no objects
                    self.synced.set()
                    self._on_change()
                elif error.status != HTTPStatus.GONE:
                    log.warning("cannot watch", path=self._path, reason=str(error))
            finally:
                was_watching = self._fresh_until != -inf
                self._fresh_until = -inf
            if was_watching and self._clock.monotonic() > began + _LONGEST_PAUSE_SECONDS:
                backoff.reset()
            self._clock.sleep(backoff.failed())

    def _list(self) -> None:
        objects: dict[str, _T] = {}
        for page in self._api.pages(self._path, self._query, self._page, metadata_only=self._metadata_only):
            trimmed = {each["metadata"]["uid"]: self._trimmed(each) for each in page["items"] or ()}
            objects |= {uid: kept for uid, kept in trimmed.items() if kept is not None}
            version = page["metadata"]["resourceVersion"]
        self._version = version
        self._objects = objects
        self._is_unserved = False
        self.connections += 1
        self._fresh_until = self._clock.monotonic() + _FRESH_SECONDS
        self.synced.set()
        self._on_change()

    def _follow(self) -> None:
        """Returns if a watch ends before its time, as it does when the server goes down."""
        if self._version is None:
            self._list()
        while True:
            seconds = random.randint(*_WATCH_SECONDS)
            due = self._clock.monotonic() + seconds
            query = self._query | {"resourceVersion": self._version or ""}
            events = self._api.watch(self._path, query, seconds, metadata_only=self._metadata_only)
            was_stale = self.is_stale
            self._fresh_until = self._clock.monotonic() + _FRESH_SECONDS
            if was_stale:
                self.connections += 1
                self._on_change()
            for event in events:
                self._apply(event)
            if self._clock.monotonic() < due - 1:
                return

    def _apply(self, event: Object) -> None:
        metadata = event["object"]["metadata"]
        self._version = metadata["resourceVersion"]
        if event["type"] == "BOOKMARK":
            return
        kept = None if event["type"] == "DELETED" else self._trimmed(event["object"])
        if kept == self._objects.get(metadata["uid"]):
            return
        if kept is None:
            del self._objects[metadata["uid"]]
        else:
            self._objects[metadata["uid"]] = kept
        self._on_change()

    def _trimmed(self, whole: Object) -> _T | None:
        try:
            return self._trim(whole)
        except Exception:  # or one tenant's object could have the process restarted for ever
            log.exception("cannot read an object", path=self._path, name=whole["metadata"]["name"])
            return None
