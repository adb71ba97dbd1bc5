"""What the plugin writes to its own Node."""

from dra_driver.kube.api import NODES, Api
from dra_driver.node.config.cache import NodeCache
from dra_driver.node.config.settings import Settings
from dra_driver.planning.gpu.shutdown_request import in_use_change
from dra_driver.planning.slices.publishing import quota_resource_change


class NodeObject:
    """Each method makes no request while the Node is right."""

    def __init__(self, settings: Settings, api: Api, cache: NodeCache) -> None:
        self._settings = settings
        self._api = api
        self._cache = cache
        self._path = f"{NODES}/{settings.node}"

    def mark(self, *, is_ours: bool) -> None:
        """Only a retired node is not ours: on standby for any other reason, its pods may still run.

        Giving it up lets another driver in, so that is never done by labels that may be out of date.
        """
        if not self._cache.synced or (self._cache.is_stale and not is_ours):
            return
        node = self._cache.node()
        change = quota_resource_change(node, self._settings.memory_quota and is_ours)
        if labels := in_use_change(node["metadata"].get("labels", {}), is_ours=is_ours):
            change = (change or {}) | {"metadata": {"labels": labels}}
        if change:
            self._api.request("PATCH", f"{self._path}/status", change)

    def remove_startup_taint(self) -> None:
        node = self._cache.node()
        taints = node["spec"].get("taints", [])
        kept = [each for each in taints if each["key"] != self._settings.startup_taint]
        if kept != taints:
            version = {"resourceVersion": node["metadata"]["resourceVersion"]}
            self._api.request("PATCH", self._path, {"metadata": version, "spec": {"taints": kept or None}})
