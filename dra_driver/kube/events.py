"""Events on the Node, which `kubectl describe` shows."""

from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime

import structlog

from dra_driver.kube.api import Api, ApiError, Object, namespaced
from dra_driver.model.errors import one_line

log = structlog.get_logger()

_MOST_WAITING = 100


class NodeEvents:
    """Any thread may report, and never waits for the API server. One thread sends."""

    def __init__(self, api: Api, on_report: Callable[[], object]) -> None:
        self._api = api
        self._on_report = on_report
        self._waiting: deque[Object] = deque(maxlen=_MOST_WAITING)

    def report(self, reason: str, message: str, *, warning: bool = True, action: str = "") -> None:
        """Also logs it."""
        (log.warning if warning else log.info)(reason, message=message)
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {"type": "Warning" if warning else "Normal", "reason": reason, "message": one_line(message)}
        self._waiting.append(event | {"action": action, "firstTimestamp": now, "lastTimestamp": now, "count": 1})
        self._on_report()

    def send(self, node: Object) -> None:
        """An Event that the API server was away for is kept, and one that it refuses is dropped."""
        name, uid = node["metadata"]["name"], node["metadata"]["uid"]
        about = {
            "metadata": {"generateName": "gpu-dra-driver-"},
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid},
            "source": {"component": "gpu-dra-driver", "host": name},
        }
        while self._waiting:
            event = self._waiting.popleft()
            try:
                self._api.request("POST", namespaced("/api/v1", "default", "events"), about | event)
            except ApiError as error:
                if error.is_passing:
                    self._waiting.appendleft(event)
                raise
