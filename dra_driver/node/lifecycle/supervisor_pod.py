"""Upgrading this node's MPS supervisor, whose DaemonSet replaces no pod by itself."""

from dra_driver.gpu.mps.protocol import MpsPaths
from dra_driver.kube.api import Api, namespaced
from dra_driver.model.common.names import API_GROUP
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.gpus import Gpus
from dra_driver.node.store.records import RecordStore
from dra_driver.system.concurrency.waiting import wait_for
from dra_driver.system.logs import log
from dra_driver.system.serving.sockets import is_listening

_REVISION = f"{API_GROUP}/supervisor-revision"
_STOP_SECONDS = 20


class SupervisorPod:
    def __init__(self, settings: Settings, api: Api) -> None:
        self._settings = settings
        self._api = api
        self._paths = MpsPaths(settings.state_directory)
        self._is_done = False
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
        labels = f"{_REVISION},{API_GROUP}/driver={self._settings.driver}"
        pods = self._api.get(path, labelSelector=labels, fieldSelector=f"spec.nodeName={self._settings.node}")
        for metadata in (pod["metadata"] for pod in pods["items"]):
            if "deletionTimestamp" in metadata:
                continue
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
