"""Objects that only some pods need. They are read on demand, and kept for a moment."""

from collections.abc import Callable, Sequence
from functools import partial
from http import HTTPStatus
from typing import Any

from dra_driver.kube.api import RESOURCE_API, Api, ApiError, ignoring, namespaced
from dra_driver.kube.evictions import stored_pod
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.pod_group import PodGroupReference, pod_group_of
from dra_driver.planning.scheduling.eviction.obstacles import recreates
from dra_driver.planning.scheduling.volumes import is_settled, volume_selector

_BRIEFLY_SECONDS = 2
_A_WHILE_SECONDS = 10
_LONG_SECONDS = 120  # for what hardly changes
_KUEUE = ("/apis/kueue.x-k8s.io/v1beta2", "/apis/kueue.x-k8s.io/v1beta1")
_PAGE = 500
_RECREATORS = {
    "ReplicaSet": ("/apis/apps/v1", "replicasets"),
    "StatefulSet": ("/apis/apps/v1", "statefulsets"),
    "Job": ("/apis/batch/v1", "jobs"),
}


class ApiLookups:
    """For one thread."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._kept: dict[object, tuple[float, Any]] = {}

    def forget_old(self) -> None:
        """Between passes only, so that one pass sees one state."""
        now = self._api.clock.monotonic()
        self._kept = {key: each for key, each in self._kept.items() if now < each[0]}

    def forget_budgets(self) -> None:
        self._kept = {key: each for key, each in self._kept.items() if "poddisruptionbudgets" not in str(key)}

    def budgets(self, namespace: str) -> Sequence[Object]:
        return list(self._named(namespaced("/apis/policy/v1", namespace, "poddisruptionbudgets")).values())

    def group_size(self, group: PodGroupReference) -> int | None:
        found = (self._named(namespaced(api, group.namespace, group.resource)).get(group.name) for api in group.apis)
        return next((group.min_count(each) for each in found if each), None)

    def succeeded(self, group: PodGroupReference) -> int:
        def read() -> list[PodGroupReference | None]:
            pods = self._list(namespaced("/api/v1", group.namespace, "pods"), fieldSelector="status.phase=Succeeded")
            return [pod_group_of(each, group.namespace) for each in pods]

        return int(self._cached(("succeeded", group.namespace), read, _BRIEFLY_SECONDS).count(group))

    def volumes(self, pod: Pod) -> tuple[Sequence[Object], bool]:
        stored = self._named(namespaced("/api/v1", pod.namespace, "persistentvolumeclaims"))
        classes = self._named("/apis/storage.k8s.io/v1/storageclasses")
        claims = [stored.get(name) for name in pod.constraints.volume_claims]
        selectors = (volume_selector(each, self._volume, classes) for each in claims)
        return [each for each in selectors if each], all(is_settled(each, classes) for each in claims)

    def admitted_by_kueue(self, namespace: str) -> int:
        served = filter(None, (self._named(namespaced(api, namespace, "workloads")) for api in _KUEUE))
        statuses = (each.get("status", {}) for each in next(served, {}).values())
        running = (it for it in statuses if not any(each["type"] == "Finished" for each in it.get("conditions", ())))
        return sum(
            it.get("count", 1) for each in running for it in each.get("admission", {}).get("podSetAssignments", ())
        )

    def whole_pod(self, pod: Pod) -> Pod | None:
        read = partial(stored_pod, self._api, pod.namespace, pod.name, pod.uid)
        found: Pod | None = self._cached(("pod", pod.uid), read, _A_WHILE_SECONDS)
        return found

    def recreators(self, pods: Sequence[Pod]) -> set[str]:
        found = set()
        for namespace, owner in {(each.namespace, each.controller) for each in pods if each.controller}:
            if owner.kind in _RECREATORS:
                api, resource = _RECREATORS[owner.kind]
                read = partial(self._api.find_in, namespaced(api, namespace, resource), owner.name)
                stored = self._cached(("owner", owner.uid), read, _A_WHILE_SECONDS)
                found |= {stored["metadata"]["uid"]} if stored and recreates(stored) else set()
        return found

    def templates(self, namespace: str) -> Sequence[ResourceClaim]:
        stored = self._named(namespaced(RESOURCE_API, namespace, "resourceclaimtemplates"))
        return [*map(ResourceClaim.of, stored.values())]

    def _volume(self, name: str) -> Object | None:
        read = partial(self._api.find_in, "/api/v1/persistentvolumes", name)
        found: Object | None = self._cached(("volume", name), read, _LONG_SECONDS)
        return found

    def _named(self, path: str) -> dict[str, Object]:
        found: dict[str, Object] = self._cached(
            path, lambda: {each["metadata"]["name"]: each for each in self._list(path)}, _BRIEFLY_SECONDS
        )
        return found

    def _list(self, path: str, **query: str) -> list[Object]:
        """A kind that is not installed has no objects."""
        with ignoring(HTTPStatus.NOT_FOUND):
            return [each for page in self._api.pages(path, query, _PAGE) for each in page["items"] or ()]
        return []

    def _cached(self, key: object, read: Callable[[], Any], seconds: float) -> Any:
        """A failure is kept too, or each pod that needs the object would wait for it again."""
        if key not in self._kept:
            try:
                self._kept[key] = self._api.clock.monotonic() + seconds, read()
            except ApiError as error:
                self._kept[key] = self._api.clock.monotonic() + _BRIEFLY_SECONDS, error
        found = self._kept[key][1]
        if isinstance(found, ApiError):
            raise found
        return found
