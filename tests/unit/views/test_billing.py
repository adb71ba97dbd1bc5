"""What `kubectl gpu cost --from` takes and prints."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.cli.kubectl.billing import parse_date, period_of
from dra_driver.model.api.billing.report import Account, BilledTime
from dra_driver.model.common.errors import DriverError
from dra_driver.views.billing.grouping import Grouping
from tests.support.billing import DAY, HOUR, START, TEAM, bill, november, report

ITEMS = {
    TEAM._replace(labels=(("cost-centre", "r1"),)): BilledTime(10 * HOUR, 25, used=4 * HOUR),
    Account("team", "Deployment", "chat", "pool"): BilledTime(2 * HOUR, 5, unmeasured=2 * HOUR),
    Account("lab", "Pod", "try"): BilledTime(HOUR, used=HOUR / 2, unpriced=HOUR),
}
MONTH = november(report(DAY, 2 * DAY, ITEMS, has_claims=True), report(2 * DAY + HOUR, 3 * DAY, {}))


def test_the_table_marks_what_is_unknown_and_lists_the_gaps():
    assert list(bill(MONTH).lines(wide=False)) == [
        "NAMESPACE   GPU-HOURS   USED    COST",
        "lab         1.00        0.50    unknown",
        "team        12.00       4.00+   $30.00",
        "TOTAL       13.00       4.50+   $30.00+",
        "+ means at least that much: the rest is unknown.",
        "1 gap, for which nothing is estimated (UTC):",
        "  2026-11-03 00:00 for 60m: n: the plugin did not count",
    ]


@pytest.mark.parametrize(
    ("by", "hours"),
    [
        ("pool", {("<none>",): 1, ("pool",): 12}),
        ("workload", {("lab", "Pod/try"): 1, ("team", "Deployment/chat"): 2, ("team", "Job/train"): 10}),
        ("label=cost-centre", {("<none>",): 3, ("r1",): 10}),
    ],
)
def test_each_grouping_has_all_hours(by, hours):
    assert {key: totals.booked / HOUR for key, totals in bill(MONTH, by).rows.items()} == hours


def test_a_period_has_its_first_day_and_not_its_last():
    assert [bool(bill(MONTH, days=days).rows) for days in ((0, 1), (1, 2), (2, 30))] == [False, True, False]
    assert list(bill(MONTH, namespace="lab").rows) == [("lab",)]


def test_json_and_csv_agree_and_leave_an_unknown_figure_empty():
    found = bill(MONTH, "workload")
    (lab, chat, _), rows = found.as_json()["items"], list(csv.DictReader(found.as_csv().splitlines()))
    assert (lab["dollars"], lab["unpricedGPUHours"], chat["usedGPUHours"], chat["dollars"]) == (None, 1, None, 5)
    assert rows[0] == {
        "from": "2026-11-01",
        "to": "2026-12-01",
        "namespace": "lab",
        "workload": "Pod/try",
        "bookedGPUHours": "1.000000",
        "usedGPUHours": "0.500000",
        "dollars": "",
        "unmeasuredGPUHours": "0.000000",
        "unpricedGPUHours": "1.000000",
        "gaps": "1",
    }
    assert [it.as_json()["final"] for it in (found, bill(MONTH, now=20 * DAY))] == [True, False]


@given(st.sampled_from(["=", "+", "-", "@", " =", "\t=", "\r=", "\n=", 'a",=', "a;="]), st.text(max_size=20))
def test_a_name_stays_text_in_one_cell(start, rest):
    """An owner's kind and name are whatever the pod's author wrote."""
    found = bill(november(report(0, 60, {TEAM._replace(kind=start + rest): BilledTime(60)})), "workload")
    _, row = csv.reader(found.as_csv().splitlines())
    assert (len(row), row[3].isprintable(), row[3].lstrip()[0] in "=+-@") == (10, True, False)


@pytest.mark.parametrize("text", ["2026-11-01", "2026-11", " 2026-11-1 ", "2026-11-01T00:00:00Z"])
def test_a_date_as_people_type_it(text):
    assert parse_date("--from", text) == START


@pytest.mark.parametrize(
    ("since", "until", "cause"),
    [
        ("01/11/2026", None, '--from: "01/11/2026" is not a date'),
        ("2026-11-01T09:00:00Z", None, "whole days of UTC"),
        ("", None, "is not a date"),
        ("2026-11-01", "2026-11-31", "--to: there is no such day"),
        ("2026-11-01", "2026-11-01", "--to must be after --from"),
        ("2026-12-24", None, "in the future; in UTC, today is 2026-11-11"),
        (None, "2026-11-05", "--to needs --from"),
    ],
)
def test_a_bad_period_is_refused_with_its_cause(since, until, cause):
    with pytest.raises(DriverError, match=cause):
        period_of(since, until, START + 10.5 * DAY)


def test_the_default_period_is_this_month_so_far():
    assert period_of(None, None, START + 10.5 * DAY) == (START, START + 11 * DAY)


@pytest.mark.parametrize(
    ("by", "cause"),
    [
        ("namespaces", 'did you mean "namespace"'),
        ("label", "label=KEY"),
        ("pool=a", "pool"),
        ("label=team=a", "is not the key of a label"),
        ("label=job-name", "use --by workload"),
    ],
)
def test_a_bad_grouping_is_refused_with_its_cause(by, cause):
    with pytest.raises(DriverError, match=cause):
        Grouping.parse(by)
