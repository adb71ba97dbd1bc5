"""When a GPU may pass from its applied config to a new one.

The scheduler counts claims by the devices that are offered now, so new offers could be booked on top of old claims. A
GPU therefore keeps its config while it has claims. Once it seems idle its offers are withdrawn, so that no more can
come; after a pause for those under way it is looked at again; and only then does it change.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

from dra_driver.model.api.pool import ShareSpec
from dra_driver.model.state.applied_config import AppliedConfig
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.slices.offers import MigSwitchStatus, Offer, offer_for, unhindered_offer


class RolloutStage(Enum):
    BUSY = auto()
    CLOSING = auto()
    READY = auto()


@dataclass(frozen=True)
class AllocatedGpus:
    """The GPUs that had claims allocated, prepared or not."""

    began: float = float("-inf")
    gpus: frozenset[str] = frozenset()


def offer_under(config: AppliedConfig, view: GpuView, switch: MigSwitchStatus) -> Offer:
    return offer_for(replace(view, policy=config.policy), config.abilities, switch)


def _as_booked(share: ShareSpec) -> ShareSpec:
    """Without what each claim settles for itself when it is prepared."""
    return share.model_copy(update={"enforce": share.hard_limits, "context_mib": None})


def changes_no_booking(old: AppliedConfig, new: AppliedConfig, view: GpuView, switch: MigSwitchStatus) -> bool:
    """Whether both give the same devices on the same conditions, in whatever order."""

    def substance(config: AppliedConfig) -> list[object]:
        seen = replace(view, policy=config.policy)
        offer = unhindered_offer(seen, config.abilities, switch)
        return [
            replace(offer, policy=view.policy, on_demand=(), fixed=()),
            (set(offer.on_demand), set(offer.fixed)),
            (config.policy.pool, _as_booked(config.policy.spec.share) if offer.is_shared else None),
            offer_for(seen, config.abilities, switch).is_empty,
        ]

    return old == new or substance(old) == substance(new)


def stage_of(view: GpuView, quiet_from: float | None, allocated: AllocatedGpus) -> RolloutStage:
    """`quiet_from` is when the pause after the withdrawal of its offers ends."""
    if view.record.claims or view.gpu.name in allocated.gpus:
        return RolloutStage.BUSY
    return RolloutStage.READY if quiet_from is not None and allocated.began >= quiet_from else RolloutStage.CLOSING
