"""What each GPU offers: itself, the partitions that exist on it, and those that could be made."""

from dataclasses import dataclass
from enum import Enum, auto

from dra_driver.model.gpu import Gpu, Partition, Slot
from dra_driver.planning.layout import Layout
from dra_driver.planning.placement import fits_beside, packing_order
from dra_driver.planning.view import GpuView


class Switch(Enum):
    """How the last switch of MIG mode went."""

    WORKS = auto()
    FAILED = auto()
    FAILED_WITH_CLAIM_WAITING = auto()


@dataclass(frozen=True)
class Offer:
    gpu: Gpu
    whole: bool = False
    existing: tuple[Partition, ...] = ()
    on_demand: tuple[Slot, ...] = ()
    """In the order in which the scheduler should try them."""
    notes: tuple[str, ...] = ()
    """Why something that one might expect is missing."""


_SWITCH_FAILED = (
    "its MIG mode could not be switched, most often because a monitoring client such as DCGM holds it; "
    "stop that client, or set the mode yourself"
)
_DRAINING = "nothing is offered until its claims end, since its pool no longer allows what they hold"


def offer_for(view: GpuView, layout: Layout, switch: Switch = Switch.WORKS) -> Offer:
    """Withdrawing an allocated device frees its counters, so all that overlaps such a device is withdrawn too."""
    gpu, policy, mig_on = view.gpu, view.policy, view.state.mig_enabled
    if switch is Switch.FAILED_WITH_CLAIM_WAITING:
        return Offer(gpu, notes=(f"nothing is offered while a claim waits for it: {_SWITCH_FAILED}",))
    if any(holding.uncounted and not holding.released for holding in view.record.claims.values()):
        return Offer(gpu, notes=("nothing is offered until its claims from NVIDIA's pool end",))
    why_fixed = view.why_mode_is_fixed or (_SWITCH_FAILED if switch is Switch.FAILED else None)
    switches = layout.has_counters and not why_fixed
    foreign = [instance.slot for instance in view.foreign_instances]

    whole = policy.allows_whole and not foreign and (switches or not mig_on)
    makes_partitions = policy.allows_mig and layout.has_counters and not gpu.vgpu_guest and (switches or mig_on)

    held_whole = any(use.ref.slot is None for _, use in view.record.uses(released=False))
    mode_is_borrowed = view.record.found.mig_enabled not in (None, mig_on) and bool(view.record.claims)
    if (held_whole and not whole) or (mode_is_borrowed and not switches):
        return Offer(gpu, notes=(_DRAINING,))

    on_demand = (
        tuple(slot for slot in packing_order(gpu) if fits_beside(gpu, slot, foreign)) if makes_partitions else ()
    )
    existing = view.foreign_partitions if policy.allows_mig else ()
    notes = _notes(view, layout, why_fixed, whole=whole, partitions=makes_partitions or bool(existing))
    return Offer(gpu, whole, existing, on_demand, notes)


def _notes(view: GpuView, layout: Layout, why_fixed: str | None, *, whole: bool, partitions: bool) -> tuple[str, ...]:
    policy, notes = view.policy, []
    nothing = not whole and not partitions
    asks_for_mig = policy.allows_mig and (policy.may_switch or view.state.mig_enabled or nothing)
    if asks_for_mig and not partitions:
        reason = why_fixed if why_fixed and not view.state.mig_enabled else layout.why_no_counters or why_fixed
        notes.append(f"no partitions are offered on demand: {reason}")
    if policy.pool and policy.allows_whole and not whole and (policy.may_switch or nothing):
        reason = "it has MIG instances that the driver did not make" if view.foreign_instances else why_fixed
        notes.append(f"it is in MIG mode and not offered whole: {reason or layout.why_no_counters}")
    notes += [
        f"GPU instance {instance.id} has no compute instance and is not offered; add one with nvidia-smi mig -cci"
        for instance in view.foreign_instances
        if not instance.computes
    ]
    notes += [f"GPUPool {name} is ignored for it, since {policy.pool} selected it first" for name in policy.overruled]
    return tuple(notes)
