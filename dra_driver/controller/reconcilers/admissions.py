"""Writing the queue's decisions to the pods, and remembering them until the informers surely have them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from typing import NamedTuple

from dra_driver.controller.cache.cluster import CachedPod, trimmed_pod
from dra_driver.kube.api import RESOURCE_API, Api, ApiError, ignoring, namespaced
from dra_driver.kube.events import REMINDER_SECONDS, warn_about_pod
from dra_driver.model.api.teams import admission as states
from dra_driver.model.api.teams.admission import COUNTED_LABEL, Admission
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.queueing.gate import nodes_to_exclude, patch_for, status_patch_for
from dra_driver.planning.queueing.plan import Decision, QueuePlan
from dra_driver.planning.queueing.quotas import Charge
from dra_driver.planning.queueing.state import ClaimKey, QueueState, claim_key
from dra_driver.planning.queueing.usage import admitted_charges
from dra_driver.system.logs import Notices

LINGER_SECONDS = 5  # the API server waits 3 seconds for the webhook, and then stores the allocation
_MOST_EXPLANATIONS = 20  # in one pass, so that they hold up no admission
_SPARED_SECONDS = 30
_EVENTS = {
    states.OVER_QUOTA: "GPUQuotaExceeded",
    states.OVER_BUDGET: "GPUBudgetExceeded",
    states.POD_GROUP: "GPUPodGroupWaiting",
    states.NO_ROOM: "GPUWaiting",
    states.BLOCKED: "GPUWaiting",
    states.RESERVED: "GPURoomReserved",
    states.EXPIRED: "GPUAdmissionExpired",
}


class _Write(NamedTuple):
    replaced: frozenset[str]
    """The resourceVersions that are older."""
    result: CachedPod


class AdmissionWriter:
    def __init__(self, api: Api, may_act: Callable[[], object]) -> None:
        self._api = api
        self._clock = api.clock
        self._may_act = may_act
        self._notices = Notices()
        self._writes: dict[str, _Write] = {}
        self._refused: dict[str, float] = {}
        """By UID, until when a pod is left out that the API server would not have changed."""
        self._refused_conditions: dict[str, float] = {}
        """The same for its status."""
        self._told: dict[str, float] = {}
        """By UID, when a pod that waits last got an Event."""
        self._lingering: dict[ClaimKey, tuple[Charge, float]] = {}

    def as_known(self, cached: Sequence[CachedPod]) -> dict[str, CachedPod]:
        """By UID. An informer may not have heard of a write."""
        pods = {each.pod.uid: each for each in cached}
        writes = self._writes.items()
        self._writes = {uid: it for uid, it in writes if uid in pods and pods[uid].pod.resource_version in it.replaced}
        return pods | {uid: each.result for uid, each in self._writes.items()}

    @property
    def unwritable(self) -> set[str]:
        self._refused = {uid: until for uid, until in self._refused.items() if self._clock.monotonic() < until}
        return set(self._refused)

    def lingering(self, state: QueueState) -> dict[ClaimKey, Charge]:
        """The webhook may have let an allocation through just before its pod or its admission went."""
        now = self._clock.monotonic()
        kept = {key: each for key, each in self._lingering.items() if now < each[1] and not state.is_allocated(key)}
        self._lingering = kept
        for key, charge in admitted_charges(state).items():
            self._linger(key, charge)
        return {key: charge for key, (charge, _) in self._lingering.items()}

    def _linger(self, key: ClaimKey, charge: Charge) -> None:
        earlier = self._lingering[key][0] if key in self._lingering else Counter()
        self._lingering[key] = earlier | charge, self._clock.monotonic() + LINGER_SECONDS

    def apply(self, plan: QueuePlan, state: QueueState, pods: Mapping[str, CachedPod]) -> bool:
        """Whether there was something to write."""

        def is_urgent(each: Decision) -> bool:
            return each.ungates or any(it and it.is_active for it in (each.admission, each.pending.admission))

        explanations = [each for each in plan.decisions if not is_urgent(each)]
        failures = []
        for decision in (*filter(is_urgent, plan.decisions), *explanations[:_MOST_EXPLANATIONS]):
            try:
                if self._may_act():
                    self._write(decision, state, pods[decision.pending.pod.uid])
            except ApiError as error:
                if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                    failures.append(str(error))
                    self._refused[decision.pending.pod.uid] = self._clock.monotonic() + (
                        1 if error.is_passing else _SPARED_SECONDS
                    )
        self._notices.say("cannot admit a pod", tuple(failures))
        self._remind(plan)
        return bool(plan.decisions)

    def _write(self, decision: Decision, state: QueueState, cached: CachedPod) -> None:
        pod = decision.pending.pod
        admission = decision.admission
        charges = admission.charges if admission and state.teams.has_quota(pod.namespace) else {}
        for claim in (each for each in decision.pending.claims if each.name in charges):
            if claim.label is None:
                path = namespaced(RESOURCE_API, pod.namespace, "resourceclaims", claim.name)
                self._api.request("PATCH", path, {"metadata": {"labels": {COUNTED_LABEL: "true"}}})
        patch = patch_for(decision, cached.node_affinity or {}, nodes_to_exclude(decision, state))
        try:
            self._patch(pod, patch)
        except ApiError as error:
            # With no answer, it may have been stored.
            for name, charge in charges.items() if error.is_passing else ():
                self._linger(claim_key(pod, name), Counter(charge))
            raise
        for name, charge in charges.items():
            self._linger(claim_key(pod, name), Counter(charge))
        old = decision.pending.admission
        if admission and not (old and old.message == admission.message):
            self._tell(pod, admission)

    def write_conditions(self, plan: QueuePlan, pods: Mapping[str, CachedPod]) -> bool:
        """Whether there were some to write. A failure keeps no pod from being admitted."""
        now = self._clock.monotonic()
        self._refused_conditions = {uid: until for uid, until in self._refused_conditions.items() if now < until}
        due = [each for each in plan.stale_conditions if each.pod.uid not in self._refused_conditions]
        for each in due[:_MOST_EXPLANATIONS]:
            try:
                with ignoring(HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                    if self._may_act():
                        self._patch(each.pod, status_patch_for(each, pods[each.pod.uid].conditions), "/status")
            except ApiError as error:
                self._refused_conditions[each.pod.uid] = now + _SPARED_SECONDS
                self._notices.say("cannot show a pod to node autoscalers", (str(error),))
        return bool(due)

    def _patch(self, pod: Pod, patch: Object, subresource: str = "") -> None:
        stored = self._api.request("PATCH", namespaced("/api/v1", pod.namespace, "pods", pod.name) + subresource, patch)
        earlier = self._writes[pod.uid].replaced if pod.uid in self._writes else frozenset()
        self._writes[pod.uid] = _Write(earlier | {pod.resource_version}, trimmed_pod(stored))

    def _remind(self, plan: QueuePlan) -> None:
        now = self._clock.monotonic()
        self._told = {each.pod.uid: self._told.get(each.pod.uid, now) for each in plan.waiting}
        due = [each for each in plan.waiting if now > self._told[each.pod.uid] + REMINDER_SECONDS]
        for each in due[:_MOST_EXPLANATIONS]:
            self._tell(each.pod, each.admission)

    def _tell(self, pod: Pod, admission: Admission | None) -> None:
        self._told[pod.uid] = self._clock.monotonic()
        if admission and admission.state in _EVENTS:
            warn_about_pod(self._api, pod, _EVENTS[admission.state], admission.message)
