"""Showing a node autoscaler the pods that no GPU has room for, as far as their quota has room."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from dra_driver.model.api.teams import admission as states
from dra_driver.model.common.errors import DriverError, some
from dra_driver.planning.queueing.forecast import SOON_SECONDS, Forecast, Misfit
from dra_driver.planning.queueing.pending import PendingPod
from dra_driver.planning.queueing.plan import Decider, Pods
from dra_driver.planning.queueing.preemption.victims import TOO_YOUNG

_TURN_SECONDS = 300


class Unplaced(NamedTuple):
    pods: Pods
    why_no_preemption: str
    """Empty if no pool preempts."""


def show_unplaced(decider: Decider, unplaced: Sequence[Unplaced]) -> None:
    """After all admissions, so that they block nobody."""
    forecast = decider.forecast
    state = forecast.state
    promised = [forecast.nodes[it].without(forecast.leaving) for it in {each.node for each in forecast.promised}]
    for pods, why in unplaced:
        first = pods[0]
        if pool := _pool_that_holds(forecast, first):
            decider.wait_for(pods, Misfit(over_budget=pool))
            continue
        least = forecast.least(pods)
        lack = f"the {len(pods)} pods of its PodGroup do not all fit" if len(pods) > 1 else "no GPU has room for it"
        if misfit := forecast.misfit(first.pod, least, frozenset()):
            quota = state.teams.entries[misfit.entry][0]
            ahead = f"{lack}, and the pods ahead of it would use up {quota}"
            decider.wait(pods, states.OVER_QUOTA, _joined(ahead, why), quota)
            continue
        if not _has_had_its_turn(first, state.now):
            forecast.usage.expected.update(least)
        closed = state.teams.closed_pools(first.pod.namespace) if first.has_extended_resources else ()
        kept = f"GPUPool {some(closed)} is kept for other namespaces" if closed else ""
        if len(pods) > 1:
            decider.wait_for_nodes(pods, _joined(lack, why, kept))
        elif why or kept or decider.is_managed(first):
            is_rival = first.is_gated and any(forecast.assignment(first, node) for node in promised)
            is_young = state.seconds_since(first.pod.created) < SOON_SECONDS
            preempts_soon = first.has_extended_resources and is_young and TOO_YOUNG in why
            with decider.reporting(pods):
                decider.wait_for_room(first, _joined(lack, why, kept), ungates=not (is_rival or preempts_soon))
        else:
            decider.decide(first, None)


def _pool_that_holds(forecast: Forecast, pending: PendingPod) -> str | None:
    """If only pools that are over budget could serve it. A new node would then cost money, and not help it."""
    holding = forecast.state.teams.holding_pools(pending.pod.priority)
    with suppress(DriverError):
        pools = [holding & each.pools for each in forecast.emptied(pending)] if holding else []
        if pools and all(pools):
            return min(pools[0])
    return None


def _has_had_its_turn(pending: PendingPod, now: float) -> bool:
    """Whether an autoscaler has long seen it, and has brought no node for it."""
    old = pending.admission
    if not (old and (old.state == states.NO_ROOM or old.needs_nodes)):
        return False
    return 0 < old.since < now - _TURN_SECONDS


def _joined(*parts: str) -> str:
    return "; ".join(filter(None, parts))
