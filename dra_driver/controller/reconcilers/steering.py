"""Releasing the pods that the webhook gated, each with the nodes to prefer if those can be told in time."""

import threading
import time
from functools import partial
from http import HTTPStatus

import structlog

from dra_driver.controller.cache.inventory import Inventory
from dra_driver.kube.api import NODES, PODS, RESOURCE_API, UNFINISHED, Api, ApiError, namespaced
from dra_driver.kube.informer import Informer
from dra_driver.model.common.objects import Object
from dra_driver.planning.scheduling.scoring import gate
from dra_driver.planning.scheduling.scoring.facts import ClaimFacts, Kind, PodFacts
from dra_driver.planning.scheduling.scoring.floor import Floor, Policies
from dra_driver.planning.scheduling.scoring.policies import POLICIES, ScoringPolicy
from dra_driver.system.concurrency.backoff import Backoff
from dra_driver.system.notices import Notices

log = structlog.get_logger()

_PATIENCE_SECONDS = 5
_GATHER_SECONDS = 0.02
_PAUSE_SECONDS = (0.5, 30)
_PAGE = 100  # a tenant can make each claim 640 KiB
_KEPT = ("nodeName", "schedulerName", "schedulingGates", "nodeSelector", "affinity", "tolerations")


def _if_gated(pod: Object) -> Object:
    if not gate.is_gated(pod):
        return {}
    names = ("uid", "namespace", "name", "resourceVersion", "creationTimestamp")
    return {
        "metadata": {name: pod["metadata"][name] for name in names},
        "spec": {name: pod["spec"][name] for name in _KEPT if name in pod["spec"]},
        "facts": PodFacts.of(pod) if gate.may_steer(pod) else None,
    }


def _trimmed_node(node: Object) -> Object:
    metadata = {"name": node["metadata"]["name"], "labels": node["metadata"].get("labels", {})}
    amounts = node.get("status", {}).get("allocatable", {})
    allocatable = {name: amounts[name] for name in ("cpu", "memory") if name in amounts}
    return {"metadata": metadata, "spec": node.get("spec", {}), "status": {"allocatable": allocatable}}


class Steering:
    """Replicas need no leader: they want the same, and a write is refused if another replica's came first."""

    def __init__(self, api: Api, inventory: Inventory, driver: str) -> None:
        self._api = api
        self._inventory = inventory
        self._driver = driver
        self._wake = threading.Event()
        watch = partial(Informer, api, on_change=self._wake.set)
        self._unbound = watch(PODS, fields="spec.nodeName=", trim=_if_gated)
        # These three are dear, and so begin only when the first pod is to be steered.
        self._nodes = watch(NODES, trim=_trimmed_node)
        self._pods = watch(PODS, fields=UNFINISHED, trim=lambda pod: {"facts": PodFacts.of(pod)})
        self._claims = watch(
            f"{RESOURCE_API}/resourceclaims", trim=lambda claim: {"facts": ClaimFacts.of(claim, driver)}, page=_PAGE
        )
        self._is_running = False
        self._policies = Policies()
        self._notices = Notices()
        self._waits: dict[str, tuple[float, Backoff]] = {}
        """By each gated pod's UID: when its patience ends, and its own pause, so that no pod holds up another."""
        self._sent: dict[str, tuple[float, PodFacts]] = {}
        """Until the mirror surely has them."""

    def is_ready(self) -> bool:
        """Whether a pod that is gated now will be released, and has a pool to be steered by."""
        return self._is_running and not self._unbound.is_stale and bool(self._placements())

    def run(self, stop: threading.Event) -> None:
        self._unbound.start()
        try:
            while not stop.wait(_GATHER_SECONDS):
                self._wake.clear()
                gated = [pod for pod in self._unbound.objects if pod]
                self._release_due(gated)
                self._is_running = True
                self._wake.wait(_PAUSE_SECONDS[0] if gated else None)
        finally:
            self._is_running = False

    def _release_due(self, gated: list[Object]) -> None:
        now = time.monotonic()
        self._waits = {
            uid: self._waits.get(uid) or (now + _PATIENCE_SECONDS, Backoff(*_PAUSE_SECONDS))
            for uid in (pod["metadata"]["uid"] for pod in gated)
        }
        due = {uid: pod for pod in gated if not self._waits[uid := pod["metadata"]["uid"]][1].remaining}
        self._sent = {uid: sent for uid, sent in self._sent.items() if now < sent[0] and uid not in due}
        if due:
            self._release(
                sorted(due.values(), key=lambda it: (it["metadata"]["creationTimestamp"], it["metadata"]["name"]))
            )

    def _placements(self) -> dict[str, str]:
        named = {pool["metadata"]["name"]: pool["spec"].get("placement") for pool in self._inventory.pools.objects}
        return {name: placement for name, placement in named.items() if placement in POLICIES}

    def _release(self, pods: list[Object]) -> None:
        """Whatever goes wrong with the preference, the gate comes off."""
        try:
            survey = self._survey()
        except Exception:
            log.exception("cannot choose a node")
            survey = None
        for pod in pods:
            facts = pod["facts"]
            is_late = time.monotonic() > self._waits[pod["metadata"]["uid"]][0]
            if not facts or (is_late and not survey):
                self._patch(pod, [])
            elif survey and (is_late or _are_known(facts, survey[0])):
                self._steer(pod, facts, *survey)

    def _survey(self) -> tuple[Floor, dict[Kind, ScoringPolicy]] | None:
        mirrors = (self._nodes, self._pods, self._claims)
        placements = self._placements()
        if placements:
            for mirror in mirrors:
                mirror.start()
        is_known = self._inventory.synced and self._inventory.taints.is_settled
        if not (is_known and all(mirror.synced.is_set() for mirror in mirrors)):
            return None
        pods = {uid: facts for uid, (_, facts) in self._sent.items()}
        for facts in (each["facts"] for each in self._pods.objects):
            if facts.node or facts.uid not in pods:
                pods[facts.uid] = facts
            if facts.node:
                self._sent.pop(facts.uid, None)
        claims = (each["facts"] for each in self._claims.objects)
        floor = Floor(self._driver, self._nodes.objects, self._inventory.facts(), pods.values(), claims)
        floor.count_pods(policies := self._policies.on(floor, placements))
        return floor, policies

    def _steer(self, pod: Object, facts: PodFacts, floor: Floor, policies: dict[Kind, ScoringPolicy]) -> None:
        try:
            nodes = floor.best_nodes(pod, facts, policies)
        except Exception:
            log.exception("cannot choose a node")
            nodes = []
        if self._patch(pod, nodes) and nodes:
            self._sent[facts.uid] = time.monotonic() + _PATIENCE_SECONDS, facts._replace(node=nodes[0])
            floor.book(facts, nodes[0], policies)

    def _patch(self, pod: Object, nodes: list[str]) -> bool:
        """Whether it may be on its way to them: after a conflict, another replica has most likely sent it there."""
        metadata = pod["metadata"]
        path = namespaced("/api/v1", metadata["namespace"], "pods", metadata["name"])
        self._waits[metadata["uid"]][1].failed()  # until the mirror has it
        try:
            self._api.request("PATCH", path, gate.release(pod, nodes))
        except ApiError as error:
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                return error.status == HTTPStatus.CONFLICT
            self._notices.say("cannot release a pod", (str(error),))
            # An admission policy may forbid only the affinity.
            if nodes and not error.is_passing:
                self._patch(pod, [])
            return False
        return True


def _are_known(pod: PodFacts, floor: Floor) -> bool:
    return pod.claims is not None and all(key in floor.claims for key in pod.claims)
