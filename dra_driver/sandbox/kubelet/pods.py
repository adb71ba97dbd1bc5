"""The pods of a node that runs no containers. Each is Running from when its CDI devices resolve until it is deleted.

Only the self-test's CUDA client is run, and its pod then ends.
"""

import datetime
import json
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from dra_driver.kube.api import Api, ignoring, namespaced
from dra_driver.kube.events import warn_about_pod
from dra_driver.kube.informer import Informer
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import Object, timestamp
from dra_driver.model.kube.claim import EXTENDED
from dra_driver.model.kube.pod import Pod
from dra_driver.node.protocol import dra_pb2
from dra_driver.sandbox.kubelet.claims import ClaimManager
from dra_driver.sandbox.kubelet.client import run_client
from dra_driver.sandbox.kubelet.plugins import Plugins
from dra_driver.sandbox.kubelet.runtime import resolve_cdi
from dra_driver.sandbox.paths import NodePaths
from dra_driver.system.concurrency.locks import Locks
from dra_driver.system.files import replace_file
from dra_driver.system.logs import log

BOOTED = "no pod runs"
STARTED = "pod started"
STOPPED = "pod stopped"
"""Lines of the log. A start follows its prepare and a stop precedes its unprepare, so they tell what ran at once."""

_RETRY_SECONDS = 1
_NO_CONTAINERS = "The sandbox's stand-in kubelet prepared this pod's devices. It runs no containers."


@dataclass
class _PodWorker:
    uid: str
    pod: Object | None = None
    """None for one that went while kubelet was down."""
    job: Future[None] | None = None
    holds_claims: bool = False
    has_containers: bool = False
    running: bool = False
    ending: bool = False
    ended: bool = False
    retry_at: float = 0
    last_error: str = ""
    final_phase: str | None = None
    """Once its container has terminated. As with the real kubelet, the pod has it only after its unprepare."""


def forget_containers(node: NodePaths) -> None:
    """Removes the reports of containers, since none outlives a reboot."""
    for report in node.pods.glob("*.json*"):
        report.unlink()


