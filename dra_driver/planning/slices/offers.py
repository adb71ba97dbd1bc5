"""What each GPU offers: itself, shares of itself, the partitions that exist on it, and those that could be made."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from dra_driver.model.api.pool import PoolSpec
from dra_driver.model.api.shares import DEFAULT_SLOTS, ShareSlot, supply_of
from dra_driver.model.hardware.gpu import Gpu, Partition, Slot
from dra_driver.model.state.applied_config import PoolPolicy, SchedulerFeatures
from dra_driver.model.state.health import HealthCondition
from dra_driver.model.state.record import PreparedDevice
from dra_driver.planning.gpu.placement import fits_beside, fixed_layout, placement_order, with_variants_later
from dra_driver.planning.gpu.view import GpuView

SWITCH_FAILED = (
    "its MIG mode could not be switched, most often because a monitoring client such as DCGM holds it; "
    "stop that client, or set the mode yourself"
)


class MigSwitchStatus(Enum):
    """How the last switch of MIG mode went."""

    WORKS = auto()
    FAILED = auto()
    FAILED_WITH_CLAIM_WAITING = auto()


@dataclass(frozen=True)
class Offer:
    gpu: Gpu
    policy: PoolPolicy = field(default_factory=PoolPolicy)
    whole: bool = False
    shares: bool = False
    """Of any size. They and the whole GPU are one device."""
    slots: int = 0
    existing: tuple[Partition, ...] = ()
    fixed: tuple[Slot, ...] = ()
    """Made on demand, but with no overlap and so no need of counters."""
    on_demand: tuple[Slot, ...] = ()
    """In the order in which the scheduler should try them."""
    shares_partitions: bool = False
    """Those that exist, and the fixed ones."""
    shares_on_demand: bool = False
    conditions: tuple[HealthCondition, ...] = ()
    """They become taints."""

    @property
    def is_shared(self) -> bool:
        return bool(self.shares or self.slots or self.shares_partitions or self.shares_on_demand)

    @property
    def has_partitions(self) -> bool:
        return bool(self.existing or self.fixed or self.on_demand)

    @property
    def is_empty(self) -> bool:
        return not (self.whole or self.shares or self.slots or self.has_partitions)

    @property
    def needs_counters(self) -> bool:
        return bool(self.on_demand or (self.whole and self.slots))

    def counts(self, use: PreparedDevice) -> bool:
        """Whether a scheduler that sees this offer keeps other claims off what `use` holds."""
        booked = use.booking is not None
        if slot := ShareSlot.named(use.device):
            return slot.of == self.slots
        if use.ref.slot is None:
            exclusive_stays = use.is_share or supply_of(self.gpu, self.policy.spec.share).can_be_exclusive
            return self.shares and exclusive_stays if booked else self.whole or self.shares
        if use.ref.slot in self.on_demand:
            return self.shares_on_demand or not booked
        offered = use.ref.slot in self.fixed or any(each.slot == use.ref.slot for each in self.existing)
        return offered and (self.shares_partitions or not booked)


def offer_for(view: GpuView, abilities: SchedulerFeatures, switch: MigSwitchStatus = MigSwitchStatus.WORKS) -> Offer:
    """Withdrawing an allocated device would free all that overlaps it, so then the GPU offers nothing."""
    offer = unhindered_offer(view, abilities, switch)
    return Offer(view.gpu) if why_withheld(view, offer, switch) else offer


def why_withheld(view: GpuView, offer: Offer, switch: MigSwitchStatus) -> str | None:
    """Why the GPU does not make `offer` for now."""
    record = view.record
    if switch is MigSwitchStatus.FAILED_WITH_CLAIM_WAITING:
        return f"nothing is offered while a claim waits for it: {SWITCH_FAILED}"
    if any(prepared.uncounted and not prepared.released for prepared in record.claims.values()):
        return "nothing is offered until its claims from NVIDIA's pool end"
    mode_is_borrowed = record.claims and record.found.mig_enabled not in (None, view.state.mig_enabled)
    are_counted = all(offer.counts(use) for _, use in record.uses(released=False))
    if not are_counted or (mode_is_borrowed and not _switches(view, switch)):
        return "nothing is offered until its claims end, since they hold devices that it no longer offers"
    return None


def unhindered_offer(view: GpuView, abilities: SchedulerFeatures, switch: MigSwitchStatus) -> Offer:
    """All that the pool allows and the GPU can do, less what the scheduler could not count beside the rest."""
    gpu = view.gpu
    spec = view.policy.spec
    mig_on = view.state.mig_enabled
    switches = _switches(view, switch)
    offer = Offer(gpu, view.policy)
    if not view.foreign_instances and (switches or not mig_on):
        offer = _with_mig_off(offer, abilities)
    if spec.allows("MIG"):
        offer = replace(offer, existing=view.foreign_partitions)
        if view.may_make_partitions and (switches or mig_on):
            offer = _with_partitions_to_make(offer, view, abilities)
    # Not by the mode that the GPU is in: a reboot changes that, and so would change the offers under its claims.
    offer = _countable(offer, abilities, prefers_mig=_lists_mig_first(spec))
    is_asked_to_share = spec.lists("Share") or bool(spec.share.consumable_shares)
    shared = abilities.capacity and view.policy.allows_shares and is_asked_to_share
    return replace(
        offer,
        shares_partitions=shared and bool(offer.existing or offer.fixed),
        shares_on_demand=shared and bool(offer.on_demand) and abilities.both_at_once,
    )


def _switches(view: GpuView, switch: MigSwitchStatus) -> bool:
    return not view.why_mode_is_fixed and switch is MigSwitchStatus.WORKS


def _lists_mig_first(spec: PoolSpec) -> bool:
    return next((mode for mode in spec.modes or () if mode != "Whole"), None) == "MIG"


def _with_mig_off(offer: Offer, abilities: SchedulerFeatures) -> Offer:
    spec = offer.policy.spec
    offer = replace(offer, whole=spec.allows("Whole"))
    if not offer.policy.allows_shares:
        return offer
    # Where memory cannot be booked, nothing would keep a plain claim exclusive.
    if abilities.capacity and (offer.gpu.memory_bytes or spec.share.books_no_memory_by_default):
        return replace(offer, shares=True)
    by_default = 0 if offer.whole else min(DEFAULT_SLOTS, supply_of(offer.gpu, spec.share).tenants)
    return replace(offer, slots=spec.share.slots or by_default)


def _with_partitions_to_make(offer: Offer, view: GpuView, abilities: SchedulerFeatures) -> Offer:
    gpu = offer.gpu
    spec = offer.policy.spec
    taken = [instance.slot for instance in view.foreign_instances]
    layout = fixed_layout(gpu, spec.mig.layout, spec.mig.placement)
    # A fixed layout is then the one way to give such a pool both of its modes.
    shares_layout = layout and spec.lists("Share") and not spec.allows("Whole") and abilities.capacity
    if abilities.counters and (abilities.both_at_once or not shares_layout):
        order = placement_order(gpu, spec.mig.placement)
        allowed = (slot for slot in order if not spec.mig.profiles or gpu.profile(slot).name in spec.mig.profiles)
        free = [slot for slot in allowed if fits_beside(gpu, slot, taken)]
        return replace(offer, on_demand=with_variants_later(gpu, free))
    fixed: list[Slot] = []
    for slot in layout:
        if fits_beside(gpu, slot, [*taken, *fixed]):
            fixed.append(slot)
    return replace(offer, fixed=tuple(fixed), shares=offer.shares and not (shares_layout and fixed))


def _countable(offer: Offer, abilities: SchedulerFeatures, *, prefers_mig: bool) -> Offer:
    if offer.on_demand and offer.shares and not abilities.both_at_once:
        return replace(offer, shares=False) if prefers_mig else replace(offer, on_demand=())
    if offer.fixed and (prefers_mig or not (offer.shares or offer.slots)):
        return replace(offer, whole=False, shares=False, slots=0)
    if offer.fixed:
        offer = replace(offer, fixed=())
    return replace(offer, whole=False) if offer.slots and not abilities.counters else offer
