import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.gpu.limiter.layout import constant
from dra_driver.model.api.share_config import QOS_LEVELS
from dra_driver.model.state.record import ShareBounds
from dra_driver.model.state.tenant import Activity
from dra_driver.planning.prepare.allowances import LEAST_PART, WHOLE_TURN, allowances, divide, protect_bookings


def percents(*tenants):
    """Each is a request, a limit, a QoS and a demand."""
    bounds = {
        str(number): ShareBounds(context_mib=0, compute_request=request, compute_limit=limit, qos=qos)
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
        bounds = ShareBounds(context_mib=0, compute_request=10, compute_limit=10, qos="low")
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


def by_default(*tenants):
    """Each is a request, a demand, and the length of its turn in time slices."""
    requests, demands, turns = (dict(enumerate(column)) for column in zip(*tenants, strict=True))
    parts = protect_bookings(*({name: each[name] / 100 for name in each} for each in (requests, demands)), turns)
    return [round(100 * part) for part in parts.values()]


DEFAULT_CASES = {
    "nobody booked": ([(0, 100, 1), (0, 100, 1)], [100, 100]),
    "equal turns are enough": ([(25, 100, 1), (0, 100, 1)], [100, 100]),
    "the owner is idle": ([(90, 0, 1), (0, 100, 1)], [100, 100]),
    "the owner has little to do": ([(90, 20, 1), (0, 100, 1)], [100, 100]),
    "the owner is short, and is not held back itself": ([(90, 100, 1), (0, 100, 1)], [100, 10]),
    "the other keeps what the owner does not want": ([(90, 60, 1), (0, 100, 1)], [100, 40]),
    "the other keeps more than its own booking": ([(60, 100, 1), (10, 100, 1)], [100, 40]),
    "two are short": ([(50, 100, 1), (40, 100, 1), (0, 100, 1)], [50, 40, 10]),
    "more processes take no more": ([(50, 100, 1), (0, 100, 3)], [100, 50]),
    "short turns leave it short": ([(25, 100, 0.25), (0, 100, 1)], [100, 75]),
    "and no more than its booking is kept for it": ([(10, 80, 0.03), (0, 100, 1)], [100, 90]),
    "best effort is slowed, not stopped": ([(100, 100, 1), (0, 100, 1)], [100, 1]),
    "oversold": ([(100, 100, 1), (50, 100, 1)], [100, 33]),
}


@pytest.mark.parametrize("name", DEFAULT_CASES)
def test_protect_bookings(name):
    tenants, expected = DEFAULT_CASES[name]
    assert by_default(*tenants) == expected


@given(st.lists(st.tuples(st.integers(0, 70), st.just(100), st.sampled_from([1, 2, 5])), min_size=2, max_size=6))
def test_by_default_tenants_are_held_back_only_for_a_neighbour_and_leave_it_its_booking(tenants):
    parts = by_default(*tenants)
    scale = min(1, 100 / (sum(request for request, _, _ in tenants) or 1))
    lacks = [scale * request - 100 * turn / sum(each[2] for each in tenants) for request, _, turn in tenants]
    for number, (request, _, _) in enumerate(tenants):
        assert parts[number] >= scale * request - 1
        assert parts[number] == 100 or max(lacks[:number] + lacks[number + 1 :]) > 0
        if lacks[number] > 3:
            assert 100 - (sum(parts) - parts[number]) >= scale * request - len(tenants)


@pytest.mark.parametrize(("ticks", "part"), [(200, 1), (900, 0.1)])
def test_a_neighbour_is_held_back_for_lasting_work_and_not_for_a_burst(ticks, part):
    owner = ShareBounds(context_mib=0, compute_request=90, qos="low", yields_compute=True)
    tenants = {ticks: owner, "other": owner.model_copy(update={"compute_request": 0})}

    def busy_for(count):
        busy = bytes(900 - count) + b"\1" * count
        return Activity(busy, tuple(WHOLE_TURN * tick for tick in busy))

    given_out = allowances(tenants, {ticks: busy_for(ticks), "other": busy_for(900)})
    assert given_out["other"].part == pytest.approx(part, abs=0.01)


def test_a_neighbours_last_pause_does_not_make_it_seem_harmless():
    owner = ShareBounds(context_mib=0, compute_request=60, qos="low", yields_compute=True)
    tenants = {"owner": owner, "other": owner.model_copy(update={"compute_request": 0})}
    ticks = {"owner": b"\1" * 900, "other": bytes(300) + b"\1" * 600}
    activities = {name: Activity(busy, tuple(WHOLE_TURN * tick for tick in busy)) for name, busy in ticks.items()}
    assert allowances(tenants, activities)["other"].part == pytest.approx(0.4, abs=0.01)


def test_the_processes_of_a_claims_own_mps_daemon_take_one_turn_between_them():
    owner = ShareBounds(context_mib=0, compute_request=75, qos="low", yields_compute=True)
    other = owner.model_copy(update={"compute_request": 0, "under_mps": True})
    activities = {count: Activity(bytes([count]) * 900, (count * WHOLE_TURN,) * 900) for count in (1, 4)}
    given_out = allowances({1: owner, 4: other}, activities)
    assert constant("SHARE_WHOLE_TURN") == WHOLE_TURN
    assert [given_out[1].speed, 4 * given_out[4].speed, given_out[4].part] == pytest.approx([0.5, 0.5, 0.25], abs=0.01)
