"""This node's Node and the cluster's GPUPools, kept current by informers."""

import threading
from collections.abc import Callable

from dra_driver.kube.api import NODES, POOLS, Api
from dra_driver.kube.informer import Informer
from dra_driver.model.api.pool import GpuPool, PoolSpec
from dra_driver.model.common.decoding import decode
from dra_driver.model.common.errors import DriverError, InvalidError
from dra_driver.model.common.objects import Object, has_condition
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.system.logs import log

_SYNC_SECONDS = 10
_DEFAULTS = PoolSpec()


def _without_status(pool: Object) -> Object:
    """That changes with every claim in the cluster, and no node needs it."""
    metadata = {key: pool["metadata"][key] for key in ("name", "uid", "generation", "creationTimestamp")}
    return {key: value for key, value in pool.items() if key != "status"} | {"metadata": metadata}


class NodeCache:
    def __init__(self, api: Api, node: str, on_change: Callable[[], object], on_labels: Callable[[], object]) -> None:
        self._name = node
        self._on_change = on_change
        self._on_labels = on_labels
        self._labels: dict[str, str] | None = None
        self._node = Informer(api, NODES, self._note_node, fields=f"metadata.name={node}")
        self._pool_informer = Informer(api, POOLS, self._decode, trim=_without_status)
        self._pools: list[GpuPool] = []
        self._decoded = threading.Event()

    def start(self) -> None:
        self._node.start()
        self._pool_informer.start()

    @property
    def synced(self) -> bool:
        return self._node.synced.is_set() and self._decoded.is_set()

    @property
    def is_stale(self) -> bool:
        """The Node's labels may have changed unseen."""
        return self._node.is_stale

    def wait_for_node(self) -> bool:
        return self._node.synced.wait(_SYNC_SECONDS)

    def allocatable(self) -> dict[str, str]:
        """Empty while the Node is unknown."""
        return next((node.get("status", {}).get("allocatable", {}) for node in self._node.objects), {})

    def labels(self) -> dict[str, str] | None:
        """None while the Node is unknown."""
        return next((node["metadata"].get("labels", {}) for node in self._node.objects), None)

    def annotation(self, name: str) -> str | None:
        """None while the Node is unknown."""
        return next((node["metadata"].get("annotations", {}).get(name, "") for node in self._node.objects), None)

    def internal_ip(self) -> str | None:
        addresses = (each for node in self._node.objects for each in node.get("status", {}).get("addresses", ()))
        return next((each["address"] for each in addresses if each["type"] == "InternalIP"), None)

    def spec_of(self, pool: str | None) -> PoolSpec:
        """The defaults, if there is no such pool."""
        return next((each.spec for each in self._pools if each.metadata.name == pool), _DEFAULTS)

    def has_idle_rules(self, gpu: Gpu) -> bool:
        """Whether any pool that selects the GPU does."""
        labels = self.labels() or {}
        return any(each.spec.idle and each.selects_node(labels) and each.selects_gpu(gpu) for each in self._pools)

    def has_memory_pressure(self) -> bool:
        return any(has_condition(node, "MemoryPressure") for node in self._node.objects)

    def node(self) -> Object:
        if not self.wait_for_node():
            raise DriverError(f"the plugin cannot read its Node {self._name}; its log says why")
        for node in self._node.objects:
            return node
        raise DriverError(f"there is no Node {self._name}; check --node-name")

    def snapshot(self) -> tuple[dict[str, str], list[GpuPool]]:
        """The node's labels, and the pools."""
        if not self._decoded.wait(_SYNC_SECONDS):
            raise DriverError("the plugin cannot read the cluster's GPUPools; its log says why")
        return self.node()["metadata"].get("labels", {}), self._pools

    def _note_node(self) -> None:
        before = self._labels
        self._labels = self.labels()
        if before != self._labels:
            self._on_labels()
        self._on_change()

    def _decode(self) -> None:
        pools = []
        for each in self._pool_informer.objects:
            try:
                pools.append(decode(GpuPool, each))
            except InvalidError as error:
                log.error("ignoring an invalid GPUPool", pool=each["metadata"]["name"], reason=str(error))
        self._pools = pools
        self._decoded.set()
        self._on_change()
