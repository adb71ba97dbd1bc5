"""A GPU's record: who holds it, and how it was before. Its wanted state follows from this alone.

Users' nodes store these, so every change of shape needs a new `format` and a migration.
"""

from collections.abc import Callable, Set
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from dra_driver.model.api.share_config import QosName
from dra_driver.model.hardware.gpu import ComputeMode, Slot, TimeSlice
from dra_driver.model.kube.claim import label_of

FORMAT = 6


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class DeviceRef(Stored):
    """A whole GPU, or with `slot` one of its partitions."""

    gpu: str
    slot: Slot | None = None
    compute_id: int | None = None
    """Set when the partition is only part of its GPU instance."""

    def __eq__(self, other: object) -> bool:
        """A prepare compares it with every neighbour's, and pydantic's own way is slower."""
        return isinstance(other, DeviceRef) and self.__dict__ == other.__dict__

    def __hash__(self) -> int:
        return hash((self.gpu, self.slot, self.compute_id))

    def conflicts_with(self, other: "DeviceRef") -> bool:
        if self.gpu != other.gpu:
            return False
        if self.slot is None or other.slot is None:
            return True
        siblings = self.slot == other.slot and None not in (self.compute_id, other.compute_id)
        return self.compute_id == other.compute_id if siblings else self.slot.overlaps(other.slot)


class Daemon(Stored):
    """An MPS daemon. One that spans several GPUs stands in the record of each."""

    id: str
    devices: tuple[DeviceRef, ...]
    memory_limits_mib: tuple[int | None, ...]
    thread_percentage: int | None = None
    multi_user: bool = False
    pooled: Literal[True] | None = None
    """It serves all tenants of its device, so each client brings its own limits."""

    @property
    def is_provisional(self) -> bool:
        """Only its id is known, which is enough to keep it and to stop it."""
        return not self.devices


class Booking(Stored):
    """What the scheduler counted for one use of a device that can be shared."""

    memory_mib: int
    compute: int
    """In percent."""
    tenants: int
    exclusive: bool = False
    """It leaves no room for a neighbour."""


class Limits(Stored):
    """None: no limit."""

    memory_mib: int | None = None
    thread_percentage: int | None = None


class ShareBounds(Stored):
    """What the limiter holds a claim's shares of one device to, together. None: that is not enforced."""

    memory_mib: int | None = None
    context_mib: int
    compute_request: int
    compute_limit: int | None = None
    qos: QosName
    yields_compute: Literal[True] | None = None
    """It has no compute limit, but is held back while a neighbour is short of its booking."""
    under_mps: Literal[True] | None = None
    """It yields compute, and its processes have their time slices together."""


SuspendAction = Literal["SuspendIfIdle", "Suspend", "Resume"]


class SuspendRequest(Stored):
    """Each process of a share that began before it acts on it once. One that is suspended resumes at its next call."""

    action: SuspendAction
    made_at: int
    """In nanoseconds of the monotonic clock."""


class PreparedDevice(Stored):
    """One device of one claim."""

    device: str
    ref: DeviceRef
    on_demand: bool = False
    """The driver makes this partition, and so may destroy it."""
    time_slice: TimeSlice | None = None
    daemon: Daemon | None = None
    booking: Booking | None = None
    client_limits: Limits | None = None
    """Under a pooled daemon."""
    bounds: ShareBounds | None = None
    repeat: int | None = None
    qos: QosName | None = None
    """Of a share that has no bounds, unless it is the default."""
    initial_bounds: ShareBounds | None = None
    """Those that it was prepared with, while it is resized."""
    highest_limit_mib: int | None = None
    """Of those that it has had. Memory that it took under that one is no overrun."""
    request: SuspendRequest | None = None
    """The last."""
    heeded_annotation: str | None = None
    """The last request by hand that the plugin has acted on."""

    @property
    def label(self) -> str:
        return label_of(self.device, self.repeat or 0)

    @property
    def is_share(self) -> bool:
        return self.booking is not None and not self.booking.exclusive

    @property
    def compute_mode(self) -> ComputeMode | None:
        if self.is_share:
            # Any other mode would shut its neighbours out.
            return None if self.ref.slot else ComputeMode.DEFAULT
        if self.daemon and not self.ref.slot:
            # While the MPS server holds the GPU, this keeps out clients that miss the daemon and its limits.
            return ComputeMode.EXCLUSIVE_PROCESS
        return None if self.time_slice is None else ComputeMode.DEFAULT


