"""Releasing the pods that the webhook gated, each with the nodes to prefer if those can be told in time."""

import threading
from dataclasses import replace
from functools import lru_cache
from http import HTTPStatus
from typing import NamedTuple

from dra_driver.controller.cache.inventory import Inventory
from dra_driver.kube.api import CLAIMS, CLAIMS_PAGE, NODES, PODS, UNFINISHED, Api, ApiError, namespaced
from dra_driver.kube.informer import Informer
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.request import DeviceRequest, ExactRequest
from dra_driver.planning.scheduling.scoring import gate
from dra_driver.planning.scheduling.scoring.policies import POLICIES
from dra_driver.planning.scheduling.scoring.scorer import PolicyCache, Scorer
from dra_driver.planning.scheduling.selectors import is_cheap
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.system.concurrency.backoff import Backoff
from dra_driver.system.logs import Notices, log

_PATIENCE_SECONDS = 5
_GATHER_SECONDS = 0.02
_PAUSE_SECONDS = (0.5, 30)
_LONGEST_SELECTORS = 2048  # characters in one claim
_LONGEST_REQUESTS = 16384
_NOT_STEERED = (DeviceRequest("", "", (ExactRequest(device_class=""),)),)  # like a request for another driver


class _GatedPod(NamedTuple):
    pod: Pod
    resource_version: str
    may_steer: bool


class _Wait(NamedTuple):
    deadline: float
    backoff: Backoff
    """Each pod has its own, so that none holds up another."""


class _SentPod(NamedTuple):
    pod: Pod
    deadline: float


def _if_gated(pod: Object) -> _GatedPod | None:
    if not gate.is_gated(pod):
        return None
    return _GatedPod(Pod.of(pod), pod["metadata"]["resourceVersion"], gate.may_steer(pod))


def _trimmed_pod(whole: Object) -> Pod:
    """Its node is where it is, or where it was steered to and has not been refused."""
    pod = Pod.of(whole)
    return Pod(
        pod.uid,
        pod.namespace,
        node_name=pod.node_name or (None if pod.is_unschedulable else gate.preferred_node(whole)),
        cpu_milli=pod.cpu_milli,
        memory_mib=pod.memory_mib,
        gpus=pod.gpus,
        claims=pod.claims,
    )


def _trimmed_claim(whole: Object) -> ResourceClaim:
    """Selectors and requests that would be dear to keep or to evaluate are left to the scheduler."""
    claim = ResourceClaim.of(whole)
    requests = claim.requests
    selectors = [it for request in requests for each in request.alternatives for it in each.selectors]
    if sum(map(len, selectors)) > _LONGEST_SELECTORS or not all(map(is_cheap, selectors)):
        requests = tuple(
            request._replace(alternatives=tuple(replace(each, selectors=()) for each in request.alternatives))
            for request in requests
        )
    if len(repr(requests)) > _LONGEST_REQUESTS:
        requests = _NOT_STEERED
    return ResourceClaim("", claim.namespace, claim.name, _shared(requests), claim.results)


@lru_cache(maxsize=256)
def _shared(requests: tuple[DeviceRequest, ...]) -> tuple[DeviceRequest, ...]:
    """One copy for all the claims of a template."""
    return requests


def _trimmed_node(node: Object) -> Object:
    metadata = {"name": node["metadata"]["name"], "labels": node["metadata"].get("labels", {})}
    amounts = node.get("status", {}).get("allocatable", {})
    allocatable = {name: amounts[name] for name in ("cpu", "memory") if name in amounts}
    return {"metadata": metadata, "spec": node.get("spec", {}), "status": {"allocatable": allocatable}}


