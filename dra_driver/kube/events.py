"""Events, which `kubectl describe` shows."""

from collections import deque
from collections.abc import Callable, Set
from functools import partial
from http import HTTPStatus

from dra_driver.kube.api import Api, ApiError, namespaced
from dra_driver.kube.claims import find_claim
from dra_driver.model.common.errors import one_line
from dra_driver.model.common.objects import Object, timestamp
from dra_driver.model.kube.pod import Pod
from dra_driver.system.logs import log

REMINDER_SECONDS = 1800  # the API server keeps an Event for an hour
_MOST_WAITING = 100
_COMPONENT = "gpu-dra-driver"


def _event(api: Api, reason: str, message: str, *, warning: bool) -> Object:
    now = timestamp(api.clock.now())
    event = {"type": "Warning" if warning else "Normal", "reason": reason, "message": one_line(message)}
    return event | {
        "metadata": {"generateName": f"{_COMPONENT}-"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }


def _post(api: Api, event: Object, kind: str, metadata: Object, source: Object) -> None:
    involved = {"apiVersion": "v1", "kind": kind}
    involved |= {key: metadata[key] for key in ("namespace", "name", "uid") if key in metadata}
    path = namespaced("/api/v1", involved.get("namespace", "default"), "events")
    api.request("POST", path, event | {"involvedObject": involved, "source": source})


def _node_source(node: Object) -> Object:
    return {"component": _COMPONENT, "host": node["name"]}


def warn_about_pod(
    api: Api, pod: Pod, reason: str, message: str, source: Object | None = None, *, name: str | None = None
) -> bool:
    """An Event with a `name` is made only once. Whether it is stored."""
    event = _event(api, reason, message, warning=True)
    if name:
        event["metadata"] = {"name": name}
    metadata = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    try:
        _post(api, event, "Pod", metadata, source or {"component": _COMPONENT})
    except ApiError as error:
        return error.status == HTTPStatus.CONFLICT
    return True


class NodeEvents:
    """Any thread may report, and never waits for the API server. One thread sends."""

    def __init__(self, api: Api, on_report: Callable[[], object]) -> None:
        self._api = api
        self._on_report = on_report
        # Apart, so that what tenants cause pushes out nothing about the Node.
        self._about_node: deque[Callable[[Object], None]] = deque(maxlen=_MOST_WAITING)
        self._about_pods: deque[Callable[[Object], None]] = deque(maxlen=_MOST_WAITING)

    def report(self, reason: str, message: str, *, warning: bool = True, action: str = "") -> None:
        """Also logs it. `message` must name no tenant, since whoever may view the namespace `default` reads it."""
        (log.warning if warning else log.info)(reason, message=message)
        event = _event(self._api, reason, message, warning=warning) | {"action": action}
        self._about_node.append(lambda node: _post(self._api, event, "Node", node, _node_source(node)))
        self._on_report()

    def report_to_pods(
        self, reason: str, message: str, claim: tuple[str, str], only: Set[str], *, warning: bool = True
    ) -> None:
        """To the pods of the claim with that namespace and name, or to those whose UIDs are in `only`."""
        (log.warning if warning else log.info)(reason, message=message, claim="/".join(claim))
        event = _event(self._api, reason, message, warning=warning)
        self._about_pods.append(partial(self._post_about_pods, event, claim, only))
        self._on_report()

    def send(self, node: Object) -> None:
        """An Event that the API server was away for is kept, and one that it refuses is dropped."""
        for waiting in (self._about_node, self._about_pods):
            while waiting:
                post = waiting.popleft()
                try:
                    post(node["metadata"])
                except ApiError as error:
                    if error.is_passing:
                        waiting.appendleft(post)
                    raise

    def _post_about_pods(self, event: Object, claim: tuple[str, str], only: Set[str], node: Object) -> None:
        namespace, name = claim
        found = find_claim(self._api, namespace, name) or {}
        for each in found.get("status", {}).get("reservedFor", ()):
            if each["resource"] == "pods" and (not only or each["uid"] in only):
                _post(self._api, event, "Pod", each | {"namespace": namespace}, _node_source(node))
