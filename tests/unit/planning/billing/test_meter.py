"""A node's count of its claims' time. The monotonic clock is 0 at the start of November."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.api.billing.report import MOST_LABEL_BYTES, Account, BilledTime, total_of
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.billing.accounts import account_of
from dra_driver.planning.billing.meter import BilledClaim, Meter
from dra_driver.planning.metrics.cost import Charge
from tests.support.billing import DAY, START, TEAM, bill, november


def claim(gpus=1, dollars=3600, idle=0, accounts=(TEAM,)):
    """By default it costs a dollar a second."""
    return BilledClaim("team", "c", {("pool", "gpu-0"): Charge(gpus, dollars, idle, None, None, None)}, accounts)


def observe(meter, now, read_at=None, step=0, **claims):
    meter.observe(now, START + now + step, now if read_at is None else read_at, claims)


def counted(meter, now):
    meter.stop(now)
    accounts = {account for each in meter.reports for account, _ in each.items}
    return {it: total_of(own for each in meter.reports for name, own in each.items if name == it) for it in accounts}


@pytest.fixture
def meter():
    observe(meter := Meter("n", 60), 0)
    (first,) = meter.reports
    assert (first.items, first.has_claims) == ((), False), "even an idle node ends any gap that it had"
    meter.reports.clear()
    return meter


def test_a_claim_that_no_health_check_sees_is_counted_and_its_use_is_unknown(meter):
    meter.prepare(2, "a", claim(idle=None))
    meter.unprepare(2.5, "a")
    observe(meter, 10)
    assert counted(meter, 20) == {TEAM: BilledTime(0.5, 0.5, unmeasured=0.5)}


def test_a_claim_counts_from_its_first_prepare_to_its_unprepare_whatever_a_slow_check_says(meter):
    meter.prepare(2, "a", claim(idle=None))
    observe(meter, 3, read_at=1)
    meter.prepare(4, "a", claim())
    observe(meter, 6, a=claim(idle=0.75))
    meter.unprepare(10, "a")
    observe(meter, 12, read_at=9, a=claim())
    assert counted(meter, 100) == {TEAM: BilledTime(8, 8, used=2)}


def test_a_price_holds_until_the_next_and_time_without_one_is_kept_apart(meter):
    observe(meter, 10, a=claim(0.5, None))
    observe(meter, 20, a=claim(0.5, 3600))
    observe(meter, 30, a=claim(0.5, 7200))
    assert counted(meter, 40) == {TEAM: BilledTime(15, 30, used=15, unpriced=5)}


def test_the_pods_of_a_claim_pay_equal_parts_also_once_they_are_gone(meter):
    other = TEAM._replace(name="serve")
    observe(meter, 10, a=claim(accounts=(TEAM, TEAM, other)), b=claim(accounts=()))
    observe(meter, 20, a=claim(accounts=()))
    booked = {account.name: round(totals.booked, 6) for account, totals in counted(meter, 40).items()}
    assert booked == {"train": 20, "serve": 10, "c": 10}


def test_a_claim_on_a_faulty_gpu_and_an_idle_node_give_nothing(meter):
    for now in range(10, 1000, 10):
        observe(meter, now)
    assert meter.reports == []
    observe(meter, 1000, a=claim(0, 0))
    assert counted(meter, 2000) == {}


def test_the_first_and_the_last_claim_are_reported_at_once(meter):
    observe(meter, 1, a=claim())
    observe(meter, 2, a=claim())
    observe(meter, 3)
    assert [(it.end - START, it.has_claims) for it in meter.reports] == [(1, True), (3, False)]


def test_nothing_is_counted_while_it_is_stopped_and_a_prepare_then_begins_a_gap(meter):
    observe(meter, 10, a=claim())
    meter.stop(20)
    meter.prepare(50, "b", claim())
    observe(meter, 100, a=claim())
    assert counted(meter, 110)[TEAM].booked == 20
    times = [(it.start - START, it.end - START, it.has_claims) for it in meter.reports]
    assert times == [(0, 10, True), (10, 20, True), (50, 50, True), (100, 100, True), (100, 110, True)]


def test_very_many_accounts_are_reported_in_parts_with_no_gap(meter):
    observe(meter, 10, a=claim(accounts=[TEAM._replace(name=str(number)) for number in range(250)]))
    observe(meter, 20)
    assert [len(each.items) for each in meter.reports] == [0, 100, 100, 50]
    found = bill(november(*meter.reports))
    assert (found.rows["team",].booked, found.gaps) == (pytest.approx(10), [])


@pytest.mark.parametrize("step", [-2 * DAY, 2 * DAY])
def test_a_clock_that_is_set_changes_no_amount(meter, step):
    observe(meter, 10, a=claim())
    observe(meter, 20, step=step, a=claim())
    assert counted(meter, 30)[TEAM].booked == 20
    assert meter.reports[-1].start == START + 20 + step
    assert [it.previous for it in meter.reports[1:]] == sorted({it.number for it in meter.reports[:-1]})


@given(st.lists(st.tuples(st.floats(0, DAY), st.sampled_from("abc-")), max_size=30))
def test_the_reports_add_up_to_the_time_held_and_none_passes_midnight(events):
    observe(meter := Meter("n", 60), 0)
    held = set()
    now = expected = 0
    for pause, uid in events:
        now += pause
        expected += pause * len(held)
        if uid == "-":
            observe(meter, now, **dict.fromkeys(held, claim()))
        elif uid in held:
            meter.unprepare(now, uid)
        else:
            meter.prepare(now, uid, claim())
        held ^= {uid} - {"-"}
    assert counted(meter, now).get(TEAM, BilledTime()).booked == pytest.approx(expected, abs=1e-4)
    assert all(it.start <= it.end <= (it.start // DAY + 1) * DAY for it in meter.reports)


def test_an_account_has_the_pods_own_labels_and_says_if_some_are_left_out():
    def account(labels):
        owner = {"kind": "ReplicaSet", "name": "chat-5d9", "controller": True, "uid": "u", "apiVersion": "apps/v1"}
        metadata = {"namespace": "a", "name": "p", "uid": "p", "labels": labels, "ownerReferences": [owner]}
        return account_of(Pod.of({"metadata": metadata, "spec": {"containers": []}}))

    own = {"team": "x", "pod-template-hash": "5d9"}
    assert account(own) == Account("a", "Deployment", "chat", labels=(("team", "x"),))
    crowded = account(own | {f"example.com/key-{number}": "v" * 63 for number in range(1000)})
    assert (("team", "x") in crowded.labels, crowded.has_all_labels) == (True, False)
    assert sum(len(key + value) for key, value in crowded.labels) <= MOST_LABEL_BYTES
