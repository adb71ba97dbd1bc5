"""Adding reports to a month, its gaps, its size and its budgets."""

import gzip
import random
from base64 import b64encode
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.api.billing.month import FORMAT, Gap, NodeCursor, config_map_name, packed, stored_in
from dra_driver.model.api.billing.report import Account, BilledTime, total_of
from dra_driver.model.common.errors import DriverError
from dra_driver.planning.billing.budgets import spending_in, spent_by
from dra_driver.planning.billing.compaction import MOST_BYTES, compacted
from dra_driver.planning.billing.gaps import gaps_within
from dra_driver.planning.billing.months import Sighting, new_month, with_reports, with_sighting
from dra_driver.planning.status.pool_status import pool_conditions
from tests.support.billing import DAY, HOUR, NOVEMBER, START, TEAM, bill, november, report, seen
from tests.support.manifests import pool

EMPTY = new_month(NOVEMBER, None, START)


def gaps(billed, **options):
    return [(it.start - START, it.end - START, it.cause, it.node) for it in bill(billed, **options).gaps]


def config_map(data, key=FORMAT):
    return {"metadata": {"name": "m"}, "binaryData": {key: b64encode(data).decode()}}


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 10))))
def test_however_often_reports_come_again_each_counts_once(rounds):
    reports = [report(number * HOUR, (number + 1) * HOUR, has_claims=True) for number in range(10)]
    billed, known = EMPTY, 0
    for first, last in [*rounds, (0, 10)]:
        billed = with_reports(billed, reports[min(first, known) : last], None)
        known = max(known, last)
    assert (billed.accounts, billed.gaps) == ({TEAM: {1: BilledTime(10 * HOUR, 10)}}, ())


def test_a_plugin_that_was_away_leaves_a_gap_only_if_the_node_had_claims():
    billed = november(report(0, 60), report(100, 160, has_claims=True), report(500, 560))
    assert gaps(billed) == [(160, 500, "PluginDown", "n")]
    assert bill(billed).rows["team",].booked == 180
    assert gaps(billed, days=(1, 30)) == []


def test_reports_that_a_node_no_longer_has_leave_a_gap():
    first, lost = report(0, 60), report(100, 160)
    assert gaps(november(first, report(900, 960, previous=lost.number))) == [(60, 900, "ReportsLost", "n")]
    assert gaps(november(first, report(900, 960, previous=first.number))) == []


def test_a_silent_node_is_a_gap_until_its_reports_come_or_it_goes():
    billed = seen(seen(EMPTY, HOUR), 3 * HOUR, silent={"n": HOUR})
    assert gaps(billed, now=3 * HOUR) == [(HOUR, 3 * HOUR, "NotReported", "n")]
    assert gaps(with_reports(billed, [report(HOUR - 30, 3 * HOUR, has_claims=True)], None), now=3 * HOUR) == []
    assert gaps(seen(billed, 30 * DAY, nodes=())) == [(HOUR, 3 * HOUR, "NotReported", "n")]


def test_a_gap_goes_on_into_the_next_month():
    earlier, month = november(report(29 * DAY, 29 * DAY + 60, has_claims=True)), NOVEMBER.plus(1)
    later = with_reports(new_month(month, earlier, month.start), [report(30 * DAY + 500, 30 * DAY + 560)], earlier)
    found = gaps_within({NOVEMBER: earlier, month: later}, START, month.end, month.start + 600)
    assert [(it.start - START, it.end - START) for it in found] == [
        (29 * DAY + 60, 30 * DAY),
        (30 * DAY, 30 * DAY + 500),
    ]


def test_a_node_that_was_last_heard_of_with_claims_is_a_gap_in_the_next_month_until_that_is_put_right():
    month, sighting = NOVEMBER.plus(1), Sighting(START + 30 * DAY + 60, {"n"}, {})
    earlier = november(report(29 * DAY, 29 * DAY + 60, has_claims=True))
    later = with_sighting(new_month(month, earlier, month.start), sighting, earlier)
    assert later.cursors == {"n": NodeCursor(0, month.start, has_claims=True)}
    caught_up = with_reports(earlier, [report(29 * DAY + 60, 29 * DAY + 90)], None)
    assert with_sighting(later, sighting, caught_up).cursors == {}


def test_no_figures_of_a_node_make_a_month_unreadable():
    billed = november(*(report(at, at + 1, {TEAM: BilledTime(1e308, 1e308)}) for at in (0, 1)))
    assert stored_in(config_map(packed(billed))) == billed


def test_the_time_before_the_first_record_and_an_outage_of_the_controller_are_gaps():
    billed = seen(new_month(NOVEMBER, None, START + DAY), 2 * DAY)
    assert gaps(billed) == [(0, DAY, "NotRecorded", ""), (2 * DAY, 30 * DAY, "ControllerDown", "")]
    back = with_sighting(billed, Sighting(START + 3 * DAY, set(), {}), None)
    assert gaps(seen(back, 30 * DAY))[1:] == [(2 * DAY, 3 * DAY, "ControllerDown", "")]
    assert gaps(None) == [(0, 30 * DAY, "NotRecorded", "")]


