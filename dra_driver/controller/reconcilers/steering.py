"""Releasing the pods that the webhook gated, each with the nodes to prefer if those can be told in time."""

import threading
from http import HTTPStatus
from typing import NamedTuple

from dra_driver.controller.cache.cluster import ClusterCache, HeldPod
from dra_driver.controller.cache.inventory import Inventory
from dra_driver.kube.api import Api, ApiError, namespaced
from dra_driver.model.api.teams.admission import ADMISSION_GATE
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.scheduling.scoring import gate
from dra_driver.planning.scheduling.scoring.pod_placement import placement_of
from dra_driver.planning.scheduling.scoring.scorer import PolicyCache, Scorer
from dra_driver.system.concurrency.backoff import Backoff
from dra_driver.system.logs import Notices, log

_PATIENCE_SECONDS = 5
_GATHER_SECONDS = 0.02
_PAUSE_SECONDS = (0.5, 30)


class _Wait(NamedTuple):
    deadline: float
    backoff: Backoff
    """Each pod has its own, so that none holds up another."""


class _SentPod(NamedTuple):
    pod: Pod
    deadline: float


class Steering:
    """Replicas need no leader: they want the same, and a write is refused if another replica's came first."""

    def __init__(self, api: Api, inventory: Inventory, cluster: ClusterCache) -> None:
        self._api = api
        self._clock = api.clock
        self._inventory = inventory
        self._cluster = cluster
        self._wake = threading.Event()
        cluster.listeners.append(self._wake.set)
        self._is_running = False
        self._policies = PolicyCache()
        self._notices = Notices()
        self._waits: dict[str, _Wait] = {}
        """By the UID of each gated pod."""
        self._sent: dict[str, _SentPod] = {}
        """Until the informer surely has them."""

    def is_ready(self, *, has_placement: bool = False) -> bool:
        """Whether a pod that is gated now will be released, and has a placement and current objects to go by.

        `has_placement` says that the pod has one of its own.
        """
        begun = (informer for informer in self._cluster.dear if informer.synced.is_set())
        is_stale = (
            self._cluster.held.is_stale or self._inventory.is_stale or any(informer.is_stale for informer in begun)
        )
        return self._is_running and not is_stale and (has_placement or bool(self._inventory.placements()))

    def run(self, stop: threading.Event) -> None:
        self._cluster.held.start()
        try:
            while not self._clock.wait(stop, _GATHER_SECONDS):
                self._wake.clear()
                gated = [
                    it
                    for it in self._cluster.held.objects
                    if gate.GATE in it.pod.gates and ADMISSION_GATE not in it.pod.gates
                ]
                self._release_due(gated)
                self._is_running = True
                self._clock.wait(self._wake, _PAUSE_SECONDS[0] if gated else None)
        finally:
            self._is_running = False

    def _release_due(self, gated: list[HeldPod]) -> None:
        now = self._clock.monotonic()
        self._waits = {
            uid: self._waits.get(uid) or _Wait(now + _PATIENCE_SECONDS, Backoff(*_PAUSE_SECONDS, self._clock))
            for uid in (each.pod.uid for each in gated)
        }
        due = {each.pod.uid: each for each in gated if not self._waits[each.pod.uid].backoff.remaining}
        self._sent = {uid: sent for uid, sent in self._sent.items() if now < sent.deadline and uid not in due}
        if due:
            self._release(sorted(due.values(), key=lambda each: (each.pod.created, each.pod.name)))

    def _release(self, due: list[HeldPod]) -> None:
        """Whatever goes wrong with the preference, the gate comes off."""
        try:
            scorer = self._scorer(due)
        except Exception:
            log.exception("cannot choose a node")
            scorer = None
        for gated in due:
            is_late = self._clock.monotonic() > self._waits[gated.pod.uid].deadline
            if not gated.may_steer or (is_late and not scorer):
                self._patch(gated, [])
            elif scorer and (is_late or not any(each.missing for each in scorer.snapshot.claims_of(gated.pod))):
                self._steer(gated, scorer)

    def _scorer(self, due: list[HeldPod]) -> Scorer | None:
        """None while the cluster is not known."""
        placements = self._inventory.placements()
        if placements or any(placement_of(each.pod.annotations) for each in due):
            self._cluster.start_all()
        if not self._cluster.is_current:
            return None
        pods = {uid: sent.pod for uid, sent in self._sent.items()}
        for cached in self._cluster.pods.objects:
            pod = cached.pod._replace(node_name=cached.steered_to) if cached.steered_to else cached.pod
            if pod.node_name or pod.uid not in pods:
                pods[pod.uid] = pod
            if pod.node_name:
                self._sent.pop(pod.uid, None)
        return Scorer(self._cluster.snapshot(list(pods.values())), placements, self._policies)

    def _steer(self, gated: HeldPod, scorer: Scorer) -> None:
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

    def _patch(self, gated: HeldPod, nodes: list[str]) -> bool:
        """Whether it may be on its way to them: after a conflict, another replica has most likely sent it there."""
        pod = gated.pod
        path = namespaced("/api/v1", pod.namespace, "pods", pod.name)
        self._waits[pod.uid].backoff.failed()  # until the informer has it
        try:
            self._api.request("PATCH", path, gate.release(pod, pod.resource_version, nodes))
        except ApiError as error:
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                return error.status == HTTPStatus.CONFLICT
            self._notices.say("cannot release a pod", (str(error),))
            # An admission policy may forbid only the affinity.
            if nodes and not error.is_passing:
                self._patch(gated, [])
            return False
        return True
