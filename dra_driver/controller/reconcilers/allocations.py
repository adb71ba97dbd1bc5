"""Allocating the claims of a pod for which others were preempted. Any other claim is the scheduler's to allocate."""

import uuid
from collections.abc import Callable, Sequence
from http import HTTPStatus

from dra_driver.kube.api import RESOURCE_API, Api, ApiError, namespaced
from dra_driver.model.api.teams.admission import COUNTED_LABEL, FIELD_MANAGER
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.planning.queueing.forecast import Assignment
from dra_driver.planning.queueing.pending import PendingPod
from dra_driver.planning.queueing.plan import QueuePlan
from dra_driver.planning.queueing.preemption.allocation import FINALIZER, allocated_status
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.system.logs import Notices

_REMEMBERED_SECONDS = 70  # an informer that has been silent for that long knows that it is stale


class AllocationWriter:
    def __init__(self, api: Api, may_act: Callable[[], object]) -> None:
        self._api = api
        self._may_act = may_act
        self._notices = Notices()
        self._written: dict[str, tuple[ResourceClaim, float]] = {}
        """By UID, until the informer has them."""

    def as_known(self, claims: Sequence[ResourceClaim]) -> Sequence[ResourceClaim]:
        if not self._written:
            return claims
        now = self._api.clock.monotonic()
        unheard = {each.uid for each in claims if not each.results}
        self._written = {uid: each for uid, each in self._written.items() if uid in unheard and now < each[1]}
        return [self._written[each.uid][0] if each.uid in self._written else each for each in claims]

    def apply(self, plan: QueuePlan, snapshot: Snapshot) -> None:
        """After a failure, the rest on that node wait: they were planned beside the one that failed."""
        failures: list[ApiError] = []
        for pending in plan.to_label:
            try:
                self._label(pending)
            except ApiError as error:
                failures.append(error)
        failed_nodes = set()
        for assignment in plan.to_allocate:
            try:
                if assignment.node not in failed_nodes:
                    self._allocate(assignment, snapshot)
            except ApiError as error:
                failures.append(error)
                failed_nodes.add(assignment.node)
        lasting = (each for each in failures if each.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND))
        self._notices.say("cannot hand over reserved room", tuple(map(str, lasting)))

    def _label(self, pending: PendingPod) -> None:
        labels = {COUNTED_LABEL: pending.admission and pending.admission.label}
        for claim in pending.claims:
            path = namespaced(RESOURCE_API, pending.pod.namespace, "resourceclaims", claim.name)
            self._api.request("PATCH", path, {"metadata": {"labels": labels}})

    def _allocate(self, assignment: Assignment, snapshot: Snapshot) -> None:
        pod = assignment.pending.pod
        node = snapshot.nodes[assignment.node]
        classes = {each["metadata"]["name"]: each for each in snapshot.classes}
        collection = namespaced(RESOURCE_API, pod.namespace, "resourceclaims")
        for claim in (each for each in assignment.pending.claims if each.name in assignment.charges):
            stored = self._api.find_in(collection, claim.name)
            if not (stored and self._may_act()) or stored["metadata"]["uid"] != claim.uid or stored["status"]:
                raise ApiError("the claim has changed", HTTPStatus.CONFLICT)
            metadata = stored["metadata"]
            if FINALIZER not in metadata.get("finalizers", ()):
                # Without it, the claim would stay allocated after its pod.
                finalizers = [*metadata.get("finalizers", ()), FINALIZER]
                change = {"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": finalizers}}
                metadata = self._api.request("PATCH", f"{collection}/{claim.name}", change)["metadata"]
            choices = [each for each in assignment.choices if each.request.claim == claim.requests[0].claim]
            status = allocated_status(stored, pod, node, choices, classes, uuid.uuid4)
            until = self._api.clock.monotonic() + _REMEMBERED_SECONDS
            self._written[claim.uid] = ResourceClaim.of(stored | {"status": status}), until
            patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}
            try:
                self._api.request("PATCH", f"{collection}/{claim.name}/status", patch, {"fieldManager": FIELD_MANAGER})
            except ApiError as error:
                # With no answer, it may have been stored.
                if error.status is not None:
                    del self._written[claim.uid]
                raise
