"""A profile's size at a time of day, and the rules that `validate` refuses."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from dra_driver.model.api.profile import ProfileSpec
from dra_driver.model.common.decoding import decode
from dra_driver.planning.resizing.cron_rules import at_time
from dra_driver.planning.webhooks.validation import check_manifest
from tests.support.dialects import profile
from tests.support.manifests import DRIVER

BY_DAY = {"start": "0 8 * * mon-fri", "end": "0 18 * * mon-fri", "desiredResources": {"limits": {"vram": "16Gi"}}}


def spec_with(*rules):
    return {
        "resources": {"requests": {"vram": "4Gi", "compute": 20}},
        "autoScalingConfig": {"cronScalingRules": [*rules]},
    }


def gib_at(moment, *rules):
    resources = at_time(decode(ProfileSpec, spec_with(*rules)), moment).resources
    assert resources.compute.request.value == 20
    return resources.memory.limit.value / 1024


@pytest.mark.parametrize(
    ("moment", "gib"),
    [("06-01T07:59:59", 4), ("06-01T08:00:00", 16), ("06-01T17:59:59", 16), ("06-01T18:00:00", 4), ("06-06T12:00", 4)],
)
def test_a_rule_holds_from_its_start_until_its_end(moment, gib):
    assert gib_at(datetime.fromisoformat(f"2026-{moment}Z"), BY_DAY) == gib


def test_the_first_enabled_rule_that_holds_wins():
    smaller = BY_DAY | {"desiredResources": {"requests": {"vram": "8Gi"}}}
    noon = datetime(2026, 6, 1, 12, tzinfo=UTC)
    assert [gib_at(noon, smaller, BY_DAY), gib_at(noon, smaller | {"enable": False}, BY_DAY)] == [8, 16]


@pytest.mark.parametrize("day", ["2026-03-28", "2026-10-24"])
def test_a_night_in_which_the_clocks_change(day):
    rule = BY_DAY | {"start": "0 22 * * *", "end": "0 6 * * *", "timeZone": "Europe/Berlin"}
    for step in range(6 * 48):
        moment = datetime.fromisoformat(f"{day}T00:00Z") + timedelta(minutes=10 * step)
        assert (gib_at(moment, rule) == 16) == (moment.astimezone(ZoneInfo("Europe/Berlin")).hour not in range(6, 22))


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"start": "8am"}, "start"),
        ({"end": BY_DAY["start"]}, "end"),
        ({"timeZone": "Berlin"}, "timeZone"),
        ({"desiredResources": {}}, "desiredResources"),
    ],
)
def test_a_faulty_rule_is_named_and_never_holds(change, path):
    (problem,) = check_manifest(profile(**spec_with(BY_DAY | change)), DRIVER)
    assert (problem.path, problem.warning) == (f"spec.autoScalingConfig.cronScalingRules[0].{path}", False)
    assert gib_at(datetime(2026, 6, 1, 12, tzinfo=UTC), BY_DAY | change) == 4