class Pods:
    def __init__(self, api: Api, node: NodePaths, plugins: Plugins, wake: Callable[[], object]) -> None:
        """`wake` is called when there may be something new for `sync` to do."""
        self._api = api
        self._node = node
        self._wake = wake
        node.pods.mkdir(parents=True, exist_ok=True)
        forget_containers(node)
        log.info(BOOTED)
        self._claims = ClaimManager(api, plugins, Locks(node.pods / ".locks"), node.checkpoint)
        self._workers = {uid: _PodWorker(uid, holds_claims=True) for uid in self._claims.pods()}
        self._threads = ThreadPoolExecutor(32)
        self._informer = Informer(api, "/api/v1/pods", wake, fields=f"spec.nodeName={node.name}")
        self._informer.start()

    def sync(self) -> None:
        if not self._informer.synced.is_set():
            return  # every pod of the checkpoint would seem gone
        present = {pod["metadata"]["uid"]: pod for pod in self._informer.objects}
        for uid, pod in present.items():
            self._workers.setdefault(uid, _PodWorker(uid)).pod = pod
        for uid, worker in list(self._workers.items()):
            if worker.job and not worker.job.done():
                continue
            if worker.ended and uid not in present:
                del self._workers[uid]
            elif job := self._next_job(worker, present.get(uid)):
                worker.job = self._threads.submit(job)
                worker.job.add_done_callback(lambda _: self._wake())

    def _next_job(self, worker: _PodWorker, pod: Object | None) -> Callable[[], None] | None:
        deleted = pod is None or "deletionTimestamp" in pod["metadata"]
        due = time.monotonic() >= worker.retry_at
        if pod and not deleted and not worker.final_phase and pod["status"].get("phase") not in ("Succeeded", "Failed"):
            return partial(self._start, worker, pod) if due and not worker.running else None
        # The pause after a failed start does not delay the end.
        if (due or not worker.ending) and (worker.holds_claims or (deleted and not worker.ended)):
            return partial(self._end, worker, deleted=deleted)
        return None

    def _start(self, worker: _PodWorker, pod: Object) -> None:
        reason = "FailedPrepareDynamicResources"
        try:
            worker.holds_claims = True
            devices = self._claims.prepare(pod)
            reason = "Failed"
            everyone = [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]
            containers = [self._container(pod, container, devices) for container in everyone]
            replace_file(self._node.pods / f"{worker.uid}.json", json.dumps(containers))
            if not worker.has_containers:
                worker.has_containers = True
                log.info(STARTED, pod=str(Pod.of(pod)), uid=worker.uid, allocated=self._claims.allocated_to(worker.uid))
            self._set_status(pod, _running(pod))
            worker.running = True
            if ended := run_client(self._node, pod["spec"]["containers"][0], containers[-1]):
                self._set_status(pod, _terminated(pod, ended))
                worker.final_phase = "Failed" if ended["exitCode"] else "Succeeded"
        except Exception as error:
            self._failed(worker, reason, error)

    def _end(self, worker: _PodWorker, *, deleted: bool) -> None:
        worker.ending = True
        try:
            if worker.has_containers:
                (self._node.pods / f"{worker.uid}.json").unlink(missing_ok=True)
                worker.has_containers = worker.running = False
                log.info(STOPPED, uid=worker.uid)
            self._claims.unprepare(worker.uid)
            worker.holds_claims = False
            if worker.final_phase and worker.pod and not deleted:
                self._set_status(worker.pod, {"phase": worker.final_phase})
            if deleted and worker.pod:
                self._delete(worker.pod)
            worker.ended = deleted
        except Exception as error:
            self._failed(worker, "FailedUnprepareDynamicResources", error)

    def _delete(self, pod: Object) -> None:
        with ignoring(HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            if pod["metadata"].get("finalizers") and pod["status"].get("phase") != "Succeeded":
                self._set_status(pod, {"phase": "Failed"})  # a Job lets go of a pod only once it has ended
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
            self._api.request("DELETE", _path(pod), options)

    def _container(self, pod: Object, container: Object, devices: Mapping[str, Sequence[dra_pb2.Device]]) -> Object:
        mappings = pod["status"].get("extendedResourceClaimStatus", {}).get("requestMappings", ())
        own = (each["requestName"] for each in mappings if each["containerName"] == container["name"])
        uses = [*container.get("resources", {}).get("claims", ()), *({"name": EXTENDED, "request": r} for r in own)]
        given = [
            device
            for use in uses
            for device in devices.get(use["name"], ())
            if "request" not in use or not device.request_names or use["request"] in device.request_names
        ]
        return {
            "node": self._node.name,
            "namespace": pod["metadata"]["namespace"],
            "pod": pod["metadata"]["name"],
            "container": container["name"],
            "devices": [device.device_name for device in given],
            **resolve_cdi(self._node.cdi, (each for device in given for each in device.cdi_device_ids)),
        }

    def _set_status(self, pod: Object, status: Object) -> None:
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        self._api.request("PATCH", f"{_path(pod)}/status", patch)

    def _failed(self, worker: _PodWorker, reason: str, error: Exception) -> None:
        worker.retry_at = time.monotonic() + _RETRY_SECONDS
        message = str(error)
        if message == worker.last_error:
            return
        worker.last_error = message
        pod = Pod.of(worker.pod) if worker.pod else None
        unexpected = None if isinstance(error, DriverError) else error
        log.warning(reason, pod=str(pod or worker.uid), reason=message, exc_info=unexpected)
        if pod:
            source = {"component": "stand-in-kubelet", "host": self._node.name}
            warn_about_pod(self._api, pod, reason, message, source)


def _path(pod: Object) -> str:
    return namespaced("/api/v1", pod["metadata"]["namespace"], "pods", pod["metadata"]["name"])


def _now() -> str:
    return timestamp(datetime.datetime.now(datetime.UTC))


def _running(pod: Object) -> Object:
    conditions = ("PodScheduled", "Initialized", "ContainersReady", "Ready")
    state = {
        "ready": True,
        "started": True,
        "restartCount": 0,
        "imageID": "",
        "state": {"running": {"startedAt": _now()}},
    }
    return {
        "phase": "Running",
        "message": _NO_CONTAINERS,
        "startTime": _now(),
        "conditions": [{"type": name, "status": "True", "lastTransitionTime": _now()} for name in conditions],
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], **state} for each in pod["spec"]["containers"]
        ],
    }


def _terminated(pod: Object, state: Object) -> Object:
    (status,) = _running(pod)["containerStatuses"]
    status |= {"ready": False, "started": False, "state": {"terminated": state | {"finishedAt": _now()}}}
    return {"message": None, "containerStatuses": [status]}
