"""Admitting the pods that wait for GPUs. Only the leader does, so that no two admissions count on the same quota."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from http import HTTPStatus
from math import inf

from dra_driver.controller.cache.cluster import ClusterCache
from dra_driver.controller.cache.inventory import Inventory
from dra_driver.controller.cache.lookups import ApiLookups
from dra_driver.controller.cache.teams import TeamCache
from dra_driver.controller.cache.usage import UsageScraper
from dra_driver.controller.reconcilers.admissions import AdmissionWriter
from dra_driver.controller.reconcilers.allocations import AllocationWriter
from dra_driver.controller.reconcilers.preemptions import Preemptor
from dra_driver.controller.reconcilers.requeuing import Requeuer
from dra_driver.kube.api import PODS, QUOTAS, UNFINISHED, Api, ignoring
from dra_driver.kube.evictions import Evictor, Pace
from dra_driver.kube.leader import LeaderElector
from dra_driver.model.api.teams.admission import ADMISSION_ANNOTATION, ADMISSION_GATE
from dra_driver.model.common.objects import Object
from dra_driver.planning.metrics.node_metrics import Point
from dra_driver.planning.queueing.plan import QueuePlan
from dra_driver.planning.queueing.queue import plan_queue
from dra_driver.planning.queueing.state import QueueState
from dra_driver.planning.queueing.status import quota_points, quota_statuses
from dra_driver.planning.scheduling.scoring.scorer import PolicyCache
from dra_driver.system.clock import Clock
from dra_driver.system.concurrency.waiting import pass_on
from dra_driver.system.logs import Notices

_GATHER_SECONDS = 0.02
_HURRIED_SECONDS = 0.1
_TICK_SECONDS = 1
_STATUS_SECONDS = 1
_REFUSED_SECONDS = 12  # the scheduler pauses for 10 at most between two tries
_GONE_SECONDS = 60
_REST = 4
_PAGE = 500


class _Lasting:
    def __init__(self, clock: Clock, seconds: float) -> None:
        self._clock = clock
        self._seconds = seconds
        self._since: dict[str, float] = {}

    def of(self, uids: Iterable[str]) -> set[str]:
        """Those that have been in every call for that long."""
        now = self._clock.monotonic()
        self._since = {uid: self._since.get(uid, now) for uid in uids}
        return {uid for uid, since in self._since.items() if now > since + self._seconds}


class PodQueue:
    def __init__(
        self,
        api: Api,
        inventory: Inventory,
        cluster: ClusterCache,
        teams: TeamCache,
        scraper: UsageScraper,
        elector: LeaderElector,
        pace: Pace,
        *,
        holds_groups: bool,
    ) -> None:
        self._api = api
        self._clock = api.clock
        self._inventory = inventory
        self._cluster = cluster
        self._teams = teams
        self._scraper = scraper
        self._elector = elector
        self._holds_groups = holds_groups
        self._wake = threading.Event()
        for listeners in (inventory.listeners, cluster.listeners, teams.listeners, elector.listeners):
            listeners.append(self._wake.set)
        self._lookups = ApiLookups(api)
        self._writer = AdmissionWriter(api, self._may_act)
        self._evictor = Evictor(api, self._may_act, pace)
        self._preemptor = Preemptor(api, self._evictor)
        self._allocations = AllocationWriter(api, self._may_act)
        self._requeuer = Requeuer(api, inventory)
        self._policies = PolicyCache()
        self._notices = Notices()
        self._stop = threading.Event()
        self._is_wanted = False
        self._caught_up_in: int | None = None
        """The elector's term."""
        self._refused = _Lasting(api.clock, _REFUSED_SECONDS)
        self._overlooked = _Lasting(api.clock, _REFUSED_SECONDS)
        self._long_overlooked: set[str] = set()
        self._gone = _Lasting(api.clock, _GONE_SECONDS)
        self._no_room: dict[str, str] = {}
        self._no_room_until = -inf
        self._searching = 0.0
        self._status_due = -inf
        self._points: list[Point] = []

    def is_wanted(self) -> bool:
        """From the first quota, pool that needs it, reservation or gated pod on. Until then it costs nothing."""
        if not self._is_wanted and self._teams.synced:
            teams = self._teams.teams()
            is_gated = (ADMISSION_GATE in each.pod.gates for each in self._cluster.held.objects)
            has_settings = teams.quotas or teams.preemption or teams.selectors or teams.holds
            self._is_wanted = bool(has_settings or self._inventory.reserved_gpus()) or any(is_gated)
        return self._is_wanted

    def points(self) -> Iterator[Point]:
        """The quotas' are the leader's alone, so that a sum over replicas counts each once."""
        yield from self._points if self._elector.seconds_left else ()
        yield from self._preemptor.points()

    def run(self, stop: threading.Event) -> None:
        self._stop = stop
        pass_on(stop, self._wake)
        took = 0.0
        while not self._clock.wait(stop, max(_GATHER_SECONDS, min(took, _TICK_SECONDS) / 2)):
            self._wake.clear()
            began = self._clock.monotonic()
            pause: float | None = None
            if self.is_wanted():
                self._elector.hurry()
                self._cluster.start_all()
                pause = _TICK_SECONDS
                with self._notices.catching("cannot admit pods"):
                    if self._may_act() and self._is_caught_up():
                        pause = self._reconcile()
            took = self._clock.monotonic() - began
            self._clock.wait(self._wake, pause and max(pause, 5 * took))

    def _may_act(self) -> bool:
        is_current = self._cluster.is_current and self._teams.synced and not self._teams.is_stale
        return bool(self._elector.seconds_left) and is_current and not self._stop.is_set()

    def _is_caught_up(self) -> bool:
        """A new leader must know each admission of the last, and a watch can be behind without any sign of it."""
        term = self._elector.term
        if self._caught_up_in != term:
            pages = self._api.pages(PODS, {"fieldSelector": UNFINISHED}, _PAGE, metadata_only=True)
            listed = (each["metadata"] for page in pages for each in page["items"] or ())
            stored = {(each["uid"], each.get("annotations", {}).get(ADMISSION_ANNOTATION)) for each in listed}
            pods = (each.pod for each in self._cluster.pods.objects)
            known = {(each.uid, each.annotations.get(ADMISSION_ANNOTATION)) for each in pods}
            if not any(admission for _, admission in stored - known):
                self._caught_up_in = term
        return self._caught_up_in == term

    def _reconcile(self) -> float:
        """Gives the longest pause until the next pass."""
        cached = self._writer.as_known(self._cluster.pods.objects)
        self._evictor.keep_only(cached.keys())
        self._lookups.forget_old()
        pods = [self._evictor.as_known(each.pod) for each in cached.values()]
        snapshot = self._cluster.snapshot(pods)
        state = QueueState(
            replace(snapshot, claims=self._allocations.as_known(snapshot.claims)),
            self._teams.teams(),
            self._lookups,
            self._clock.now().timestamp(),
            reservations=self._cluster.reservations(),
            reserved_gpus=self._inventory.reserved_gpus(),
            cordoned=self._inventory.cordoned(),
            idle_claims=self._scraper.idle_claims,
            unevictable=self._evictor.unevictable,
            long_refused=self._refused.of(it.uid for it in pods if it.has_scheduler_error and not it.node_name),
            long_overlooked=self._long_overlooked,
            unwritable=self._writer.unwritable,
            holds_groups=self._holds_groups,
            placements=self._inventory.placements(),
            policies=self._policies,
        )
        state = replace(state, lingering=self._writer.lingering(state), long_gone=self._gone.of(state.gone))
        plan = self._plan(state)
        has_written = self._writer.apply(plan, state, cached)
        self._allocations.apply(plan, state.snapshot)
        if plan.preemptions:
            self._preemptor.apply(plan.preemptions)
            self._lookups.forget_budgets()
        has_written |= self._writer.write_conditions(plan, cached)
        self._requeuer.follow(plan.overlooked)
        self._long_overlooked = self._overlooked.of(each.uid for each in plan.overlooked)
        is_written = self._write_statuses(state, plan)
        if has_written or plan.is_hurried or plan.is_cut_short:
            return _HURRIED_SECONDS
        is_quiet = plan.is_settled and is_written and not state.unwritable
        return min(self._requeuer.next_due or inf, 60 if is_quiet else _TICK_SECONDS)

    def _plan(self, state: QueueState) -> QueuePlan:
        """A search that found no victims is repeated only after a multiple of the time that such searches took."""
        began = self._clock.monotonic()
        if began > self._no_room_until:
            self._no_room = {}
            self._searching = 0
        plan = plan_queue(replace(state, no_room=self._no_room))
        now = self._clock.monotonic()
        if plan.no_room or self._no_room_until == inf:
            self._no_room |= plan.no_room
            self._searching += now - began
            self._no_room_until = inf if plan.is_cut_short else now + _REST * self._searching
        return plan

    def _write_statuses(self, state: QueueState, plan: QueuePlan) -> bool:
        """False if some must wait, so that a burst of pods is a few writes."""
        statuses = quota_statuses(state.teams, plan)
        self._points = list(quota_points(state.teams.quotas, statuses))
        stored: dict[str, Object] = {
            it["metadata"]["name"]: it.get("status", {}) for it in self._teams.gpu_quotas.objects
        }
        changed = {name: status for name, status in statuses.items() if stored.get(name, status) != status}
        if changed and self._clock.monotonic() < self._status_due:
            return False
        for name, status in changed.items():
            self._status_due = self._clock.monotonic() + _STATUS_SECONDS
            with (
                self._notices.catching("cannot write the status of a GPUQuota", name=name),
                ignoring(HTTPStatus.NOT_FOUND),
            ):
                self._api.request("PATCH", f"{QUOTAS}/{name}/status", {"status": status})
        return True
