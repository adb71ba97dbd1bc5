"""Why a GPU offers less than one might expect, and what to do about it."""

from collections.abc import Iterator

from dra_driver.planning.gpu.layout import Layout
from dra_driver.planning.gpu.limiter_check import why_no_shares
from dra_driver.planning.gpu.placement import fixed_layout
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.slices.offers import SWITCH_FAILED, MigSwitchStatus, Offer, unhindered_offer

_SEPARATE_POOLS = "give some GPUs to each mode with two pools"


def limitations(view: GpuView, layout: Layout, switch: MigSwitchStatus = MigSwitchStatus.WORKS) -> tuple[str, ...]:
    """What keeps the GPU from offering all that its policy asks for, even when it is idle."""
    offer = unhindered_offer(view, layout.abilities, switch)
    why_fixed = view.why_mode_is_fixed or (None if switch is MigSwitchStatus.WORKS else SWITCH_FAILED)
    return (
        *_about_whole(view, offer, layout, why_fixed),
        *_about_shares(view, offer, layout, why_fixed),
        *_about_partitions(view, offer, layout, why_fixed),
        *(
            f"GPU instance {instance.id} has no compute instance and is not offered; add one with nvidia-smi mig -cci"
            for instance in view.foreign_instances
            if not instance.computes
        ),
    )


def _why_mig_stays_on(view: GpuView, why_fixed: str | None) -> str | None:
    if view.foreign_instances:
        return "it has MIG instances that the driver did not make"
    return f"it is in MIG mode, and {why_fixed}" if view.state.mig_enabled and why_fixed else None


def _about_whole(view: GpuView, offer: Offer, layout: Layout, why_fixed: str | None) -> Iterator[str]:
    if view.policy.spec.lists("Whole") and not offer.whole:
        cut = f"it is cut into {'slots' if offer.slots else 'partitions'}, and can have only one mode"
        one_mode = f"{cut}, because {layout.why_no_counters}; {_SEPARATE_POOLS}"
        yield f"it is not offered whole: {_why_mig_stays_on(view, why_fixed) or one_mode}"


def _about_shares(view: GpuView, offer: Offer, layout: Layout, why_fixed: str | None) -> Iterator[str]:
    spec = view.policy.spec
    if spec.share.consumable_shares and spec.allows("Share") and layout.why_no_capacity:
        yield f"consumableShares has no effect: {layout.why_no_capacity}"
    asked = spec.asks_for_shares and (spec.lists("Share") or not view.state.mig_enabled)
    if not asked or offer.is_shared:
        return
    if view.policy.limiter_fails:
        reason = why_no_shares(view.gpu, view.limiter_check)
    elif offer.has_partitions and layout.why_not_both_at_once and (layout.abilities.capacity or not offer.whole):
        reason = f"it offers partitions, and {layout.why_not_both_at_once}; {_SEPARATE_POOLS}"
    else:
        no_amounts = layout.why_no_capacity or "it cannot report its memory"
        reason = _why_mig_stays_on(view, why_fixed) or f"{no_amounts}; set share.slots"
    yield f"no shares are offered: {reason}"


def _about_partitions(view: GpuView, offer: Offer, layout: Layout, why_fixed: str | None) -> Iterator[str]:
    gpu = view.gpu
    spec = view.policy.spec
    asked = spec.lists("MIG") and (gpu.supports_mig or offer.is_empty)
    if not (asked or (spec.allows("MIG") and view.state.mig_enabled)):
        return
    known = [profile.name for profile in gpu.profiles]
    unusable = bool(any(spec.mig.layout.values()) and not fixed_layout(gpu, spec.mig.layout, spec.mig.placement))
    if why_fixed and not (view.may_make_partitions and view.state.mig_enabled):
        reason = why_fixed
    elif unusable and not (layout.has_counters and offer.has_partitions):
        yield f"mig.layout does not fit it; its profiles are {', '.join(known)}"
        return
    elif spec.mig.profiles and not set(spec.mig.profiles) & set(known) and layout.has_counters:
        reason = f"it has none of mig.profiles; its profiles are {', '.join(known)}"
    elif not layout.has_counters and not any(spec.mig.layout.values()):
        reason = f"{layout.why_no_counters}; set mig.layout"
    elif view.foreign_instances:
        reason = "the instances that the driver did not make leave no room"
    else:
        reason = f"it offers shares, and {layout.why_not_both_at_once}; list MIG first, or {_SEPARATE_POOLS}"
    if not offer.has_partitions:
        yield f"no partitions are offered on demand: {reason}"
