"""Evicting the pods that overrun their shares, in pools that ask for it. Only the leader does."""

import threading
from functools import partial

from dra_driver.controller.cache.inventory import Inventory
from dra_driver.controller.cache.usage import UsageScraper
from dra_driver.kube.api import POOLS, Api, ApiError
from dra_driver.kube.events import warn_about_pod
from dra_driver.kube.evictions import EvictionError, Evictor, Pace, stored_pod
from dra_driver.kube.leader import LeaderElector
from dra_driver.model.api.usage import Overrun
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.metrics.overruns import is_nodes_own
from dra_driver.planning.status.pool_figures import GpuSummary
from dra_driver.system.logs import log

_REASON = "GPUOverrunEviction"
_FRESH_SECONDS = 30  # of a scrape


def _evicts(pool: Object | None) -> bool:
    return bool(pool and pool["spec"].get("overrunPolicy") == "Evict")


class OverrunEvictor:
    def __init__(self, api: Api, inventory: Inventory, scraper: UsageScraper, pace: Pace | None = None) -> None:
        self._api = api
        self._inventory = inventory
        self._scraper = scraper
        self._evictor = Evictor(api, pace=pace)
        self._scraped = threading.Event()
        scraper.listeners.append(self._scraped.set)

    def is_enabled(self) -> bool:
        return any(map(_evicts, self._inventory.pools.objects))

    def run(self, elector: LeaderElector, stop: threading.Event) -> None:
        while self._scraped.wait() and not stop.is_set():
            self._scraped.clear()
            self.reconcile(elector)

    def reconcile(self, elector: LeaderElector) -> None:
        fresh_until = self._scraper.scraped_at + _FRESH_SECONDS
        overruns = self._scraper.overruns
        self._evictor.keep_only(frozenset())
        evicting = {pool["metadata"]["name"] for pool in self._inventory.pools.objects if _evicts(pool)}
        for gpu in self._inventory.gpus() if overruns and evicting and elector.seconds_left else ():
            for overrun in overruns.get(gpu.uuid, ()) if gpu.pool in evicting else ():
                try:
                    pod = stored_pod(self._api, overrun.namespace, overrun.pod, overrun.pod_uid)
                    seconds = min(elector.seconds_left, fresh_until - self._api.clock.monotonic())
                    if pod and is_nodes_own(pod, overrun, gpu.node) and seconds > 0 and not self._inventory.is_stale:
                        with self._api.time_limit(seconds):
                            self._evict(pod, gpu, overrun)
                except ApiError as error:
                    log.warning("cannot evict", pod=f"{overrun.namespace}/{overrun.pod}", reason=str(error))

    def _evict(self, pod: Pod, gpu: GpuSummary, overrun: Overrun) -> None:
        cause = (
            f"its share of {gpu.name} is {overrun.memory_mib}Mi over its memory limit, "
            f"and GPUPool {gpu.pool} has overrunPolicy: Evict"
        )
        try:
            self._evictor.evict([pod], _REASON, cause, partial(self._still_evicts, gpu.pool or ""))
        except EvictionError as error:
            remedy = "; set the chart's controller.mayEvict" if error.lacks_the_right else ""
            message = f"the pod is to be evicted, since {cause}, but {error.refusal}{remedy}"
            warn_about_pod(self._api, pod, _REASON, message, name=f"{pod.uid}.eviction-refused")

    def _still_evicts(self, pool: str) -> bool:
        """It is read again, since a watch can be silent for a minute before that is noticed."""
        return _evicts(self._api.find_in(POOLS, pool))
