"""A local copy of some objects, kept current by a watch."""

import random
import threading
import time
from collections.abc import Callable
from http import HTTPStatus

import structlog

from dra_driver.kube.api import Api, ApiError
from dra_driver.model.common.objects import Object
from dra_driver.system.concurrency.backoff import Backoff

log = structlog.get_logger()

# Only its end shows that a quiet watch is alive, so this and the grace after it stay within a minute.
_WATCH_SECONDS = (45, 54)
_LONGEST_PAUSE_SECONDS = 30


class Informer:
    def __init__(
        self,
        api: Api,
        path: str,
        on_change: Callable[[], object],
        *,
        fields: str = "",
        labels: str = "",
        metadata_only: bool = False,
        page: int = 500,
        trim: Callable[[Object], Object] = lambda whole: whole,
    ) -> None:
        """Only what `trim` leaves of an object is kept, and only a change to that is reported."""
        self._trim = trim
        self._api = api
        self._path = path
        self._page = page
        self._query = {name: text for name, text in (("fieldSelector", fields), ("labelSelector", labels)) if text}
        self._metadata_only = metadata_only
        self._on_change = on_change
        self._objects: dict[str, Object] = {}
        self._version: str | None = None
        """Where a watch resumes. None if the objects must be listed."""
        self.synced = threading.Event()
        self.is_watching = False
        """False while changes go unseen."""
        self._thread = threading.Thread(target=self._run, name=f"watch {path}", daemon=True)
        self.connections = 0
        """Rises whenever the API server may have been restarted or replaced."""

    @property
    def objects(self) -> list[Object]:
        """Copied in one step, which no other thread can interrupt."""
        return list(self._objects.values())

    def start(self) -> None:
        """Does nothing the second time."""
        if not self._thread.ident:
            self._thread.start()

    def _run(self) -> None:
        backoff = Backoff(0.4, _LONGEST_PAUSE_SECONDS)
        while True:
            began = time.monotonic()
            try:
                self._follow()
            except ApiError as error:
                if error.status not in (None, HTTPStatus.TOO_MANY_REQUESTS):
                    self._version = None
                if error.status == HTTPStatus.NOT_FOUND:
                    self._publish({})  # a kind that is not installed has no objects
                elif error.status != HTTPStatus.GONE:
                    log.warning("cannot watch", path=self._path, reason=str(error))
            except Exception:
                self._version = None
                log.exception("cannot watch", path=self._path)
            if self.is_watching and time.monotonic() > began + _LONGEST_PAUSE_SECONDS:
                backoff.reset()
            self.is_watching = False
            time.sleep(backoff.failed())

    def _list(self) -> None:
        objects = dict[str, Object]()
        version = ""
        for page in self._api.pages(self._path, self._query, self._page, metadata_only=self._metadata_only):
            objects |= {each["metadata"]["uid"]: self._trim(each) for each in page["items"] or ()}
            version = page["metadata"]["resourceVersion"]
        self._version = version
        self.connections += 1
        self.is_watching = True
        self._publish(objects)

    def _follow(self) -> None:
        """Returns if a watch ends before its time, as it does when the server goes down."""
        if self._version is None:
            self._list()
        while True:
            seconds = random.randint(*_WATCH_SECONDS)
            due = time.monotonic() + seconds
            query = self._query | {"resourceVersion": self._version or ""}
            events = self._api.watch(self._path, query, seconds, metadata_only=self._metadata_only)
            if not self.is_watching:
                self.connections += 1
                self.is_watching = True
                self._on_change()
            for event in events:
                self._apply(event)
            if time.monotonic() < due - 1:
                return

    def _apply(self, event: Object) -> None:
        metadata = event["object"]["metadata"]
        self._version = metadata["resourceVersion"]
        if event["type"] == "DELETED":
            self._objects.pop(metadata["uid"], None)
            self._on_change()
        elif event["type"] != "BOOKMARK":
            kept = self._trim(event["object"])
            if kept != self._objects.get(metadata["uid"]):
                self._objects[metadata["uid"]] = kept
                self._on_change()

    def _publish(self, objects: dict[str, Object]) -> None:
        self._objects = objects
        self.synced.set()
        self._on_change()
