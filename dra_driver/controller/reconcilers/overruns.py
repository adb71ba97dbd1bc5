"""Evicting the pods that overrun their shares, in pools that ask for it. Only the leader does."""

import threading
from http import HTTPStatus

from dra_driver.controller.cache.inventory import Inventory
from dra_driver.controller.cache.usage import UsageScraper
from dra_driver.kube.api import POOLS, Api, ApiError, namespaced
from dra_driver.kube.events import warn_about_pod
from dra_driver.kube.evictions import evict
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
    def __init__(self, api: Api, inventory: Inventory, scraper: UsageScraper) -> None:
        self._api = api
        self._inventory = inventory
        self._scraper = scraper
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
        evicting = {pool["metadata"]["name"] for pool in self._inventory.pools.objects if _evicts(pool)}
        for gpu in self._inventory.gpus() if overruns and evicting and elector.seconds_left else ():
            for overrun in overruns.get(gpu.uuid, ()) if gpu.pool in evicting else ():
                try:
                    pod = self._pod_to_evict(gpu, overrun)
                    seconds = min(elector.seconds_left, fresh_until - self._api.clock.monotonic())
                    if pod and seconds > 0 and not self._inventory.is_stale:
                        with self._api.time_limit(seconds):
                            self._evict(pod, gpu, overrun)
                except ApiError as error:
                    log.warning("cannot evict", pod=f"{overrun.namespace}/{overrun.pod}", reason=str(error))

    def _pod_to_evict(self, gpu: GpuSummary, overrun: Overrun) -> Pod | None:
        """The pool is read again, since a watch can be silent for a minute before that is noticed."""
        found = self._api.find_in(namespaced("/api/v1", overrun.namespace, "pods"), overrun.pod)
        pod = Pod.of(found) if found else None
        if not pod or pod.is_terminating or not is_nodes_own(pod, overrun, gpu.node):
            return None
        return pod if gpu.pool and _evicts(self._api.find_in(POOLS, gpu.pool)) else None

    def _evict(self, pod: Pod, gpu: GpuSummary, overrun: Overrun) -> None:
        cause = (
            f"its share of {gpu.name} is {overrun.memory_mib}Mi over its memory limit, "
            f"and GPUPool {gpu.pool} has overrunPolicy: Evict"
        )
        try:
            evict(self._api, overrun.namespace, overrun.pod, overrun.pod_uid)
        except ApiError as error:
            remedy = "; set the chart's controller.mayEvict" if error.status == HTTPStatus.FORBIDDEN else ""
            message = f"the pod is to be evicted, since {cause}, but {error}{remedy}"
            warn_about_pod(self._api, pod, _REASON, message, name=f"{pod.uid}.eviction-refused")
            raise
        log.info("evicted a pod", pod=str(pod), reason=cause)
        warn_about_pod(self._api, pod, _REASON, f"the pod is evicted, since {cause}", name=f"{pod.uid}.eviction")
