"""Which modes a GPU offers, and for each of the others the one thing that keeps it back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

from dra_driver.model.api.device import CANNOT_WRITE, CORDONED, MODE_NOUNS, LimiterCheck, Withheld
from dra_driver.model.api.pool import Mode
from dra_driver.model.kube.cluster import OPTIONAL_GATES, Features
from dra_driver.model.state.applied_config import PoolPolicy, SchedulerFeatures
from dra_driver.model.state.health import HealthCondition
from dra_driver.planning.gpu.contexts import context_mib
from dra_driver.planning.gpu.layout import layout_for
from dra_driver.planning.gpu.limiter_check import why_no_shares
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.slices.offers import MigSwitchStatus, Offer, unhindered_offer

_ALL = SchedulerFeatures.model_validate({"counters": True, "capacity": True, "bothAtOnce": True})


@dataclass(frozen=True)
class OfferedModes:
    policy: PoolPolicy = field(default_factory=PoolPolicy)
    offers: tuple[str, ...] = ()
    withheld: dict[str, Withheld] = field(default_factory=dict)
    slots: int = 0
    profiles: tuple[str, ...] = ()
    limiter_check: LimiterCheck | None = None
    context_mib: int | None = None


def modes_of(offer: Offer) -> tuple[Mode, ...]:
    offered = {"Whole": offer.whole, "Share": offer.is_shared, "MIG": offer.has_partitions}
    return tuple(mode for mode in get_args(Mode) if offered[mode])


def offered_modes(
    view: GpuView,
    offer: Offer,
    features: Features,
    switch: MigSwitchStatus,
    conditions: Sequence[HealthCondition],
    hindrance: str | None,
    cordon: str | None = None,
) -> OfferedModes:
    """`offer` is what is published, and `hindrance` says why that is less than the GPU's policy gives.

    `cordon` says why it is cordoned.
    """
    offered = modes_of(offer)
    missing = [mode for mode in get_args(Mode) if mode not in offered]
    unhindered = unhindered_offer(view, layout_for(features).abilities, switch) if missing else offer
    possible = modes_of(unhindered)
    for_now = Withheld(reason="Updating", message=hindrance or "its offers change once it is idle")
    if hindrance and hindrance == view.state.fabric_trouble:
        for_now = Withheld(reason="Fabric", message=hindrance)
    if hindrance and hindrance.startswith(CANNOT_WRITE):
        for_now = Withheld(reason="Disk", message=hindrance)
    if conditions and not hindrance:
        for_now = Withheld(reason="Unhealthy", message=conditions[0].message)
    if cordon:
        for_now = Withheld(reason=CORDONED, message=cordon)
    withheld = {mode: for_now if mode in possible else _obstacle(mode, view, features, switch) for mode in missing}
    # Pods that are created while a GPU is out of service are sized for what it will offer.
    usual = unhindered if offer.is_empty else offer
    profiles = {each.profile_name for each in usual.existing}
    profiles |= {view.gpu.profile(slot).name for slot in (*usual.fixed, *usual.on_demand)}
    policy = usual.policy
    check = view.limiter_check if policy.uses_limiter else None
    limits_memory = usual.is_shared and "memory" in policy.spec.share.hard_limits
    context = context_mib(replace(view, policy=policy)) if limits_memory else None
    return OfferedModes(policy, offered, withheld, usual.slots, tuple(sorted(profiles)), check, context)


def _obstacle(mode: Mode, view: GpuView, features: Features, switch: MigSwitchStatus) -> Withheld:
    """Found by asking what would be offered without it."""
    if not view.policy.spec.allows(mode):
        owner = f"GPUPool {view.policy.pool}" if view.policy.pool else "a GPU with no GPUPool"
        return Withheld(reason="Pool", message=f"{owner} offers no {MODE_NOUNS[mode]}; give it the mode {mode}")
    if mode == "Share" and view.policy.limiter_fails:
        return Withheld(reason="Limiter", message=why_no_shares(view.gpu, view.limiter_check))
    if mode not in modes_of(unhindered_offer(view, _ALL, switch)):
        return _of_the_gpu(mode, view)
    layout = layout_for(features)
    all_gates = layout_for(replace(features, gates=frozenset(OPTIONAL_GATES)))
    if mode in modes_of(unhindered_offer(view, all_gates.abilities, switch)):
        why = layout.why_no_counters
        remedy = "set the pool's mig.layout" if mode == "MIG" else "use two pools"
        if mode == "Share" and layout.why_no_capacity:
            why = layout.why_no_capacity
            remedy = "set a pool's share.slots"
        return Withheld(reason="GateOff", message=f"{why or layout.why_no_capacity}; turn it on, or {remedy}")
    remedy = "upgrade Kubernetes, or give some GPUs to each mode with two pools"
    if all_gates.why_no_counters:
        remedy = "upgrade Kubernetes, or set the pool's mig.layout"
    without_skew = layout_for(Features(features.version, frozenset(OPTIONAL_GATES)))
    if mode in modes_of(unhindered_offer(view, without_skew.abilities, switch)):
        remedy = f"once every scheduler is {features.version} or later, set that value to it"
    return Withheld(reason="SchedulerBug", message=f"{all_gates.why_not_both_at_once}; {remedy}")


def _of_the_gpu(mode: Mode, view: GpuView) -> Withheld:
    why_fixed = view.why_mode_is_fixed or "its MIG mode could not be switched"
    state = view.state
    if mode != "MIG" and view.foreign_instances:
        return Withheld(reason="Hardware", message="it has MIG instances that the driver did not make")
    if view.policy.mig_is_managed:
        return Withheld(reason="Hardware", message=f"MIG is {'on' if state.mig_enabled else 'off'}, and {why_fixed}")
    if state.mig_enabled == (mode == "MIG"):
        return Withheld(reason="Pool", message=f"its pool's settings leave it no {MODE_NOUNS[mode]}")
    if not view.gpu.supports_mig:
        return Withheld(reason="Hardware", message=why_fixed)
    reason = "Pool" if view.gpu.switches_mig_mode_live and not view.policy.spec.lists("MIG") else "Hardware"
    return Withheld(reason=reason, message=f"MIG is {'on' if state.mig_enabled else 'off'}, and {why_fixed}")
