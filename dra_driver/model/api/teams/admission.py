"""What the controller has decided about a pod that waits for GPUs. It is stored on the pod, so it outlasts a leader."""

from contextlib import suppress
from functools import lru_cache

from pydantic import Field

from dra_driver.model.api.device import Published
from dra_driver.model.common.names import API_GROUP
from dra_driver.model.kube.pod import Pod

ADMISSION_GATE = f"{API_GROUP}/admission"
ADMISSION_ANNOTATION = f"quota.{API_GROUP}/admission"
"""An admission policy keeps tenants from changing it."""
COUNTED_LABEL = f"quota.{API_GROUP}/counted"
"""A claim that has it is allocated only if the webhook agrees. Under a quota, one that lacks it is never allocated."""
FIELD_MANAGER = "gpu-dra-driver-preemption"
"""Marks the allocations that the controller writes."""

ADMITTED = "Admitted"
RESERVED = "Reserved"
OVER_QUOTA = "OverQuota"
OVER_BUDGET = "OverBudget"
NO_ROOM = "NoRoom"
BLOCKED = "Blocked"
"""There is room, or soon will be, but the pod may not have it now."""
POD_GROUP = "PodGroup"
EXPIRED = "Expired"


class Admission(Published):
    """Times are in seconds since 1970."""

    uid: str
    """The pod's. Nobody knows it before the pod exists, so a forgery or a copy counts for nothing."""
    state: str
    message: str = ""
    quota: str = ""
    """The key of the one that it waits for."""
    charges: dict[str, dict[str, int]] = Field(default_factory=dict)
    """The most that each of its claims may be charged once allocated."""
    node: str = ""
    gpus: tuple[str, ...] = ()
    """Of that node. They are reserved for the pod."""
    order: int = 0
    """Its place among the pods of its group. They fit if they take their devices in this order."""
    victims: tuple[str, ...] = ()
    """The UIDs of the pods that make room for it."""
    cause: str = ""
    """What those are told."""
    allocates: bool = False
    """The controller allocates its claims, once those have gone."""
    since: float = 0
    until: float = 0
    expirations: int = 0
    """How often it was admitted, and not scheduled in time."""
    expired_at: float = 0

    @property
    def is_active(self) -> bool:
        return self.state in (ADMITTED, RESERVED)

    @property
    def needs_nodes(self) -> bool:
        """Its group is complete and within its quota, and lacks only room."""
        return self.state == POD_GROUP and bool(self.since)

    @property
    def label(self) -> str:
        """The value of COUNTED_LABEL that stands for its reservation."""
        return f"{self.since * 1000:.0f}"

    @property
    def text(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_defaults=True)


def admission_of(pod: Pod) -> Admission | None:
    text = pod.annotations.get(ADMISSION_ANNOTATION)
    found = _parsed(text) if text and pod.uid in text else None
    return found if found and found.uid == pod.uid else None


def forget_admissions() -> None:
    """Now and then, or those of the pods that have gone would fill the cache."""
    _parsed.cache_clear()


@lru_cache(maxsize=16384)
def _parsed(text: str) -> Admission | None:
    with suppress(ValueError):
        return Admission.model_validate_json(text)
    return None
