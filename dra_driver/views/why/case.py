"""All that an answer rests on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.cluster import Version
from dra_driver.planning.scheduling.taints import TaintRule
from dra_driver.views.autoscaling import Autoscalers
from dra_driver.views.requests import PodClaim


@dataclass(frozen=True)
class Case:
    pod: Object
    own_claims: Sequence[PodClaim]
    events: Sequence[Object]
    version: Version
    driver: str
    claims: Sequence[Object] = ()
    kubelet: Version | None = None
    """That of its node."""
    slices: Sequence[Object] = ()
    """This and the rest are needed only for a pod that has no node."""
    rules: Sequence[TaintRule] | None = ()
    """None if the user may not list them."""
    classes: Sequence[Object] = ()
    nodes: Sequence[Object] = ()
    devices: Sequence[DeviceStatus] = ()
    quotas: Sequence[Object] = ()
    autoscalers: Autoscalers = field(default_factory=Autoscalers)

    @property
    def verdict(self) -> str:
        """The scheduler's."""
        conditions = self.pod.get("status", {}).get("conditions", ())
        said = next((each.get("message", "") for each in conditions if each["type"] == "PodScheduled"), "")
        return re.split(r" (?:preemption:|still not schedulable|no new claims)", said)[0]

    def last_event(self, *reasons: str) -> str | None:
        events = [each for each in self.events if each.get("reason") in reasons]
        events.sort(key=lambda each: (each.get("lastTimestamp") or "", int(each["metadata"]["resourceVersion"])))
        return events[-1]["message"] if events else None
