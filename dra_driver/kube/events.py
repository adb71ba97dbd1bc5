"""Events, which `kubectl describe` shows."""

from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime

import structlog

from dra_driver.kube.api import Api, ApiError, Object, namespaced
from dra_driver.model.errors import one_line
from dra_driver.model.timestamps import timestamp

log = structlog.get_logger()

_MOST_WAITING = 100
_COMPONENT = "gpu-dra-driver"


def _event(reason: str, message: str, *, warning: bool) -> Object:
    now = timestamp(datetime.now(UTC))
    event = {"type": "Warning" if warning else "Normal", "reason": reason, "message": one_line(message)}
    return event | {
        "metadata": {"generateName": f"{_COMPONENT}-"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }


def warn_about_pod(
    api: Api, pod: Object, reason: str, message: str, source: Object | None = None, *, name: str | None = None
) -> bool:
    """`pod` is its metadata. An Event with a `name` is made only once. False if it is worth another try."""
    involved = {"apiVersion": "v1", "kind": "Pod"} | {key: pod[key] for key in ("namespace", "name", "uid")}
    event = _event(reason, message, warning=True)
    event |= {"involvedObject": involved, "source": source or {"component": _COMPONENT}}
    if name:
        event["metadata"] = {"name": name}
    try:
        api.request("POST", namespaced("/api/v1", pod["namespace"], "events"), event)
    except ApiError as error:
        return not error.is_passing
    return True


class NodeEvents:
    """Any thread may report, and never waits for the API server. One thread sends."""

    def __init__(self, api: Api, on_report: Callable[[], object]) -> None:
        self._api = api
        self._on_report = on_report
        self._waiting: deque[Object] = deque(maxlen=_MOST_WAITING)

    def report(self, reason: str, message: str, *, warning: bool = True, action: str = "") -> None:
        """Also logs it. `message` must name no tenant, since whoever may view the namespace `default` reads it."""
        (log.warning if warning else log.info)(reason, message=message)
        self._waiting.append(_event(reason, message, warning=warning) | {"action": action})
        self._on_report()

    def send(self, node: Object) -> None:
        """An Event that the API server was away for is kept, and one that it refuses is dropped."""
        name, uid = node["metadata"]["name"], node["metadata"]["uid"]
        about = {
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid},
            "source": {"component": _COMPONENT, "host": name},
        }
        while self._waiting:
            event = self._waiting.popleft()
            try:
                self._api.request("POST", namespaced("/api/v1", "default", "events"), about | event)
            except ApiError as error:
                if error.is_passing:
                    self._waiting.appendleft(event)
                raise
