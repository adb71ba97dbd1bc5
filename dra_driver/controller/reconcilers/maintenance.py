"""Repairs, updates, rebalancing, idle pods and resizing, in the pools that ask for them. Only the leader acts."""

import random
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from http import HTTPStatus
from math import inf

from dra_driver.controller.cache.cluster import ClusterCache
from dra_driver.controller.cache.inventory import Inventory
from dra_driver.controller.cache.lookups import ApiLookups
from dra_driver.controller.cache.profiles import ProfileCache
from dra_driver.controller.cache.teams import TeamCache
from dra_driver.controller.cache.usage import UsageScraper
from dra_driver.kube.api import DEVICES, POOLS, Api, ApiError
from dra_driver.kube.events import warn_about_pod
from dra_driver.kube.evictions import EvictionError, Evictor, Pace
from dra_driver.kube.leader import LeaderElector
from dra_driver.model.api.maintenance.device_spec import REMEDIATION, UPDATE
from dra_driver.model.api.pool import GpuPool, valid_pools
from dra_driver.model.common.objects import Object
from dra_driver.planning.billing.budgets import holds_of
from dra_driver.planning.maintenance import plan as plans
from dra_driver.planning.maintenance.idle_pods import plan_idle_evictions
from dra_driver.planning.maintenance.loads import Load, next_load
from dra_driver.planning.maintenance.plan import MaintenancePlan
from dra_driver.planning.maintenance.rebalancing import plan_rebalancing
from dra_driver.planning.maintenance.remediation import plan_remediation
from dra_driver.planning.maintenance.state import GpuDevice, MaintenanceState
from dra_driver.planning.maintenance.updates import plan_updates
from dra_driver.planning.metrics.node_metrics import Point
from dra_driver.planning.queueing.teams import Teams
from dra_driver.planning.resizing.in_place import InPlaceResizer
from dra_driver.system.concurrency.waiting import pass_on
from dra_driver.system.logs import Notices

_GATHER_SECONDS = 0.25
_TICK_SECONDS = 1
_REST_SECONDS = 10  # a window opens, and a cool-down ends, with no other change
_FRESH_SECONDS = 90  # of a scrape
_READINGS = 3  # at least, in a pool's interval
_PAGE = 500
_MOST_EVENTS = 50  # in a pass
_REASONS = (plans.REMEDIATION_EVICTION, plans.UPDATE_EVICTION, plans.REBALANCING_EVICTION, plans.IDLE_EVICTION)


def _has_settings(pool: Object) -> bool:
    spec = pool["spec"]
    is_enabled = any(spec.get(name, {}).get("enabled") for name in ("remediation", "rebalancing"))
    is_enabled |= spec.get("resizePolicy") == "InPlace" or any("evictAfter" in each for each in spec.get("idle", ()))
    return is_enabled or spec.get("updateStrategy", {}).get("type", "WhenIdle") != "WhenIdle"


