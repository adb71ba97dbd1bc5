"""Evicting the pods that overrun their shares, in pools that ask for it. Replicas need no leader."""

import threading
from http import HTTPStatus

import structlog

from dra_driver.controller.cache.inventory import Inventory
from dra_driver.controller.cache.usage import UsageScraper
from dra_driver.kube.api import Api, ApiError, namespaced
from dra_driver.kube.events import warn_about_pod
from dra_driver.kube.evictions import evict
from dra_driver.model.api.usage import Overrun
from dra_driver.model.common.objects import Object
from dra_driver.planning.metrics.overruns import is_nodes_own
from dra_driver.planning.status.pool_figures import GpuSummary

log = structlog.get_logger()

_REASON = "GPUOverrunEviction"


class Evictions:
    def __init__(self, api: Api, inventory: Inventory, gatherer: UsageScraper) -> None:
        self._api = api
        self._inventory = inventory
        self._gatherer = gatherer
        self._gathered = threading.Event()
        gatherer.listeners.append(self._gathered.set)

    def run(self, stop: threading.Event) -> None:
        while self._gathered.wait() and not stop.is_set():
            self._gathered.clear()
            overruns = self._gatherer.overruns
            pools = self._inventory.pools.objects
            evicting = {it["metadata"]["name"] for it in pools if it["spec"].get("overrunPolicy") == "Evict"}
            for gpu in self._inventory.gpus() if overruns and evicting else ():
                for overrun in overruns.get(gpu.uuid, ()) if gpu.pool in evicting else ():
                    try:
                        self._evict(gpu, overrun)
                    except ApiError as error:
                        log.warning("cannot evict", pod=f"{overrun.namespace}/{overrun.pod}", reason=str(error))

    def _evict(self, gpu: GpuSummary, overrun: Overrun) -> None:
        if not (pod := self._pod_of(gpu, overrun)):
            return
        cause = (
            f"its share of {gpu.name} is {overrun.memory_mib}Mi over its memory limit, "
            f"and GPUPool {gpu.pool} has overrunPolicy: Evict"
        )
        try:
            evict(self._api, overrun.namespace, overrun.pod, overrun.pod_uid)
        except ApiError as error:
            remedy = "; set the chart's controller.mayEvict" if error.status == HTTPStatus.FORBIDDEN else ""
            message = f"the pod is to be evicted, since {cause}, but {error}{remedy}"
            warn_about_pod(self._api, pod, _REASON, message, name=f"{pod['uid']}.eviction-refused")
            raise
        log.info("evicted a pod", pod=f"{overrun.namespace}/{overrun.pod}", reason=cause)
        warn_about_pod(self._api, pod, _REASON, f"the pod is evicted, since {cause}", name=f"{pod['uid']}.eviction")

    def _pod_of(self, gpu: GpuSummary, overrun: Overrun) -> Object | None:
        """Its metadata, unless it is on its way out."""
        path = namespaced("/api/v1", overrun.namespace, "pods")
        pods = self._api.get(path, fieldSelector=f"metadata.name={overrun.pod}")["items"]
        own = (pod["metadata"] for pod in pods if is_nodes_own(pod, overrun, gpu.node))
        return next((each for each in own if "deletionTimestamp" not in each), None)
