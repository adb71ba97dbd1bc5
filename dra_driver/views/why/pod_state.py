"""All that `why` has read about a pod and its cluster."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.cluster import Version
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.request import DeviceRequest
from dra_driver.planning.scheduling.snapshot import PodClaim, Snapshot
from dra_driver.views.autoscaling import Autoscalers


@dataclass(frozen=True)
class PodState:
    manifest: Object
    """The pod as it is stored, for the dialects that translation reads and for its containers' states."""
    events: Sequence[Object]
    version: Version
    snapshot: Snapshot
    """For a pod that has its node, only claims and templates."""
    kubelet: Version | None = None
    """That of its node."""
    knows_rules: bool = True
    """False if the user may not list DeviceTaintRules."""
    devices: Sequence[DeviceStatus] = ()
    quotas: Sequence[Object] = ()
    autoscalers: Autoscalers = field(default_factory=Autoscalers)

    @cached_property
    def pod(self) -> Pod:
        return Pod.of(self.manifest)

    @cached_property
    def own_claims(self) -> list[PodClaim]:
        return self.snapshot.claims_of(self.pod)

    def without_claim(self, requests: Sequence[DeviceRequest]) -> list[DeviceRequest]:
        """Those whose ResourceClaim has yet to be made."""
        unmade = {each.entry for each in self.own_claims if not each.claim}
        return [each for each in requests if each.claim in unmade]

    @property
    def verdict(self) -> str:
        """The scheduler's."""
        conditions = self.manifest.get("status", {}).get("conditions", ())
        said = next((each.get("message", "") for each in conditions if each["type"] == "PodScheduled"), "")
        return re.split(r" (?:preemption:|still not schedulable|no new claims)", said)[0]

    def last_event(self, *reasons: str) -> str | None:
        events = [each for each in self.events if each.get("reason") in reasons]
        events.sort(key=lambda each: (each.get("lastTimestamp") or "", int(each["metadata"]["resourceVersion"])))
        return events[-1].get("message") if events else None
