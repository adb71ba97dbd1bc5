"""Dividing one device's time between its tenants.

Each gets what it booked, or as much of that as it uses. The rest goes to those with a higher limit, by QoS. All amounts
are parts of 1.

A limiter can tell only for how long its process has work on the GPU, and that includes waiting through neighbours' time
slices. So an allowance also says how much of such time has lately been the tenant's own.
"""

from collections.abc import Mapping

from dra_driver.model.record import Bounds
from dra_driver.model.share_config import QOS_LEVELS
from dra_driver.model.tenant import Activity, Allowance

LEAST_PART = 0.01
"""So that a tenant which booked nothing is slowed, and never stopped."""
_RECENT_TICKS = 300
_ASSUMED_TICKS = 20


def demand_of(activity: Activity) -> float:
    """Time spent waiting for neighbours counts, so the demand of one that is crowded grows."""
    recent = activity.busy[-_RECENT_TICKS:]
    return 1.0 if activity.held else (len(recent) - recent.count(0)) / len(recent) if recent else 0.0


def _honoured(requests: Mapping[str, float], wants: Mapping[str, float]) -> float:
    """How much of each request can be met: all of it, unless compute is oversold and wanted at once."""
    left, booked = 1.0, sum(requests.values())
    for used, name in sorted((wants[name] / request, name) for name, request in requests.items() if request):
        if min(used, 1) * booked > left:
            return left / booked
        left, booked = left - min(wants[name], requests[name]), booked - requests[name]
    return 1.0


def divide(tenants: Mapping[str, Bounds], demands: Mapping[str, float]) -> dict[str, float]:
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
    # An owner need not wait for a round to get its own back, nor anyone to take what nobody wants.
    return {
        name: min(limit, max(parts[name] + idle, honoured * requests[name], LEAST_PART))
        for name, limit in limits.items()
    }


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


def allowances(tenants: Mapping[str, Bounds], activities: Mapping[str, Activity]) -> dict[str, Allowance]:
    """`activities` has each tenant whose compute is enforced, over the same ticks."""
    parts = divide(tenants, {name: demand_of(activity) for name, activity in activities.items()})
    speeds = _speeds(activities)
    return {name: Allowance(part, speeds[name]) for name, part in parts.items()}
