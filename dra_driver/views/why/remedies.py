"""What would fit in place of a request, in the way that its pod asks: by a dialect, a resource or a claim."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dra_driver.model.common import names
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.quantity import MIB, stored_amount
from dra_driver.model.kube.request import DeviceRequest, ExactRequest, requests_of
from dra_driver.planning.gpu.layout import MAX_DEVICES_IN_CLAIM
from dra_driver.planning.scheduling.allocator import Allocator
from dra_driver.planning.scheduling.quota import MEMORY_LIMIT, limits_of
from dra_driver.planning.translation import mutation
from dra_driver.planning.translation.edits import Edit
from dra_driver.planning.translation.pods import Translation
from dra_driver.views.why.answer import Answer, Nearest
from dra_driver.views.why.nearest import nearest
from dra_driver.views.why.pod_state import PodState
from dra_driver.views.why.quota import of_quotas
from dra_driver.views.why.resizing import Resizer


def oversized(requests: Sequence[DeviceRequest]) -> DeviceRequest | None:
    """The largest of a claim that has too many devices."""
    fewest = {request: min(each.count or 1 for each in request.alternatives) for request in requests}
    for request in sorted(requests, key=fewest.__getitem__, reverse=True):
        if sum(count for other, count in fewest.items() if other.claim == request.claim) > MAX_DEVICES_IN_CLAIM:
            return request
    return None


@dataclass(frozen=True)
class Remedies:
    state: PodState
    requests: Sequence[DeviceRequest]
    allocator: Allocator

    def with_nearest(self, answer: Answer, culprit: DeviceRequest) -> Answer:
        if culprit.claim == names.EXTENDED_RESOURCE:
            return self._with_fewer_gpus(answer, culprit)
        if culprit.claim in self.state.translated_claims:
            return self._with_edits(answer, culprit)
        found = nearest(culprit.alternatives[0], self.allocator, lambda other: self._node_with(culprit, other))
        return replace(answer, nearest=found and Nearest(*found))

    def _node_with(self, culprit: DeviceRequest, other: ExactRequest) -> str | None:
        # Under a quota, the webhook may refuse a claim on another class.
        if other.device_class != culprit.alternatives[0].device_class and any(map(limits_of, self.state.quotas)):
            return None
        return self._node_for([it._replace(alternatives=(other,)) if it is culprit else it for it in self.requests])

    def _node_for(self, requests: Sequence[DeviceRequest]) -> str | None:
        """A claim that exists is charged to its class already."""
        unmade = self.state.without_claim(self.requests)
        made = {(it.claim, it.alternatives[0].device_class) for it in self.requests if it not in unmade}
        uncharged = [it for it in requests if (it.claim, it.alternatives[0].device_class) not in made]
        is_refused = oversized(requests) or of_quotas(self.state.quotas, uncharged)
        return None if is_refused else self.allocator.node_for(requests)

    def _with_fewer_gpus(self, answer: Answer, culprit: DeviceRequest) -> Answer:
        asked = culprit.alternatives[0]
        asking = [it for it in self.state.reader.containers if str(it.written.get(names.EXTENDED_RESOURCE, 0)) != "0"]
        if len(asking) != 1:
            return replace(answer, knows_what_fits=False)
        for fewer in (replace(asked, count=count) for count in reversed(range(1, min(asked.count or 1, 64)))):
            if node := self._node_with(culprit, fewer):
                edit = Edit.of_resource(asking[0], names.EXTENDED_RESOURCE, fewer.count)
                return replace(answer, nearest=Nearest(fewer, node, (edit,)))
        return answer

    def _with_edits(self, answer: Answer, culprit: DeviceRequest) -> Answer:
        state = self.state
        if not state.translation:
            return replace(answer, knows_what_fits=False)
        try:
            pod = mutation.original(state.manifest)
            context = replace(state.translation, main=mutation.main_container_of(state.manifest))
            resized = Resizer(pod, context, self._node_for_translation).nearest()
        except DriverError as error:
            detail = f"this tool cannot tell what would fit, since it cannot translate the pod again: {error}"
            return replace(answer, details=(*answer.details, detail), knows_what_fits=False)
        if not resized:
            return answer
        requests = _requests_of(resized.translation)
        own = [each for each in requests if each.claim == culprit.claim] or requests[:1]
        node = self.allocator.snapshot.nodes[resized.node]
        chosen = next(each for each in own[0].alternatives if self.allocator.matching(node, each))
        return replace(
            answer, nearest=Nearest(replace(chosen, count=(chosen.count or 1) * len(own)), node.name, resized.edits)
        )

    def _node_for_translation(self, translation: Translation) -> str | None:
        more = translation.booked_mib * MIB - self.state.extended_resources.get(names.MEMORY_QUOTA, 0)
        for quota in self.state.quotas if more > 0 else ():
            hard = quota["spec"].get("hard", {}).get(MEMORY_LIMIT)
            used = quota.get("status", {}).get("used", {}).get(MEMORY_LIMIT, 0)
            if hard is not None and stored_amount(used) + more > stored_amount(hard):
                return None
        others = [each for each in self.requests if each.claim not in self.state.translated_claims]
        return self._node_for([*others, *_requests_of(translation)])


def _requests_of(translation: Translation) -> list[DeviceRequest]:
    claims = translation.claims.items()
    return [request._replace(claim=name) for name, (_, claim) in claims for request in requests_of(claim.spec)]
