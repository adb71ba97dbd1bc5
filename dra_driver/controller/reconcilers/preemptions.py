"""Carrying out the preemptions that the queue has planned."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from functools import partial

from dra_driver.controller.reconcilers.evictor import EvictionError, Evictor
from dra_driver.kube.api import POOLS, Api, namespaced
from dra_driver.model.common.objects import timestamp
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.metrics.node_metrics import Point
from dra_driver.planning.queueing.plan import Preemption
from dra_driver.system.logs import Notices

_REASON = "GPUPreempted"
_DRY_RUN_REASON = "GPUWouldBePreempted"
_SPARED_SECONDS = 15  # after a failed eviction


class Preemptor:
    def __init__(self, api: Api, may_act: Callable[[], object]) -> None:
        self._api = api
        self._evictor = Evictor(api, may_act)
        self._evicted: dict[str, str] = {}
        """By UID, when each was. Until the informer has lost them, as with the next."""
        self._reported: set[str] = set()
        self._failures: dict[str, tuple[str, float]] = {}
        self._uids: Set[str] = frozenset()
        self._notices = Notices()
        self._counts = Counter({"false": 0, "true": 0})

    def keep_only(self, uids: Set[str]) -> None:
        now = self._api.clock.monotonic()
        self._evicted = {uid: moment for uid, moment in self._evicted.items() if uid in uids}
        self._reported &= uids
        self._uids = uids
        self._failures = {uid: each for uid, each in self._failures.items() if now < each[1]}

    def as_known(self, pod: Pod) -> Pod:
        """The informer may not have heard of its eviction."""
        is_news = pod.uid in self._evicted and not pod.is_terminating
        return pod._replace(is_terminating=True, deleted=self._evicted[pod.uid]) if is_news else pod

    @property
    def unevictable(self) -> dict[str, str]:
        return {uid: why for uid, (why, _) in self._failures.items()}

    def points(self) -> Iterator[Point]:
        return (("gpu_dra_preempted_pods_total", {"dry_run": key}, count) for key, count in self._counts.items())

    def apply(self, preemptions: Sequence[Preemption]) -> None:
        for preemption in preemptions:
            if preemption.is_dry_run:
                self._report(preemption)
            elif self._evictor.is_due(len(preemption.victims)):
                self._evict(preemption)

    def _report(self, preemption: Preemption) -> None:
        for pod in (each for each in preemption.victims if each.uid not in self._reported):
            self._evictor.report(pod, _DRY_RUN_REASON, preemption.cause)
            self._reported.add(pod.uid)
            self._counts["true"] += 1

    def _evict(self, preemption: Preemption) -> None:
        """The pools are read again, since a watch can be silent for a minute before that is noticed."""
        with self._notices.catching("cannot preempt"):
            specs = (
                (self._api.find_in(POOLS, name) or {}).get("spec", {}).get("preemption", {})
                for name in preemption.pools
            )
            try:
                if all(each.get("enabled") and not each.get("dryRun") for each in specs):
                    still_waits = partial(self._still_waits, preemption.preemptor)
                    self._evictor.evict(preemption.victims, _REASON, preemption.cause, self._note, still_waits)
            except EvictionError as error:
                failure = str(error), self._api.clock.monotonic() + _SPARED_SECONDS
                self._failures |= dict.fromkeys([error.pod.uid] if error.pod else self._uids, failure)

    def _still_waits(self, pod: Pod) -> bool:
        """The scheduler may just have found it other room, or its owner may have deleted it."""
        found = self._api.find_in(namespaced("/api/v1", pod.namespace, "pods"), pod.name)
        stored = Pod.of(found) if found else None
        return bool(stored and stored.uid == pod.uid and not (stored.node_name or stored.is_terminating))

    def _note(self, pod: Pod) -> None:
        self._evicted[pod.uid] = timestamp(self._api.clock.now())
        self._counts["false"] += 1
