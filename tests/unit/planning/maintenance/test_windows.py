"""When a pool's maintenance windows are open."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from dra_driver.model.api.maintenance.settings import MaintenanceWindow
from dra_driver.planning.maintenance.windows import problem_of, windows_at


def window(schedule="0 2 * * *", duration="2h", zone="UTC"):
    return MaintenanceWindow.model_validate({"schedule": schedule, "duration": duration, "timeZone": zone})


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("given", "now", "opens"),
    [
        (window(), "2026-06-01T01:59:59", "2026-06-01T02:00"),
        (window(), "2026-06-01T02:00:00", None),
        (window(), "2026-06-01T03:59:59", None),
        (window(), "2026-06-01T04:00:00", "2026-06-02T02:00"),
        (window("0 22 * * fri", "56h"), "2026-06-01T05:59", None),
        (window("0 22 * * fri", "56h"), "2026-06-01T06:00", "2026-06-05T22:00"),
        (window(zone="Europe/Berlin"), "2026-01-10T00:30", "2026-01-10T01:00"),
        (window(zone="Europe/Berlin"), "2026-07-10T00:30", None),
        # Berlin has no 02:30 on this day, and the window opens when its clocks jump.
        (window("30 2 * * *", "1h", "Europe/Berlin"), "2026-03-29T00:59", "2026-03-29T01:00"),
        (window("30 2 * * *", "1h", "Europe/Berlin"), "2026-03-29T01:59", None),
        # On this one it has two, and the window opens at the first.
        (window("30 2 * * *", "10m", "Europe/Berlin"), "2026-10-25T00:35", None),
        (window("30 2 * * *", "10m", "Europe/Berlin"), "2026-10-25T01:35", "2026-10-26T01:30"),
        (window("30 2 * * *", "10m", "Europe/Berlin"), "2026-10-25T01:15", "2026-10-26T01:30"),
    ],
)
def test_it_is_open_from_its_start_for_its_duration(given, now, opens):
    assert windows_at([given], utc(now)) == (not opens, opens and utc(opens), None)


@pytest.mark.parametrize(
    ("given", "field", "said"),
    [
        (window("@daily"), "schedule", "five fields"),
        (window("0 0 2 * * *"), "schedule", "five fields"),
        (window("0 25 * * *"), "schedule", "bad hour"),
        (window("0 0 30 2 *"), "schedule", "bad day-of-month"),
        (window(zone="Berlin"), "timeZone", "Europe/Berlin"),
        (window(zone="../etc/passwd"), "timeZone", "no time zone"),
        (window(zone="Europe"), "timeZone", "no time zone"),
        (window(duration="30s"), "duration", "from 1m"),
    ],
)
def test_one_with_a_slip_never_opens_and_the_others_still_do(given, field, said):
    assert (problem_of(given).path, said in problem_of(given).message) == (field, True)
    now = utc("2026-06-01T02:30")
    assert (windows_at([given], now).is_open, said in windows_at([given], now).trouble) == (False, True)
    assert windows_at([given, window()], now).is_open


def test_a_pool_without_windows_is_always_open():
    assert windows_at([], utc("2026-06-01")).is_open


def test_daily_windows_agree_with_arithmetic():
    chance = random.Random(0)
    for _ in range(300):
        start, length = chance.randrange(1440), chance.randrange(1, 1440)
        now = utc("2026-01-01") + timedelta(seconds=chance.randrange(365 * 86400))
        found = windows_at([window(f"{start % 60} {start // 60} * * *", f"{length}m", "Asia/Kolkata")], now)
        assert found.is_open == ((now.hour * 60 + now.minute + 330 - start) % 1440 < length)


def test_any_text_is_a_schedule_or_has_a_problem():
    chance = random.Random(0)
    words = ["*", "*", "*", "1", "0", "L", "5L", "1#9", "*/0", "*/7", "9-3", "²", "-", ",", "mon", "?", "1" * 40, "LW"]
    for _ in range(1000):
        given = window(" ".join(chance.choices(words, k=5)))
        assert bool(windows_at([given], utc("2026-06-01")).trouble) == bool(problem_of(given))