class PreparedClaim(Stored):
    """What one claim has on this GPU."""

    namespace: str
    name: str
    uses: tuple[PreparedDevice, ...]
    released: bool = False
    """The claim is gone, and what was made for it has yet to be undone."""
    uncounted: Literal[True] | None = None
    """It was allocated from NVIDIA's pool, so the scheduler takes the same devices in this driver's for free."""

    @property
    def is_provisional(self) -> bool:
        """Its record was lost, and only its devices are known until the claim has been read again."""
        return not self.namespace

    def __str__(self) -> str:
        return self.name if self.is_provisional else f"{self.namespace}/{self.name}"

    def account_of(self, use: PreparedDevice) -> str:
        """The label under which all of its uses of that device are counted."""
        return min(other.label for other in self.uses if other.ref == use.ref)


class OriginalSettings(Stored):
    """Settings as they were before the driver took them over. None: not the driver's to change."""

    mig_enabled: bool | None = None
    compute_mode: ComputeMode | None = None
    time_slice: TimeSlice | None = None


class GpuRecord(Stored):
    format: Literal[6] = 6
    boot_id: str
    claims: dict[str, PreparedClaim] = Field(default_factory=dict)
    found: OriginalSettings = OriginalSettings()
    margin_mib: int | None = None
    """Set while its shares may be suspended: what must be free beyond the memory that a process waits for."""

    @property
    def is_empty(self) -> bool:
        return not self.claims and self.found == OriginalSettings()

    @property
    def has_cleanup_due(self) -> bool:
        return any(prepared.released for prepared in self.claims.values()) or not (self.claims or self.is_empty)

    @property
    def owned_slots(self) -> frozenset[Slot]:
        return frozenset(use.ref.slot for _, use in self.uses() if use.on_demand and use.ref.slot)

    @property
    def daemon_ids(self) -> frozenset[str]:
        return frozenset(use.daemon.id for _, use in self.uses() if use.daemon)

    def uses(self, *, released: bool | None = None) -> list[tuple[str, PreparedDevice]]:
        """Pairs of claim UID and use."""
        chosen = self.claims.items()
        return [(uid, use) for uid, it in chosen if released is None or it.released is released for use in it.uses]

    def release(self, uid: str) -> "GpuRecord":
        if uid not in self.claims:
            return self
        prepared = self.claims[uid].model_copy(update={"released": True})
        return self.model_copy(update={"claims": self.claims | {uid: prepared}})

    def with_uses(self, changed: Callable[[str, PreparedDevice], PreparedDevice]) -> "GpuRecord":
        """`changed` is given the UID and each use of the claims that are not released. Others keep their identity."""
        claims = dict(self.claims)
        for uid, prepared in self.claims.items():
            uses = prepared.uses if prepared.released else tuple(changed(uid, use) for use in prepared.uses)
            if uses != prepared.uses:
                claims[uid] = prepared.model_copy(update={"uses": uses})
        return self.model_copy(update={"claims": claims})

    def disown(self, slots: Set[Slot]) -> "GpuRecord":
        """The instances in `slots` are not the driver's after all."""
        if not slots:
            return self
        claims = {}
        for uid, prepared in self.claims.items():
            uses = (
                use.model_copy(update={"on_demand": False}) if use.ref.slot in slots else use for use in prepared.uses
            )
            claims[uid] = prepared.model_copy(update={"uses": tuple(uses)})
        return self.model_copy(update={"claims": claims})

    def in_boot(self, boot_id: str) -> "GpuRecord":
        """A reboot wipes partitions and settings, so whatever is there now is someone else's.

        kubelet prepares the surviving claims again. Until then they are kept only to clear their daemons away.
        """
        if boot_id == self.boot_id:
            return self
        claims = self.disown(self.owned_slots).claims
        released = {uid: prepared.model_copy(update={"released": True}) for uid, prepared in claims.items()}
        return GpuRecord(boot_id=boot_id, claims=released)


def migrate(stored: Any) -> Any:
    """Formats 2 to 6 only added fields that may be absent."""
    is_older = isinstance(stored, dict) and stored.get("format") in range(1, FORMAT)
    return stored | {"format": FORMAT} if is_older else stored
