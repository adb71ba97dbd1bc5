"""Upgrading this node's MPS supervisor, whose DaemonSet replaces no pod by itself."""

from dra_driver.gpu.mps.protocol import MpsPaths
from dra_driver.kube.api import Api, namespaced
from dra_driver.model.common.names import API_GROUP
from dra_driver.model.common.objects import Object
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.gpus import Gpus
from dra_driver.node.store.records import RecordStore
from dra_driver.system.concurrency.waiting import wait_for
from dra_driver.system.logs import log
from dra_driver.system.serving.sockets import is_listening

_REVISION = f"{API_GROUP}/supervisor-revision"
_HASH = "controller-revision-hash"
_STOP_SECONDS = 20


class SupervisorPod:
    def __init__(self, settings: Settings, api: Api) -> None:
        self._settings = settings
        self._api = api
        self._paths = MpsPaths(settings.state_directory)
        self._is_done = False
        self._is_marked = False
        self._deleted: set[str] = set()

    def _is_busy(self) -> bool:
        """Daemons end with their supervisor's container, so one that does not run at all has none."""
        return bool(self._paths.daemon_ids()) and is_listening(self._paths.socket)

    def renew_if_idle(self, gpus: Gpus, records: RecordStore) -> None:
        """Asks the API server nothing while a daemon runs, or once the wanted revision has been seen."""
        if self._is_done or not self._settings.supervisor or self._is_busy():
            return
        namespace, revision = self._settings.supervisor
        path = namespaced("/api/v1", namespace, "pods")
        for metadata in self._pods(path):
            # A revision that comes back is the DaemonSet's, and it is this plugin that is outdated.
            if metadata["labels"][_REVISION] in (revision, *self._deleted):
                self._is_done = True
            else:
                # No daemon starts without its GPU's lock, so none can start in a pod that is about to end.
                with records.lock_gpus(gpu.uuid for gpu in gpus.known):
                    if self._is_busy():
                        return
                    self._api.request("DELETE", f"{path}/{metadata['name']}")
                    self._deleted.add(metadata["labels"][_REVISION])
                    wait_for(lambda: not is_listening(self._paths.socket), _STOP_SECONDS, every=0.05)
                log.info("replacing the idle MPS supervisor", pod=metadata["name"])

    def mark_as_updated(self) -> None:
        """helm 4, Flux and Argo CD wait until every pod has its DaemonSet's hash, and an MPS job may run for weeks.

        Whether the pod must be replaced still goes by its own revision.
        """
        if self._is_marked or not self._settings.supervisor:
            return
        namespace, revision = self._settings.supervisor
        path = namespaced("/apis/apps/v1", namespace, "controllerrevisions")
        found = self._api.get(path, labelSelector=f"{_REVISION}={revision},{self._ours}")["items"]
        if latest := max(found, key=lambda each: each["revision"], default=None):
            wanted = latest["metadata"]["labels"][_HASH]
            path = namespaced("/api/v1", namespace, "pods")
            for metadata in (each for each in self._pods(path) if each["labels"].get(_HASH) != wanted):
                self._api.request("PATCH", f"{path}/{metadata['name']}", {"metadata": {"labels": {_HASH: wanted}}})
            self._is_marked = True

    @property
    def _ours(self) -> str:
        return f"{API_GROUP}/driver={self._settings.driver}"

    def _pods(self, path: str) -> list[Object]:
        """The metadata of this node's supervisors, but for those that are ending."""
        fields = f"spec.nodeName={self._settings.node}"
        pods = self._api.get(path, labelSelector=f"{_REVISION},{self._ours}", fieldSelector=fields)["items"]
        return [pod["metadata"] for pod in pods if "deletionTimestamp" not in pod["metadata"]]
