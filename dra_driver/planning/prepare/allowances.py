"""Dividing one device's time between its tenants.

Each gets what it booked, or as much of that as it uses. Where compute has limits, the rest goes to those with a higher
limit, by QoS. Elsewhere tenants take turns, and yield only to one that those leave short. All amounts are parts of 1.

A limiter can tell only for how long its process has work on the GPU, and that includes waiting through neighbours' time
slices. So an allowance also says how much of such time has lately been the tenant's own.
"""

from collections.abc import Mapping
from dataclasses import replace

from dra_driver.model.api.share_config import QOS_LEVELS
from dra_driver.model.state.record import ShareBounds
from dra_driver.model.state.tenant import Activity, Allowance

LEAST_PART = 0.01
"""So that a tenant which booked nothing is slowed, and never stopped."""
WHOLE_TURN = 64
_RECENT_TICKS = 300
_STEADY_DEMAND = 0.5
"""A tenant that has work for less of the time, and for less than it booked, is served in its turn."""
_TOLERANCE = 0.02
_ASSUMED_TICKS = 20


def demand_of(activity: Activity) -> float:
    """Time spent waiting for neighbours counts, so the demand of one that is crowded grows."""
    recent = activity.busy[-_RECENT_TICKS:]
    return 1.0 if activity.held else (len(recent) - recent.count(0)) / len(recent) if recent else 0.0


def _honoured(requests: Mapping[str, float], wants: Mapping[str, float]) -> float:
    """How much of each request can be met: all of it, unless compute is oversold and wanted at once."""
    left = 1.0
    booked = sum(requests.values())
    for used, name in sorted((wants[name] / request, name) for name, request in requests.items() if request):
        if min(used, 1) * booked > left:
            return left / booked
        left = left - min(wants[name], requests[name])
        booked = booked - requests[name]
    return 1.0


def divide(tenants: Mapping[str, ShareBounds], demands: Mapping[str, float]) -> dict[str, float]:
    """The most GPU time for each tenant whose compute is enforced. The others are taken to use what they booked."""
    limits = {name: bounds.compute_limit / 100 for name, bounds in tenants.items() if bounds.compute_limit}
    requests = {name: bounds.compute_request / 100 for name, bounds in tenants.items()}
    wants = requests | {name: min(limit, demands[name]) for name, limit in limits.items()}
    honoured = _honoured(requests, wants)
    parts = {name: min(honoured * requests[name], wants[name]) for name in tenants}
    idle = max(0.0, 1 - sum(parts.values()))
    for level in reversed(QOS_LEVELS):
        peers = sorted((wants[name] - parts[name], name) for name in limits if tenants[name].qos == level)
        for served, (lack, name) in enumerate(peers):
            loan = min(lack, idle / (len(peers) - served))
            parts[name] += loan
            idle -= loan
    # An owner need not wait for a renewal to get its own back, nor anyone to take what nobody wants.
    return {
        name: min(limit, max(parts[name] + idle, honoured * requests[name], LEAST_PART))
        for name, limit in limits.items()
    }


def _lasting_demand(activity: Activity) -> float:
    """A short burst would be over before any neighbour had been held back for it."""
    overall = 1 - activity.busy.count(0) / len(activity.busy) if activity.busy else 0.0
    recent = demand_of(activity)
    return recent if activity.held or overall >= _STEADY_DEMAND else min(overall, recent)


def _turn_of(activity: Activity) -> float:
    """For how many time slices it keeps the GPU when its turn comes, with all of its processes."""
    turns = [turn for turn in activity.turns if turn]
    return sum(turns) / len(turns) / WHOLE_TURN if turns else 1.0


def _equal_part(due: Mapping[str, float], demands: Mapping[str, float]) -> float:
    """The most that each can have, while those that are due more have that. 1 if there is enough for all."""
    low = 0.0
    high = 1.0
    for _ in range(12):
        part = (low + high) / 2
        used = sum(min(demands[name], max(due[name], part)) for name in due)
        low, high = (part, high) if used <= 1 else (low, part)
    return 1.0 if high == 1 else low


def protect_bookings(
    requests: Mapping[str, float], demands: Mapping[str, float], turns: Mapping[str, float]
) -> dict[str, float]:
    """The most GPU time for each of some tenants that have no limits. It is 1 unless a neighbour is short.

    That goes by what it would get if nobody were held back, so the answer stays the same once they are.
    """
    honoured = _honoured(requests, demands)
    due = {name: honoured * request for name, request in requests.items()}
    crowd = sum(turns[name] * demands[name] for name in requests)

    def is_short(name: str) -> bool:
        others = crowd - turns[name] * demands[name]
        part_while_it_has_work = turns[name] / (turns[name] + others)
        return demands[name] >= min(due[name], _STEADY_DEMAND) and part_while_it_has_work < due[name] - _TOLERANCE

    short = set(filter(is_short, requests))
    # The demand of a tenant with short turns is mostly waiting, so no more than its due is kept for it.
    wants = {name: demand * min(1, turns[name]) for name, demand in demands.items()}
    wants = {name: max(want, min(demands[name], due[name])) for name, want in wants.items()}
    equal = _equal_part(due, wants) if short else 1.0
    return {name: max(due[name], equal, LEAST_PART) if short - {name} else 1.0 for name in requests}


def _speeds(activities: Mapping[str, Activity]) -> dict[str, float]:
    """The GPU goes round the processes that have work, so each has it in proportion to the length of its turn."""
    rounds = [sum(tick) for tick in zip(*(each.turns for each in activities.values() if each.turns), strict=True)]
    # One that has had no work lately is taken for one more among those that are usually there.
    newcomer = 1 / (1 + sum(sum(each.busy) for each in activities.values()) / (len(rounds) or 1))
    speeds = {}
    for name, activity in activities.items():
        served = sum(turn / whole for turn, whole in zip(activity.turns, rounds, strict=False) if turn)
        speeds[name] = min(1.0, (served + newcomer * _ASSUMED_TICKS) / (sum(activity.busy) + _ASSUMED_TICKS))
    return speeds


def measured(tenants: Mapping[str, ShareBounds]) -> set[str]:
    """Of one device's tenants. Those that only yield are left alone unless there is a booking to yield to."""
    if limited := {name for name, bounds in tenants.items() if bounds.compute_limit}:
        return limited
    yielding = {name for name, bounds in tenants.items() if bounds.yields_compute}
    return yielding if len(yielding) > 1 and any(tenants[name].compute_request for name in yielding) else set()


def _in_one_context(activity: Activity) -> Activity:
    return replace(activity, turns=tuple(min(turn, WHOLE_TURN) for turn in activity.turns))


def allowances(tenants: Mapping[str, ShareBounds], activities: Mapping[str, Activity]) -> dict[str, Allowance]:
    """`activities` has each tenant that is measured, over the same ticks."""
    seen = {name: _in_one_context(each) if tenants[name].under_mps else each for name, each in activities.items()}
    if any(bounds.compute_limit for bounds in tenants.values()):
        parts = divide(tenants, {name: demand_of(activity) for name, activity in seen.items()})
    else:
        demands = {name: _lasting_demand(activity) for name, activity in seen.items()}
        requests = {name: tenants[name].compute_request / 100 for name in seen}
        parts = protect_bookings(requests, demands, {name: _turn_of(activity) for name, activity in seen.items()})
    speeds = _speeds(seen)
    return {name: Allowance(part, speeds[name]) for name, part in parts.items()}
