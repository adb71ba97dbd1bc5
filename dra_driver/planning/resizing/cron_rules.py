"""A WorkloadProfile's sizes by cron rule."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim

from dra_driver.model.api.profile import CronScalingRule, ProfileSpec
from dra_driver.model.common.errors import Problem
from dra_driver.planning.maintenance.windows import schedule_problem

_NEVER = datetime.min.replace(tzinfo=UTC)


def problems_of(spec: ProfileSpec) -> Iterator[Problem]:
    """Their paths begin at the spec."""
    for index, rule in enumerate(spec.auto_scaling_config.cron_scaling_rules):
        if problem := _problem_of(rule):
            yield Problem(f"autoScalingConfig.cronScalingRules[{index}].{problem.path}", problem.message)


def _problem_of(rule: CronScalingRule) -> Problem | None:
    problem = schedule_problem("start", rule.start, rule.time_zone) or schedule_problem("end", rule.end, rule.time_zone)
    if not problem and rule.start.split() == rule.end.split():
        return Problem("end", "is the same as start, so the rule would never hold")
    if not (problem or rule.desired_resources.ranges()):
        return Problem("desiredResources", "names no amount; give requests or limits")
    return problem


def at_time(spec: ProfileSpec, now: datetime) -> ProfileSpec:
    """With the memory and the compute that the first rule which holds names. A faulty rule never holds."""
    rules = (each for each in spec.auto_scaling_config.cron_scaling_rules if each.enable and not _problem_of(each))
    minute = now.replace(second=0, microsecond=0)
    for rule in (it for it in rules if _last(it.start, it.time_zone, minute) > _last(it.end, it.time_zone, minute)):
        desired = rule.desired_resources
        names = [*(["vram"] if desired.memory else []), *(["tflops", "compute"] if desired.compute else [])]
        ends = {
            end: getattr(spec.resources, end).model_copy(
                update={it: getattr(getattr(desired, end), it) for it in names}
            )
            for end in ("requests", "limits")
        }
        return spec.model_copy(update={"resources": spec.resources.model_copy(update=ends)})
    return spec


@lru_cache(maxsize=256)
def _last(schedule: str, time_zone: str, minute: datetime) -> datetime:
    """In an hour that the clocks repeat, CronSim can first give a time that is yet to come."""
    times = CronSim(schedule, (minute + timedelta(seconds=1)).astimezone(ZoneInfo(time_zone)), reverse=True)
    return next((each.astimezone(UTC) for each in times if each.astimezone(UTC) <= minute), _NEVER)
