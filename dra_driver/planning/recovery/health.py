"""Which faults a GPU has, what they do to its devices, and who is told of an XID that is no fault."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from dra_driver.model.api.device import REBOOT, RESET
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.gpu import Gpu, GpuState, Partition, Slot
from dra_driver.model.hardware.xids import APPLICATION_XIDS, FALLEN_OFF_THE_BUS, MEMORY_XIDS
from dra_driver.model.state.health import DeviceHealth, Fault, GpuEvent, GpuLostError, HealthCondition
from dra_driver.planning.gpu.placement import fits_beside
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.slices.offers import Offer

# NVML's numbers. 0 asks for nothing, and 5 for nothing that concerns this GPU.
_NO_RECOVERY = (0, 5)
_RECOVERIES = {1: "gpu-reset", 2: "node-reboot", 3: "drain-p2p", 4: "drain-and-reset", 6: "bus-reset", 7: "reboot"}
_CURED_BY_A_RESET = (1, 3, 4)


@dataclass(frozen=True)
class HealthObservation:
    """What is known of a GPU at one moment."""

    now: float
    clearance: str | None
    """None while the Node is unknown."""
    state: GpuState | None = None
    """None if the GPU did not answer."""
    recovery_action: int | None = None
    """None also if its driver is too old to say."""
    is_long_away: bool = False
    """It has not answered for so long that it is unlikely to."""

    @property
    def needs_recovery(self) -> bool:
        return self.recovery_action not in (None, *_NO_RECOVERY)


def active_faults(
    faults: Iterable[Fault], events: Iterable[GpuEvent], observation: HealthObservation, *, quiet_seconds: float
) -> tuple[Fault, ...]:
    """The first stays first, however many follow it.

    NVML may ask for a recovery a little after the event, or never. So one that it has not asked for stands for
    `quiet_seconds`.
    """
    by_kind = {(fault.xid, fault.slot): fault for fault in faults if not _has_passed(fault, observation, quiet_seconds)}
    for event in events:
        for slot in place_of(event, observation.state):
            fault = Fault(xid=event.xid, slot=slot, seen=observation.now, clearance=observation.clearance)
            by_kind[event.xid, slot] = fault
    noted = {"needed_recovery": True} if observation.needs_recovery else {}
    first_sight = noted | {"clearance": observation.clearance}
    return tuple(
        fault.model_copy(update=first_sight if fault.clearance is None else noted) for fault in by_kind.values()
    )


def place_of(event: GpuEvent, state: GpuState | None) -> list[Slot | None]:
    """Nowhere if its instance is already gone."""
    if event.instance_id is None or state is None or not state.mig_enabled:
        return [None]
    return [instance.slot for instance in state.instances if instance.id == event.instance_id]


def _has_passed(fault: Fault, observation: HealthObservation, quiet_seconds: float) -> bool:
    if observation.clearance and fault.clearance not in (None, observation.clearance):
        return True
    if observation.state and fault.slot and not observation.state.instance_at(fault.slot):
        return True
    is_well = observation.recovery_action in _NO_RECOVERY
    return is_well and (fault.needed_recovery or observation.now >= fault.seen + quiet_seconds)


def conditions_of(
    gpu: Gpu, faults: Sequence[Fault], observation: HealthObservation, error: DriverError | None
) -> tuple[HealthCondition, ...]:
    """`error` is why the GPU did not answer."""
    found = []
    reset = REBOOT if gpu.vgpu_guest else RESET
    if isinstance(error, GpuLostError):
        found.append(HealthCondition("gpu-lost", str(error), remedy=REBOOT))
    elif error:
        found.append(HealthCondition("unresponsive", str(error), remedy=REBOOT if observation.is_long_away else None))
    for fault in faults:
        where = f"{gpu.slot_name(fault.slot)} of {gpu}" if fault.slot else str(gpu)
        remedy = REBOOT if fault.xid == FALLEN_OFF_THE_BUS else reset
        if fault.xid is None:
            message = f"{where} had a memory error that ECC could not correct"
            found.append(HealthCondition("ecc", message, slot=fault.slot, remedy=remedy))
        else:
            message = f"{where} reported XID {fault.xid}"
            found.append(HealthCondition("xid", message, str(fault.xid), fault.slot, remedy))
    if observation.needs_recovery:
        action = _RECOVERIES.get(observation.recovery_action or 0, str(observation.recovery_action))
        message = f"NVML asks for the recovery action {action} on {gpu}"
        remedy = reset if observation.recovery_action in _CURED_BY_A_RESET else REBOOT
        found.append(HealthCondition("recovery-action", message, action, remedy=remedy))
    return tuple(found)


def offer_despite(offer: Offer, conditions: Sequence[HealthCondition], *, taints: bool) -> Offer:
    """Withdrawing a partition frees its counters, so all that it would have kept out goes with it."""
    if taints or not conditions:
        return replace(offer, conditions=tuple(conditions))
    sick = {condition.slot for condition in conditions if condition.slot}
    if any(condition.slot is None for condition in conditions):
        return Offer(offer.gpu)
    return replace(
        offer,
        whole=False,
        shares=False,
        slots=0,
        existing=tuple(each for each in offer.existing if each.slot not in sick),
        fixed=tuple(slot for slot in offer.fixed if slot not in sick),
        on_demand=tuple(slot for slot in offer.on_demand if all(fits_beside(offer.gpu, slot, [s]) for s in sick)),
    )


def device_health(view: GpuView, conditions: Sequence[HealthCondition], pools: tuple[str, str]) -> list[DeviceHealth]:
    """Of every device that a pod may have, offered or not. `pools` are the driver's own and NVIDIA's."""
    gpu = view.gpu
    own, nvidias = pools
    partitions = (*(Partition(gpu, slot) for slot in gpu.slots), *view.foreign_partitions)
    devices: dict[tuple[str, str], Slot | None] = {(own, gpu.name): None}
    devices |= {(own, partition.name): partition.slot for partition in partitions}
    for uid, use in view.record.uses():
        devices[nvidias if view.record.claims[uid].uncounted else own, use.device] = use.ref.slot
    return [
        DeviceHealth(pool, device, "; ".join(each.message for each in conditions if each.affects(slot)) or None)
        for (pool, device), slot in devices.items()
    ]


def faults_by_claim(view: GpuView, conditions: Sequence[HealthCondition]) -> dict[str, str]:
    """By UID, the first fault of each claim that has one."""
    uses = view.record.uses(released=False)
    return {uid: each.message for each in reversed(conditions) for uid, use in uses if each.affects(use.ref.slot)}


@dataclass(frozen=True)
class XidEvent:
    message: str
    claim: tuple[str, str] | None = None
    """The namespace and name of the one whose pods are told. None for the Node."""
    pod_uids: frozenset[str] = frozenset()
    """If there are any, only these of its pods."""


def xid_events(event: GpuEvent, view: GpuView) -> list[XidEvent]:
    """No message names a tenant, since others read it."""
    slots = place_of(event, view.state)
    where = f"{view.gpu.slot_name(slots[0])} of {view.gpu}" if slots and slots[0] else str(view.gpu)
    said = f"{where} reported XID {event.xid}"
    events = []
    if event.xid in MEMORY_XIDS:
        said += f": {MEMORY_XIDS[event.xid]}"
        events.append(XidEvent(said))
    if event.xid not in APPLICATION_XIDS:
        return events
    is_everywhere = None in slots
    hit = (view.record.claims[uid] for uid, use in view.record.uses() if is_everywhere or use.ref.slot in slots)
    claims = sorted({(prepared.namespace, prepared.name) for prepared in hit})
    whose = "a process of this pod" if event.pod_uids else "a process on this pod's device, which may be another pod's"
    message = f"{said}, and ended the GPU work of {whose}; restart the application if it failed"
    return events + [XidEvent(message, claim, event.pod_uids) for claim in claims]
