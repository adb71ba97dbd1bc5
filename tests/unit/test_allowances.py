import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.record import Bounds
from dra_driver.model.share_config import QOS_LEVELS
from dra_driver.model.tenant import Activity
from dra_driver.planning.allowances import LEAST_PART, allowances, divide


def percents(*tenants):
    """Each is a request, a limit, a QoS and a demand."""
    bounds = {
        str(number): Bounds(context_mib=0, compute_request=request, compute_limit=limit, qos=qos)
        for number, (request, limit, qos, _) in enumerate(tenants)
    }
    parts = divide(bounds, {str(number): tenant[3] / 100 for number, tenant in enumerate(tenants)})
    return [round(100 * parts[name], 6) if name in parts else None for name in bounds]


CASES = {
    "no limit above the request": ([(25, 25, "high", 100), (75, 75, "low", 0)], [25, 75]),
    "an idle owner lends, and may start at once": ([(25, 100, "low", 100), (75, 75, "low", 0)], [100, 75]),
    "an owner takes what it needs": ([(25, 100, "critical", 100), (75, 75, "low", 40)], [60, 75]),
    "higher first, up to its limit": ([(10, 100, "low", 100), (10, 70, "high", 100)], [30, 70]),
    "equals share a loan": ([(10, 100, "low", 100), (30, 100, "low", 100)], [40, 60]),
    "what an equal leaves goes to the other": ([(10, 100, "low", 100), (10, 100, "low", 20)], [80, 20]),
    "best effort is slowed, not stopped": ([(0, 100, "critical", 100), (100, 100, "low", 100)], [1, 100]),
    "oversold": ([(100, 100, "low", 100), (50, 50, "high", 100), (50, 50, "low", 100)], [50, 25, 25]),
    "what MPS has is not lent": ([(10, 100, "low", 100), (40, None, "low", 0)], [60, None]),
}


@pytest.mark.parametrize("name", CASES)
def test_divide(name):
    tenants, expected = CASES[name]
    assert percents(*tenants) == expected


TENANT = st.tuples(st.integers(0, 60), st.integers(1, 100), st.sampled_from(QOS_LEVELS), st.sampled_from([0, 15, 100]))


@given(st.lists(TENANT.map(lambda each: (each[0], max(each[:2]), *each[2:])), min_size=1, max_size=8))
def test_owners_get_their_own_and_nothing_is_wasted_or_given_twice(tenants):
    parts = percents(*tenants)
    used = [min(part, demand) for part, (*_, demand) in zip(parts, tenants, strict=True)]
    oversold = sum(min(request, demand) for request, _, _, demand in tenants) > 100
    for part, (request, limit, _, _) in zip(parts, tenants, strict=True):
        assert 0 < part <= limit
        assert oversold or part >= request
    assert sum(used) <= 100 + 100 * LEAST_PART * len(tenants)
    assert sum(used) >= min(100, sum(min(limit, demand) for _, limit, _, demand in tenants)) - 1e-3
    for lacking, (_, limit, qos, demand) in zip(used, tenants, strict=True):
        for has, (request, _, other, _) in zip(used, tenants, strict=True):
            if lacking < min(limit, demand) - 1e-3 and QOS_LEVELS.index(other) < QOS_LEVELS.index(qos):
                assert has <= max(request, 100 * LEAST_PART)


def test_speed_is_the_part_of_its_busy_time_that_was_the_tenants_own():
    def speeds(*activities):
        bounds = Bounds(context_mib=0, compute_request=10, compute_limit=10, qos="low")
        named = dict(enumerate(activities))
        return [
            pytest.approx(each.speed, abs=0.02) for each in allowances(dict.fromkeys(named, bounds), named).values()
        ]

    def busy(*ticks, turn=64):
        return Activity(bytes(ticks) * 450, tuple(turn * count for count in ticks) * 450)

    assert speeds(busy(1, 0), busy(0, 1)) == [0.98, 0.98]
    assert speeds(busy(1, 0), busy(1, 1)) == [0.5, 0.75]
    assert speeds(busy(3, 3), busy(1, 1)) == [0.25, 0.25]
    assert speeds(busy(1, 1, turn=16), busy(1, 1)) == [0.2, 0.8]
    assert speeds(Activity(), busy(1, 1)) == [0.5, 1]
