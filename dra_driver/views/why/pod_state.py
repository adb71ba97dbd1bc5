"""All that `why` has read about a pod and its cluster."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.api.usage import Usage
from dra_driver.model.common.names import EXTENDED_RESOURCE, MEMORY_QUOTA
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import stored_amount
from dra_driver.model.kube.cluster import Version
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.request import DeviceRequest
from dra_driver.planning.scheduling.snapshot import PodClaim, Snapshot
from dra_driver.planning.translation.mutation import is_template_name
from dra_driver.planning.translation.pods import TranslationContext
from dra_driver.planning.translation.reader import PodReader
from dra_driver.views.autoscaling import Autoscalers

_NO_ROOM = re.compile(r"Insufficient (cpu|memory)(?![\w/-]|\.\w)|Too many pods")
_OTHER_OBSTACLES = re.compile(r"Insufficient|Too many pods|pod (anti-)?affinity|topology spread|free ports|[vV]olume")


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
    usage: Usage | None = None
    """Only for a pod that runs on a GPU whose pool suspends."""
    quotas: Sequence[Object] = ()
    autoscalers: Autoscalers = field(default_factory=Autoscalers)
    now: datetime | None = None
    """By the API server's clock."""
    scheduler_lease: Object | None = None
    knows_pods: bool = False
    """Whether the snapshot has them."""
    settings: TranslationSettings = field(default_factory=TranslationSettings)
    translation: TranslationContext | None = None
    """As the webhook would have it for the pod now."""
    line: Sequence[Pod] = ()
    """For a pod that waits for a quota, the pods that have no node."""
    knows_line: bool = True
    """False if those are only its own namespace's."""
    why_webhook_fails: str | None = None

    @cached_property
    def pod(self) -> Pod:
        return Pod.of(self.manifest)

    @cached_property
    def own_claims(self) -> list[PodClaim]:
        return self.snapshot.claims_of(self.pod)

    @cached_property
    def reader(self) -> PodReader:
        return PodReader(self.manifest, self.settings)

    @property
    def scheduler(self) -> str:
        return self.reader.scheduler

    @cached_property
    def extended_resources(self) -> dict[str, int]:
        """Those that a container asks for, each with the largest amount."""
        amounts: dict[str, int] = {}
        for name, value in (entry for each in self.reader.containers for entry in each.written.items()):
            if "/" in name and stored_amount(str(value)):
                amounts[name] = max(amounts.get(name, 0), stored_amount(str(value)))
        return amounts

    @cached_property
    def translated_claims(self) -> set[str]:
        """By the pod's names for them."""
        return {each.name for each in self.pod.claims if is_template_name(each.template or "")}

    @property
    def has_unmade_claims(self) -> bool:
        """The scheduler makes the one for nvidia.com/gpu only as it binds the pod."""
        return any(not each.claim and each.entry != EXTENDED_RESOURCE for each in self.own_claims)

    def without_claim(self, requests: Sequence[DeviceRequest]) -> list[DeviceRequest]:
        """Those whose ResourceClaim has yet to be made."""
        unmade = {each.entry for each in self.own_claims if not each.claim}
        return [each for each in requests if each.claim in unmade]

    @property
    def verdict(self) -> str:
        """The scheduler's."""
        conditions = self.manifest.get("status", {}).get("conditions", ())
        # The API server or the controller writes that of a gated pod, which stays until the scheduler has a verdict.
        given = (it for it in conditions if it["type"] == "PodScheduled" and it.get("reason") != "SchedulingGated")
        said = "" if self.pod.needs_nodes else next((each.get("message", "") for each in given), "")
        return re.split(r" (?:preemption:|still not schedulable|no new claims)", said)[0]

    @property
    def quoted_verdict(self) -> tuple[str, ...]:
        return (f"the scheduler says: {self.verdict}",) if self.verdict else ()

    @property
    def lacks_room_somewhere(self) -> bool:
        """Whether the scheduler found a node with too little CPU or memory, or too many pods."""
        return bool(_NO_ROOM.search(self.verdict))

    @property
    def has_unseen_obstacle(self) -> bool:
        """Whether the scheduler ruled out a node for a reason that this tool does not work out."""
        rest = self.verdict.replace(f"Insufficient {MEMORY_QUOTA}", "").replace(f"Insufficient {EXTENDED_RESOURCE}", "")
        return bool(_OTHER_OBSTACLES.search(_NO_ROOM.sub("", rest) if self.knows_pods else rest))

    def last_event(self, *reasons: str) -> str | None:
        events = [each for each in self.events if each.get("reason") in reasons]
        events.sort(key=lambda each: (each.get("lastTimestamp") or "", int(each["metadata"]["resourceVersion"])))
        return events[-1].get("message") if events else None
