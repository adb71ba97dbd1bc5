"""The one way in which the driver evicts pods: by the Eviction API, within their budgets, at a pace, with an Event."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence, Set
from http import HTTPStatus

from dra_driver.kube.api import Api, ApiError, ignoring, namespaced
from dra_driver.kube.events import warn_about_pod
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import Object, timestamp
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.scheduling.eviction.budgets import breaks_a_budget
from dra_driver.system.clock import Clock
from dra_driver.system.logs import log

_MOST_A_MINUTE = 300
_SPARED_SECONDS = 15  # after a failed eviction


class EvictionError(DriverError):
    """The API server has refused."""

    def __init__(self, pod: Pod, refusal: ApiError) -> None:
        super().__init__(f"cannot evict {pod}: {refusal}")
        self.refusal = refusal
        self.lacks_the_right = refusal.status == HTTPStatus.FORBIDDEN and "cannot create resource" in str(refusal)


class Pace:
    """Evictors on several threads can have one in common."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._recent = deque[float]()

    def allows(self, count: int) -> bool:
        """A set that is larger than the limit goes after a quiet minute."""
        with self._lock:
            while self._recent and self._recent[0] < self._clock.monotonic() - 60:
                self._recent.popleft()
            return not self._recent or len(self._recent) + count <= _MOST_A_MINUTE

    def note(self) -> None:
        with self._lock:
            self._recent.append(self._clock.monotonic())


class Evictor:
    """For one thread. It remembers what it has done to a pod until `keep_only` leaves that pod out."""

    def __init__(self, api: Api, may_act: Callable[[], object] = lambda: True, pace: Pace | None = None) -> None:
        """`may_act` says whether this replica is still the leader."""
        self._api = api
        self._may_act = may_act
        self._pace = pace or Pace(api.clock)
        self._evicted: dict[str, str] = {}
        """By UID, when each was."""
        self._reported: set[str] = set()
        self._failures: dict[str, tuple[str, float]] = {}
        self._uids: Set[str] = frozenset()
        self.counts = Counter[tuple[str, bool]]()
        """By the Event's reason, and whether it was a dry run."""

    def keep_only(self, uids: Set[str]) -> None:
        now = self._api.clock.monotonic()
        self._evicted = {uid: moment for uid, moment in self._evicted.items() if uid in uids}
        self._reported &= uids
        self._uids = uids
        self._failures = {uid: each for uid, each in self._failures.items() if now < each[1]}

    def as_known(self, pod: Pod) -> Pod:
        """An informer may not have heard of its eviction."""
        is_news = pod.uid in self._evicted and not pod.is_terminating
        return pod._replace(is_terminating=True, deleted=self._evicted[pod.uid]) if is_news else pod

    @property
    def unevictable(self) -> dict[str, str]:
        """By UID, why an eviction has just failed. No message names a pod, since another tenant may read it."""
        return {uid: why for uid, (why, _) in self._failures.items()}

    def evict(
        self,
        pods: Sequence[Pod],
        reason: str,
        cause: str,
        is_still_needed: Callable[[], object] = lambda: True,
        *,
        grace_seconds: int | None = None,
    ) -> bool:
        """All of the pods or none, as far as the API lets one. Whether they have gone. Each gets an Event.

        `is_still_needed` is asked last, just before the first goes. Raises DriverError, and so EvictionError.
        """
        if not self._pace.allows(len(pods)) or self._breaks_a_budget(pods):
            return False
        self.try_out(pods)
        if not is_still_needed():
            return False
        for pod in pods:
            if not self._may_act():
                return False
            self._request(pod, {} if grace_seconds is None else {"gracePeriodSeconds": grace_seconds})
            self._pace.note()
            self._evicted[pod.uid] = timestamp(self._api.clock.now())
            self.counts[reason, False] += 1
            log.info("evicted a pod", pod=str(pod), reason=cause)
            warn_about_pod(self._api, pod, reason, f"the pod is evicted, since {cause}", name=f"{pod.uid}.eviction")
        return True

    def try_out(self, pods: Sequence[Pod]) -> None:
        """Each by itself, in a dry run of the API server. Raises EvictionError."""
        for pod in pods:
            self._request(pod, {"dryRun": ["All"]})

    def report(self, pods: Sequence[Pod], reason: str, cause: str) -> None:
        """In place of `evict`, for a pool's dryRun."""
        for pod in (each for each in pods if each.uid not in self._reported):
            message = f"the pod would be evicted but for dryRun, since {cause}"
            warn_about_pod(self._api, pod, reason, message, name=f"{pod.uid}.eviction-dry-run")
            self._reported.add(pod.uid)
            self.counts[reason, True] += 1

    def _breaks_a_budget(self, pods: Sequence[Pod]) -> bool:
        """The API server judges one pod by itself. Only a budget that several would spend must be read."""
        for namespace in sorted({each.namespace for each in pods}) if len(pods) > 1 else ():
            budgets = self._api.get(namespaced("/apis/policy/v1", namespace, "poddisruptionbudgets"))["items"]
            if breaks_a_budget(pods, budgets):
                return True
        return False

    def _request(self, pod: Pod, options: Object) -> None:
        """Not for a later pod of that name."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}} | options,
        }
        try:
            with ignoring(HTTPStatus.NOT_FOUND):
                self._api.request(
                    "POST", f"{namespaced('/api/v1', pod.namespace, 'pods', pod.name)}/eviction", eviction
                )
        except ApiError as refusal:
            log.warning("cannot evict", pod=str(pod), reason=str(refusal))
            error = EvictionError(pod, refusal)
            until = self._api.clock.monotonic() + _SPARED_SECONDS
            if error.lacks_the_right:
                why = "the controller may not; set the chart's controller.mayEvict"
                self._failures |= dict.fromkeys(self._uids, (why, until))
            else:
                self._failures[pod.uid] = "the API server refused; the controller's log says why", until
            raise error from None


def stored_pod(api: Api, namespace: str, name: str, uid: str) -> Pod | None:
    """As the API server has it now, for a last look before an eviction. None if it has gone or is going."""
    found = api.find_in(namespaced("/api/v1", namespace, "pods"), name)
    pod = Pod.of(found) if found else None
    return pod if pod and pod.uid == uid and not pod.is_terminating else None