def test_a_month_that_was_stored_in_the_first_format_opens():
    head = (
        '{"month":[2026,11],"since":1793491200.0,"collectedAt":1793494800.0,'
        '"cursors":{"n":[1793491200000,1793491260.0,true,0.0]},"gaps":[[1.0,2.0,"PluginDown","n"]]}'
    )
    account = '[["team","Job","train","pool",[["a","b"]],true],{"3":[60.0,0.5,30.0,1.0,2.0]}]'
    billed = stored_in(config_map(gzip.compress(f"{head}\n{account}".encode()), "billing.v1.jsonl.gz"))
    assert billed == replace(
        EMPTY,
        collected_at=START + HOUR,
        cursors={"n": NodeCursor(int(START * 1000), START + 60, has_claims=True)},
        gaps=(Gap(1, 2, "PluginDown", "n"),),
        accounts={
            TEAM._replace(labels=(("a", "b"),)): {3: BilledTime(60, dollars=0.5, used=30, unmeasured=1, unpriced=2)}
        },
    )
    assert stored_in(config_map(packed(billed))) == billed


@pytest.mark.parametrize(
    ("stored", "cause"),
    [(config_map(packed(EMPTY)[:-9]), "cannot be read"), (config_map(b"", "billing.v2"), "newer release")],
)
def test_what_cannot_be_read_is_an_error_and_no_empty_month(stored, cause):
    with pytest.raises(DriverError, match=cause):
        stored_in(stored)


def test_fourteen_months_have_a_config_map_each():
    names = [config_map_name("p", NOVEMBER.plus(-back)) for back in range(15)]
    assert (set(names), names[14]) == ({f"p-{number}" for number in range(14)}, names[0])


def crowded(count, namespaces=1):
    chance = random.Random(1)
    accounts = {TEAM: {1: BilledTime(1, 1)}}
    for number in range(count):
        labels = ("run", f"{chance.getrandbits(128):x}"), ("team", f"t{number % 3}")
        account = Account(f"ns{number % namespaces}", "Pod", f"{chance.getrandbits(128):x}", "pool", labels)
        accounts[account] = {chance.randint(1, 30): BilledTime(round(chance.uniform(10, 1e4), 3), chance.random())}
    return replace(EMPTY, accounts=accounts)


def test_one_namespace_with_very_many_workloads_costs_no_other_its_detail_and_no_team_its_sum():
    billed = crowded(25_000)
    fitted, data = compacted(billed)
    assert len(data) <= MOST_BYTES < len(packed(billed))
    assert TEAM in fitted.accounts
    for by in ("namespace", "pool", "label=team"):
        assert bill(fitted, by).rows == {key: pytest.approx(it) for key, it in bill(billed, by).rows.items()}
    assert ("<unknown>",) in bill(fitted, "label=run").rows
    assert "<other> stands for" in "\n".join(bill(fitted, "workload").lines(wide=False))


def test_a_sweep_with_many_combinations_of_labels_costs_no_other_namespace_its_workloads():
    chance = random.Random(3)
    others = {
        TEAM._replace(namespace=name, name=str(number)): {1: BilledTime(1)} for name in "abc" for number in range(3)
    }
    sweep = (tuple((key, str(chance.randrange(10))) for key in "uvwxyz") for _ in range(3000))
    runs = {Account("sweep", "Job", str(number), labels=it): {1: BilledTime(9)} for number, it in enumerate(sweep)}
    fitted, data = compacted(replace(EMPTY, accounts=others | runs), 3000)
    assert (len(data) <= 3000, others.keys() < fitted.accounts.keys()) == (True, True)


@pytest.mark.parametrize("most_bytes", [20_000, 8000, 3000, 700])
def test_no_days_sum_changes_however_little_room_there_is(most_bytes):
    billed = crowded(600, namespaces=200)
    fitted, data = compacted(billed, most_bytes)
    assert len(data) <= most_bytes
    for day in range(30):
        before, after = (total_of(bill(it, days=(day, day + 1)).rows.values()) for it in (billed, fitted))
        assert after == pytest.approx(before)


def test_very_many_nodes_and_gaps_fit_and_no_gap_is_hidden():
    chance = random.Random(2)
    times = [START + chance.uniform(0, 29 * DAY) for _ in range(40_000)]
    cursors = {f"ip-{chance.getrandbits(96):x}": NodeCursor(int(at * 1000), at, True, at + 90) for at in times}
    fitted, data = compacted(replace(EMPTY, cursors=cursors, collected_at=NOVEMBER.end))
    assert len(data) <= MOST_BYTES
    shown = bill(fitted).gaps
    assert all(any(gap.start <= at and at + 90 <= gap.end for gap in shown) for at in times[:200])


def test_budgets_go_by_the_calendar():
    spending = spending_in(november(report(0, HOUR), report(9 * DAY, 9 * DAY + 2 * HOUR)))
    october = {("pool", START - DAY): 10, ("pool", START - 40 * DAY): 100, ("other", START): 1000}
    assert spent_by("pool", [october, spending], START + 9.5 * DAY) == {"day": 2, "month": 3, "quarter": 13}


def test_a_replica_that_knows_less_takes_back_no_verdict_until_the_period_or_the_budget_changes():
    def verdict(dollars, now, spent, said=()):
        stored = pool(budget={"budgetPerDay": dollars}) | {"status": {"conditions": said}}
        stored["metadata"] |= {"generation": 1}
        return [it for it in pool_conditions(stored, {}, now, spent) if it["type"] == "OverBudget"]

    over = verdict(10, "2026-11-03T10:00:00Z", {"day": 10.01})
    assert over[0]["message"] == "has spent its $10.00 for the day, until 2026-11-04 00:00 UTC"
    assert verdict(10, "2026-11-03T10:00:00Z", {"day": 10})[0]["status"] == "False"
    assert verdict(10, "2026-11-03T23:59:59Z", None, over) == over
    assert verdict(10, "2026-11-04T00:00:00Z", {"day": 0}, over)[0]["status"] == "False"
    assert verdict(20, "2026-11-03T11:00:00Z", {"day": 11}, over)[0]["status"] == "False"
