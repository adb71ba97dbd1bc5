"""Evicting a set of pods whole or not at all, as far as the Eviction API lets one."""

from collections import deque
from collections.abc import Callable, Sequence
from http import HTTPStatus

from dra_driver.kube.api import Api, ApiError, ignoring, namespaced
from dra_driver.kube.events import warn_about_pod
from dra_driver.kube.evictions import evict
from dra_driver.model.common.errors import DriverError
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.scheduling.eviction.budgets import breaks_a_budget
from dra_driver.system.logs import log

_MOST_A_MINUTE = 300


class EvictionError(DriverError):
    def __init__(self, message: str, pod: Pod | None) -> None:
        """`pod` is None if no pod at all can be evicted. The message names none, since another tenant reads it."""
        super().__init__(message)
        self.pod = pod


class Evictor:
    def __init__(self, api: Api, may_act: Callable[[], object]) -> None:
        """`may_act` says whether this replica is still the leader."""
        self._api = api
        self._may_act = may_act
        self._recent = deque[float]()

    def is_due(self, count: int) -> bool:
        """Whether that many evictions keep to the pace. A larger set goes after a quiet minute."""
        while self._recent and self._recent[0] < self._api.clock.monotonic() - 60:
            self._recent.popleft()
        return not self._recent or len(self._recent) + count <= _MOST_A_MINUTE

    def evict(
        self,
        pods: Sequence[Pod],
        reason: str,
        cause: str,
        on_evicted: Callable[[Pod], object],
        is_still_needed: Callable[[], bool],
    ) -> None:
        """Each gets an Event with that reason. None goes unless their budgets, as they are now, allow all of them.

        `is_still_needed` is asked last, just before the first goes.
        Raises DriverError, which is an EvictionError if an eviction or its dry run was refused.
        """
        for namespace in sorted({each.namespace for each in pods}):
            budgets = self._api.get(namespaced("/apis/policy/v1", namespace, "poddisruptionbudgets"))["items"]
            if breaks_a_budget(pods, budgets):
                return
        for pod in pods:
            self._evict(pod, dry_run=True)
        if not is_still_needed():
            return
        for pod in pods:
            if not self._may_act():
                return
            self._evict(pod, dry_run=False)
            self._recent.append(self._api.clock.monotonic())
            on_evicted(pod)
            log.info("evicted a pod", pod=str(pod), reason=cause)
            warn_about_pod(self._api, pod, reason, f"the pod is evicted, since {cause}", name=f"{pod.uid}.eviction")

    def report(self, pod: Pod, reason: str, cause: str) -> None:
        """In a dry run."""
        message = f"the pod would be evicted but for dryRun, since {cause}"
        warn_about_pod(self._api, pod, reason, message, name=f"{pod.uid}.eviction-dry-run")

    def _evict(self, pod: Pod, *, dry_run: bool) -> None:
        try:
            with ignoring(HTTPStatus.NOT_FOUND):
                evict(self._api, pod.namespace, pod.name, pod.uid, dry_run=dry_run)
        except ApiError as error:
            log.warning("cannot evict", pod=str(pod), reason=str(error))
            if error.status == HTTPStatus.FORBIDDEN and "cannot create resource" in str(error):
                raise EvictionError("the controller may not; set the chart's controller.mayEvict", None) from None
            raise EvictionError("the API server refused; the controller's log says why", pod) from None
