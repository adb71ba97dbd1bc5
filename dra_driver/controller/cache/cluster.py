"""The cluster's nodes, pods and claims, as steering and the queue need them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple

from dra_driver.controller.cache.inventory import Inventory
from dra_driver.kube.api import CLAIMS, CLAIMS_PAGE, NODES, PODS, UNFINISHED, Api
from dra_driver.kube.informer import Informer
from dra_driver.model.api.maintenance.idle import OPT_OUT_ANNOTATION
from dra_driver.model.api.teams.admission import (
    ADMISSION_ANNOTATION,
    ADMISSION_GATE,
    COUNTED_LABEL,
    Admission,
    admission_of,
)
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.pod import NodeConstraints, Pod
from dra_driver.model.kube.request import DeviceRequest, ExactRequest
from dra_driver.planning.resizing.in_place import kept_annotations
from dra_driver.planning.scheduling.scoring import gate
from dra_driver.planning.scheduling.scoring.pod_placement import PLACEMENT_ANNOTATIONS
from dra_driver.planning.scheduling.selectors import is_cheap
from dra_driver.planning.scheduling.snapshot import Snapshot, SnapshotCache

_LONGEST_SELECTORS = 2048  # characters in one claim
_LONGEST_REQUESTS = 16384
_KEPT_SECONDS = 5
_NOTHING: Mapping[str, str] = MappingProxyType({})
_NO_CONSTRAINTS = NodeConstraints()


class HeldPod(NamedTuple):
    """One that has a gate of the driver's, or room reserved for it."""

    pod: Pod
    may_steer: bool


class CachedPod(NamedTuple):
    pod: Pod
    steered_to: str | None = None
    """Unless the scheduler has refused it."""
    node_affinity: Object | None = None
    conditions: Sequence[Object] = ()
    """Only while it has gates."""


def _if_held(whole: Object) -> HeldPod | None:
    gates = {each["name"] for each in whole["spec"].get("schedulingGates", ())}
    if not (gates & {gate.GATE, ADMISSION_GATE} or ADMISSION_ANNOTATION in whole["metadata"].get("annotations", ())):
        return None
    return HeldPod(trimmed_pod(whole).pod, gate.may_steer(whole))


def trimmed_pod(whole: Object) -> CachedPod:
    pod = Pod.of(whole)
    keys = ADMISSION_ANNOTATION, OPT_OUT_ANNOTATION, *(() if pod.node_name else PLACEMENT_ANNOTATIONS)
    kept = {key: pod.annotations[key] for key in keys if pod.annotations.get(key)}
    if pod.node_name and pod.claims:
        kept |= kept_annotations(pod.annotations)
    pod = pod._replace(annotations=kept or _NOTHING)
    pod = pod._replace(container_claims=(), controller=pod.controller if pod.claims else None)
    if pod.node_name:
        return CachedPod(pod._replace(resource_version="", node_constraints=_NO_CONSTRAINTS))
    steered_to = None if pod.is_unschedulable else gate.preferred_node(whole)
    conditions = whole.get("status", {}).get("conditions", ()) if pod.gates else ()
    return CachedPod(pod, steered_to, whole["spec"].get("affinity", {}).get("nodeAffinity"), conditions)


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
        requests = tuple(DeviceRequest("", each.name, (_plain(each.alternatives[0]),)) for each in requests)
    labels = {COUNTED_LABEL: claim.labels[COUNTED_LABEL]} if COUNTED_LABEL in claim.labels else _NOTHING
    return claim._replace(requests=_shared(requests), labels=labels, is_abridged=requests != claim.requests)


def _plain(request: ExactRequest) -> ExactRequest:
    return replace(request, selectors=(), tolerations=(), capacity=request.capacity[:4])


@lru_cache(maxsize=256)
def _shared(requests: tuple[DeviceRequest, ...]) -> tuple[DeviceRequest, ...]:
    """One copy for all the claims of a template."""
    return requests


def _trimmed_node(node: Object) -> Object:
    metadata = {"name": node["metadata"]["name"], "labels": node["metadata"].get("labels", {})}
    allocatable = node.get("status", {}).get("allocatable", {})
    return {"metadata": metadata, "spec": node.get("spec", {}), "status": {"allocatable": allocatable}}


class ClusterCache:
    def __init__(self, api: Api, inventory: Inventory) -> None:
        self._clock = api.clock
        self._inventory = inventory
        self.listeners: list[Callable[[], object]] = []
        self._cache = SnapshotCache()
        self._reservations: dict[str, Admission] = {}
        self._handed_over: list[tuple[Admission, float]] = []
        self.held = Informer(api, PODS, self._held_changed, fields="spec.nodeName=", trim=_if_held)
        self.pods = Informer(api, PODS, self._changed, fields=UNFINISHED, trim=trimmed_pod)
        self._nodes = Informer(api, NODES, self._changed, trim=_trimmed_node)
        self._claims = Informer(api, CLAIMS, self._changed, trim=_trimmed_claim, page=CLAIMS_PAGE)
        self.dear = (self._nodes, self.pods, self._claims, inventory.whole_slices)
        """These begin only when a pod is to be steered or queued."""

    def start_all(self) -> None:
        for informer in self.dear:
            informer.start()

    @property
    def is_current(self) -> bool:
        inventory = self._inventory
        return not inventory.is_stale and inventory.taints.is_settled and not any(it.is_stale for it in self.dear)

    def snapshot(self, pods: Sequence[Pod]) -> Snapshot:
        """Its claims are read after those pods, and so are no older than the pods' informer."""
        inventory = self._inventory
        slices = inventory.whole_slices.objects
        claims = self._claims.objects
        classes = inventory.classes.objects
        rules = inventory.taints.rules
        return Snapshot(inventory.driver, self._nodes.objects, slices, classes, claims, pods, rules, cache=self._cache)

    def reservations(self) -> list[Admission]:
        """One that the controller allocates is kept a little longer: the scheduler may have had a rival under way."""
        now = self._clock.now().timestamp()
        kept = [each for each, until in self._handed_over if self._clock.monotonic() < until]
        of_gpus = (each.admission for each in self._inventory.reserved_gpus())
        return [*(each for each in self._reservations.values() if now < each.until), *kept, *of_gpus]

    def _held_changed(self) -> None:
        now = self._clock.monotonic()
        admissions = (admission_of(each.pod) for each in self.held.objects if not each.pod.is_terminating)
        current = {each.uid: each for each in admissions if each and each.gpus}
        ended = (each for uid, each in self._reservations.items() if each.allocates and uid not in current)
        kept = [each for each in self._handed_over if now < each[1]]
        self._handed_over = kept + [(each.model_copy(update={"victims": ()}), now + _KEPT_SECONDS) for each in ended]
        self._reservations = current
        self._changed()

    def _changed(self) -> None:
        for listener in self.listeners:
            listener()
