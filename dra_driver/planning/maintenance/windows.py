"""A pool's maintenance windows."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from dra_driver.model.api.maintenance.settings import MaintenanceWindow
from dra_driver.model.common.errors import Problem, quote

_FIELDS = 5
_SHORTEST_SECONDS = 60
_LONGEST_SECONDS = 31 * 24 * 3600


class Windows(NamedTuple):
    is_open: bool
    opens: datetime | None = None
    """When the next one does, while none is open."""
    trouble: str | None = None
    """Why one of them never opens."""


def problem_of(window: MaintenanceWindow) -> Problem | None:
    """Its path is that of the window's field."""
    if not _SHORTEST_SECONDS <= window.duration <= _LONGEST_SECONDS:
        return Problem("duration", "must be from 1m to 31d")
    return schedule_problem("schedule", window.schedule, window.time_zone)


def schedule_problem(path: str, schedule: str, time_zone: str) -> Problem | None:
    try:
        ZoneInfo(time_zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return Problem("timeZone", f"there is no time zone {quote(time_zone)}; write it like Europe/Berlin")
    cause = "it needs five fields: minute, hour, day of month, month and day of week"
    if len(schedule.split()) == _FIELDS:
        try:
            CronSim(schedule, datetime(2000, 1, 1, tzinfo=UTC))
            return None
        except CronSimError as error:
            cause = str(error).lower()
    return Problem(path, f"{quote(schedule)} is not a cron schedule: {cause}")


def windows_at(windows: Iterable[MaintenanceWindow] | None, now: datetime) -> Windows:
    """A pool that has none is always open. A duration is time that passes, whatever the clocks of its zone do."""
    if not windows:
        return Windows(True)
    starts = []
    trouble = None
    for window in windows:
        if problem := problem_of(window):
            trouble = f"a window never opens: {problem.path}: {problem.message}"
            continue
        earliest = now - timedelta(seconds=window.duration)
        times = (it.astimezone(UTC) for it in CronSim(window.schedule, earliest.astimezone(ZoneInfo(window.time_zone))))
        # In an hour that the clocks repeat, CronSim first gives times from the earlier one.
        with suppress(StopIteration):
            starts.append(next(each for each in times if each > earliest))
    is_open = any(each <= now for each in starts)
    return Windows(is_open, None if is_open else min(starts, default=None), trouble)
