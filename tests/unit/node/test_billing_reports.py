import random

import pytest

from dra_driver.model.api.billing.report import BilledTime
from dra_driver.model.common.errors import DriverError
from dra_driver.node.store.billing_reports import ReportStore
from tests.support.billing import DAY, TEAM, report

ALL = {"2026-10": 0, "2026-11": 0, "2026-12": 0}


def test_reports_come_oldest_first_after_each_months_cursor_and_at_least_one_at_a_time(tmp_path):
    store = ReportStore(tmp_path, "n")
    assert (store.last_number(), store.after(ALL, 1), list(tmp_path.iterdir())) == (0, [], [])
    reports = [report(start, start + 60) for start in (-120, -60, 0, 60)]
    store.add(reports)
    assert store.after(ALL, 1 << 20) == reports
    assert store.after(ALL | {"2026-10": reports[0].number}, 0) == reports[1:2]
    assert store.after({"2026-11": reports[2].number}, 1 << 20) == reports[3:]
    assert store.last_number() == reports[3].number
    assert ReportStore(tmp_path, "clone").after(ALL, 1 << 20) == []
    assert (tmp_path / "billing.sqlite").stat().st_mode & 0o777 == 0o600


def test_this_month_and_the_last_are_kept(tmp_path):
    store, reports = ReportStore(tmp_path, "n"), [report(start, start + 60) for start in (-60, 0, 30 * DAY)]
    for each in reports:
        store.add([each])
    assert store.after(ALL, 1 << 20) == reports[1:]


def test_the_oldest_make_way_when_there_are_too_many(tmp_path):
    store, chance = ReportStore(tmp_path, "n", most_bytes=200_000), random.Random(0)
    items = ({TEAM._replace(name=chance.randbytes(120).hex()): BilledTime(1)} for _ in range(2000))
    reports = [report(60 * number, 60 * number + 60, each) for number, each in enumerate(items)]
    for first in range(0, 2000, 20):
        store.add(reports[first : first + 20])
    kept = store.after(ALL, 1 << 30)
    assert (kept == reports[-len(kept) :], 200 < len(kept) < 1000) == (True, True)
    assert (tmp_path / "billing.sqlite").stat().st_size < 250_000


def test_a_damaged_file_is_reported_once_and_made_anew(tmp_path):
    (tmp_path / "billing.sqlite").write_bytes(b"nonsense" * 1000)
    store = ReportStore(tmp_path, "n")
    with pytest.raises(DriverError, match="not a database"):
        store.add([report(0, 60)])
    store.add([report(0, 60)])
    assert store.after(ALL, 1) == [report(0, 60)]