class Maintenance:
    def __init__(
        self,
        api: Api,
        inventory: Inventory,
        cluster: ClusterCache,
        scraper: UsageScraper,
        elector: LeaderElector,
        pace: Pace,
        *,
        teams: TeamCache | None,
        profiles: ProfileCache | None,
    ) -> None:
        """`teams` come with the webhook. Without it, nothing would give a moved pod its GPU, so none is moved."""
        self._api = api
        self._clock = api.clock
        self._inventory = inventory
        self._cluster = cluster
        self._scraper = scraper
        self._elector = elector
        self._teams = teams
        self._profiles = profiles
        self._wake = threading.Event()
        for listeners in (inventory.listeners, scraper.listeners, elector.listeners):
            listeners.append(self._wake.set)
        self._lookups = ApiLookups(api)
        self._evictor = Evictor(api, self._may_act, pace)
        self._notices = Notices()
        self._stop = threading.Event()
        self._listed_in: int | None = None
        """The elector's term."""
        self._awaited: dict[str, int] = {}
        """By name, the generations of GPUDevices that the informer has yet to show."""
        self._awaited_until = -inf
        self._loads: dict[str, Load] = {}
        self._loads_at = -inf
        self._warned_at: dict[str, datetime] = {}

    def is_wanted(self) -> bool:
        """Also to lift what a pool has left that no longer asks for it."""
        restricted = (each.spec for each in self._inventory.restricted())
        has_own = any(it.reservation or it.cordons.keys() & {REMEDIATION, UPDATE} for it in restricted)
        has_own = has_own or any(each.spec.limits for each in self._inventory.devices())
        return has_own or any(map(_has_settings, self._inventory.pools.objects))

    def points(self) -> Iterator[Point]:
        for reason in _REASONS:
            for is_dry_run in (False, True):
                labels = {"reason": reason, "dry_run": str(is_dry_run).lower()}
                yield "gpu_dra_maintenance_evictions_total", labels, self._evictor.counts[reason, is_dry_run]

    def run(self, stop: threading.Event) -> None:
        self._stop = stop
        pass_on(stop, self._wake)
        took = 0.0
        while not self._clock.wait(stop, max(self._inventory.pause(_GATHER_SECONDS), 4 * took)):
            self._wake.clear()
            began = self._clock.monotonic()
            pause = None
            if self.is_wanted():
                self._elector.hurry()
                self._cluster.start_all()
                pause = float(_TICK_SECONDS)
                with self._notices.catching("cannot look after the GPUs"):
                    if self._may_act() and self._is_caught_up():
                        pause = self._reconcile()
            took = min(self._clock.monotonic() - began, _TICK_SECONDS)
            self._clock.wait(self._wake, pause)

    def _may_act(self) -> bool:
        return bool(self._elector.seconds_left) and self._cluster.is_current and not self._stop.is_set()

    def _is_caught_up(self) -> bool:
        """Limits are counted from the informer, so that must show each write of this leader and of the last."""
        term = self._elector.term
        now = self._clock.monotonic()
        if self._listed_in != term or (self._awaited and now > self._awaited_until):
            query = {"fieldSelector": f"status.driver={self._inventory.driver}"}
            pages = self._api.pages(DEVICES, query, _PAGE, metadata_only=True)
            listed = (each["metadata"] for page in pages for each in page["items"] or ())
            self._awaited = {each["name"]: each["generation"] for each in listed}
            self._awaited_until = now + _REST_SECONDS
            self._listed_in = term
        if self._awaited:
            known = {each.object_name: each.generation for each in self._inventory.devices()}
            self._awaited = {name: it for name, it in self._awaited.items() if known.get(name, inf) < it}
        return not self._awaited

    def _reconcile(self) -> float:
        """Gives the longest pause until the next pass."""
        pools = {each.metadata.name: each for each in valid_pools(self._inventory.pools.objects)}
        gpus = self._inventory.devices()
        cached = [each.pod for each in self._cluster.pods.objects]
        self._evictor.keep_only({each.uid for each in cached})
        self._lookups.forget_old()
        until_reading = self._follow_loads(pools, gpus)
        age = self._clock.monotonic() - self._scraper.scraped_at
        state = MaintenanceState(
            self._clock.now(),
            gpus,
            pools,
            self._inventory.reports(),
            self._cluster.snapshot([*map(self._evictor.as_known, cached)]),
            self._lookups,
            self._evictor.unevictable,
            self._loads,
            self._scraper.idle if age <= _FRESH_SECONDS else {},
            age,
            self._warned_at,
            holds_of(self._inventory.pools.objects),
        )
        plan = MaintenancePlan()
        for planner in (plan_remediation, plan_updates, plan_idle_evictions, plan_rebalancing, self._plan_resizing):
            planner(state, plan)
        if plan.needs_fresh_usage:
            self._scraper.hurry()
        self._write(plan)
        self._warn(plan)
        self._evict(plan, pools)
        return _TICK_SECONDS if plan.is_under_way or plan.patches else min(_REST_SECONDS, until_reading)

    def _plan_resizing(self, state: MaintenanceState, plan: MaintenancePlan) -> None:
        teams = self._teams
        profiles = self._profiles
        if (teams and (teams.is_stale or not teams.synced)) or (profiles and not profiles.is_current):
            return
        find_profile = profiles.for_next_pod if profiles else lambda _namespace, _name: None
        InPlaceResizer(state, plan, teams.teams() if teams else Teams(), find_profile).plan_all()

    def _warn(self, plan: MaintenancePlan) -> None:
        self._warned_at = {name: at for name, at in self._warned_at.items() if name in plan.warnings}
        new = [name for name in plan.warnings if name not in self._warned_at]
        # At random, or those that a namespace always refuses would keep the rest from being tried.
        for name in random.sample(new, min(len(new), _MOST_EVENTS)):
            if self._may_act() and warn_about_pod(self._api, *plan.warnings[name], name=name):
                self._warned_at[name] = self._clock.now()

    def _follow_loads(self, pools: Mapping[str, GpuPool], gpus: Sequence[GpuDevice]) -> float:
        """Gives the time until the next reading is due."""
        scraper = self._scraper
        settings = {name: it.spec.rebalancing for name, it in pools.items() if it.spec.rebalancing}
        settings = {name: each for name, each in settings.items() if each.enabled}
        lack = ("it needs the chart's webhook.enabled",) if settings and not self._teams else ()
        self._notices.say("cannot rebalance", lack)
        scraped_at = scraper.scraped_at
        age = self._clock.monotonic() - scraped_at
        if lack or not settings or age > _FRESH_SECONDS:
            self._loads = {}
        elif scraped_at != self._loads_at:
            seconds = scraped_at - self._loads_at
            before = self._loads if seconds < _FRESH_SECONDS else {}
            self._loads = {}
            for gpu in (each for each in gpus if each.pool in settings and each.uuid in scraper.readings):
                reading = scraper.readings.get(gpu.uuid, (None, None))[1], scraper.competing.get(gpu.uuid, {})
                threshold = settings[gpu.pool or ""].threshold
                self._loads[gpu.uuid] = next_load(before.get(gpu.uuid, Load()), seconds, *reading, threshold)
            self._loads_at = scraped_at
        due = min((each.interval / _READINGS for each in settings.values()), default=inf) - age
        if settings and due <= 0:
            scraper.hurry()
        return max(due, _TICK_SECONDS)

    def _write(self, plan: MaintenancePlan) -> None:
        failures = []
        for name, (gpu, spec) in plan.patches.items():
            if not self._may_act():
                break
            patch = {"metadata": {"resourceVersion": gpu.resource_version}, "spec": spec}
            try:
                with self._api.time_limit(self._elector.seconds_left):
                    stored = self._api.request("PATCH", f"{DEVICES}/{name}", patch)
                self._awaited[name] = stored["metadata"]["generation"]
                self._awaited_until = self._clock.monotonic() + _REST_SECONDS
            except ApiError as error:
                if error.is_passing:  # it may have been stored
                    self._listed_in = None
                if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                    failures.append(str(error))
        self._notices.say("cannot change a GPUDevice", tuple(failures))

    def _evict(self, plan: MaintenancePlan, pools: Mapping[str, GpuPool]) -> None:
        for pod, purpose in plan.evictions.values():
            if purpose.is_dry_run:
                self._evictor.report([pod], purpose.reason, purpose.cause)
            elif self._may_act() and pod.uid not in self._evictor.unevictable:
                is_needed = partial(self._is_unchanged, pools[purpose.pool])
                # The next pass learns of a refusal from the evictor.
                with suppress(EvictionError), self._api.time_limit(self._elector.seconds_left):
                    self._evictor.evict([pod], purpose.reason, purpose.cause, is_needed)
                self._lookups.forget_budgets()

    def _is_unchanged(self, pool: GpuPool) -> bool:
        """It is read again, since a watch can be silent for a minute before that is noticed."""
        metadata = (self._api.find_in(POOLS, pool.metadata.name) or {}).get("metadata", {})
        return (metadata.get("uid"), metadata.get("generation")) == (pool.metadata.uid, pool.metadata.generation)