class Steering:
    """Replicas need no leader: they want the same, and a write is refused if another replica's came first."""

    def __init__(self, api: Api, inventory: Inventory) -> None:
        self._api = api
        self._clock = api.clock
        self._inventory = inventory
        self._wake = threading.Event()
        self._gated = Informer(api, PODS, self._wake.set, fields="spec.nodeName=", trim=_if_gated)
        self._nodes = Informer(api, NODES, self._wake.set, trim=_trimmed_node)
        self._pods = Informer(api, PODS, self._wake.set, fields=UNFINISHED, trim=_trimmed_pod)
        self._claims = Informer(api, CLAIMS, self._wake.set, trim=_trimmed_claim, page=CLAIMS_PAGE)
        self._dear = (self._nodes, self._pods, self._claims, inventory.whole_slices)
        """These begin only when the first pod is to be steered."""
        self._is_running = False
        self._policies = PolicyCache()
        self._notices = Notices()
        self._waits: dict[str, _Wait] = {}
        """By the UID of each gated pod."""
        self._sent: dict[str, _SentPod] = {}
        """Until the informer surely has them."""

    def is_ready(self) -> bool:
        """Whether a pod that is gated now will be released, and has a pool and current objects to be steered by."""
        begun = (informer for informer in self._dear if informer.synced.is_set())
        is_stale = self._gated.is_stale or self._inventory.is_stale or any(informer.is_stale for informer in begun)
        return self._is_running and not is_stale and bool(self._placements())

    def run(self, stop: threading.Event) -> None:
        self._gated.start()
        try:
            while not self._clock.wait(stop, _GATHER_SECONDS):
                self._wake.clear()
                gated = self._gated.objects
                self._release_due(gated)
                self._is_running = True
                self._clock.wait(self._wake, _PAUSE_SECONDS[0] if gated else None)
        finally:
            self._is_running = False

    def _release_due(self, gated: list[_GatedPod]) -> None:
        now = self._clock.monotonic()
        self._waits = {
            uid: self._waits.get(uid) or _Wait(now + _PATIENCE_SECONDS, Backoff(*_PAUSE_SECONDS, self._clock))
            for uid in (each.pod.uid for each in gated)
        }
        due = {each.pod.uid: each for each in gated if not self._waits[each.pod.uid].backoff.remaining}
        self._sent = {uid: sent for uid, sent in self._sent.items() if now < sent.deadline and uid not in due}
        if due:
            self._release(sorted(due.values(), key=lambda each: (each.pod.created, each.pod.name)))

    def _placements(self) -> dict[str, str]:
        named = {pool["metadata"]["name"]: pool["spec"].get("placement") for pool in self._inventory.pools.objects}
        return {name: placement for name, placement in named.items() if placement in POLICIES}

    def _release(self, due: list[_GatedPod]) -> None:
        """Whatever goes wrong with the preference, the gate comes off."""
        try:
            scorer = self._scorer()
        except Exception:
            log.exception("cannot choose a node")
            scorer = None
        for gated in due:
            is_late = self._clock.monotonic() > self._waits[gated.pod.uid].deadline
            if not gated.may_steer or (is_late and not scorer):
                self._patch(gated, [])
            elif scorer and (is_late or not any(each.missing for each in scorer.snapshot.claims_of(gated.pod))):
                self._steer(gated, scorer)

    def _scorer(self) -> Scorer | None:
        """None while the cluster is not known."""
        inventory = self._inventory
        placements = self._placements()
        for informer in self._dear if placements else ():
            informer.start()
        if inventory.is_stale or not inventory.taints.is_settled or any(each.is_stale for each in self._dear):
            return None
        pods = {uid: sent.pod for uid, sent in self._sent.items()}
        for pod in self._pods.objects:
            if pod.node_name or pod.uid not in pods:
                pods[pod.uid] = pod
            if pod.node_name:
                self._sent.pop(pod.uid, None)
        snapshot = Snapshot(
            inventory.driver,
            self._nodes.objects,
            inventory.whole_slices.objects,
            inventory.classes.objects,
            self._claims.objects,
            list(pods.values()),
            inventory.taints.rules,
        )
        return Scorer(snapshot, placements, self._policies)

    def _steer(self, gated: _GatedPod, scorer: Scorer) -> None:
        pod = gated.pod
        try:
            nodes = scorer.best_nodes(pod)
        except Exception:
            log.exception("cannot choose a node")
            nodes = []
        if self._patch(gated, nodes) and nodes:
            deadline = self._clock.monotonic() + _PATIENCE_SECONDS
            self._sent[pod.uid] = _SentPod(pod._replace(node_name=nodes[0]), deadline)
            scorer.assume(pod, nodes[0])

    def _patch(self, gated: _GatedPod, nodes: list[str]) -> bool:
        """Whether it may be on its way to them: after a conflict, another replica has most likely sent it there."""
        pod = gated.pod
        path = namespaced("/api/v1", pod.namespace, "pods", pod.name)
        self._waits[pod.uid].backoff.failed()  # until the informer has it
        try:
            self._api.request("PATCH", path, gate.release(pod, gated.resource_version, nodes))
        except ApiError as error:
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                return error.status == HTTPStatus.CONFLICT
            self._notices.say("cannot release a pod", (str(error),))
            # An admission policy may forbid only the affinity.
            if nodes and not error.is_passing:
                self._patch(gated, [])
            return False
        return True
