"""When an idle pod is warned, and when it goes."""

from datetime import timedelta

import pytest

from dra_driver.model.api.maintenance.idle import OPT_OUT_ANNOTATION
from dra_driver.model.api.usage import GpuUsage, TenantUsage
from dra_driver.planning.maintenance.idle_pods import idle_claims
from dra_driver.planning.maintenance.state import ClaimOnGpu, Idle
from tests.support.maintenance_plans import Fleet

HOUR = 3600
NOTICE = 900


class IdleFleet(Fleet):
    def __init__(self, *rules, qos="medium"):
        super().__init__(1, {"idle": list(rules or [{"evictAfter": "8h"}])})
        self.pod = self.add_pod("notebook-0", 0)
        self.claim = self.cluster.claims[0]["metadata"]["uid"]
        self.change(0, claims=(ClaimOnGpu(self.claim, qos),))
        self.since = self.now

    def after(self, seconds):
        """Of idleness. Gives the pods that are evicted then."""
        self.now = self.since + timedelta(seconds=seconds)
        self.idle = {"0": {self.claim: Idle(self.since, seconds)}}
        return self.reconcile()


def test_a_pod_is_warned_a_quarter_of_an_hour_before_it_goes():
    fleet = IdleFleet()
    assert (fleet.after(8 * HOUR - NOTICE - 1), fleet.plan.warnings) == (set(), {})
    assert fleet.after(8 * HOUR - NOTICE) == set()
    ((_, reason, message),) = fleet.plan.warnings.values()
    assert (reason, message.partition(":")[0]) == ("GPUIdle", "the pod will be evicted in 15m unless it uses its GPU")
    assert [fleet.after(8 * HOUR - 1), fleet.after(8 * HOUR)] == [set(), {"notebook-0"}]


def test_one_that_is_long_overdue_when_the_rule_comes_gets_its_whole_notice():
    fleet = IdleFleet()
    assert [fleet.after(20 * HOUR + it) for it in (0, NOTICE - 1, NOTICE)] == [set(), set(), {"notebook-0"}]


def test_use_after_a_warning_calls_for_another():
    fleet = IdleFleet()
    fleet.after(8 * HOUR - 1)
    fleet.since = fleet.now
    assert fleet.after(9 * HOUR) == set()


def test_an_old_reading_evicts_nobody():
    fleet = IdleFleet()
    fleet.after(8 * HOUR)
    fleet.idle_age = 30
    assert (fleet.after(9 * HOUR), fleet.plan.needs_fresh_usage) == (set(), True)


def test_nor_does_one_that_a_stuck_plugin_keeps_serving():
    def scraped(seconds, before):
        usage = GpuUsage(tenants={f"{fleet.claim}/gpu-0": TenantUsage(idle_since=fleet.since, idle_seconds=seconds)})
        fleet.idle = {"0": idle_claims(usage, before)}
        return fleet.reconcile()

    fleet = IdleFleet()
    fleet.after(9 * HOUR)
    fleet.now += timedelta(hours=1)
    assert [scraped(9 * HOUR, fleet.idle["0"]), scraped(10 * HOUR, fleet.idle["0"])] == [set(), {"notebook-0"}]


@pytest.mark.parametrize(
    ("rules", "change", "is_evicted"),
    [
        ([{"qos": "low", "evictAfter": "1h"}], None, False),
        ([{"evictAfter": "1h"}, {"qos": "medium"}], None, False),
        ([{"evictAfter": "1h"}, {"qos": "low"}], None, True),
        ([{"evictAfter": "1h", "dryRun": True}], None, False),
        ([{"evictAfter": "1h"}], {"annotations": {OPT_OUT_ANNOTATION: "true"}}, True),
        ([{"evictAfter": "1h", "allowOptOut": True}], {"annotations": {OPT_OUT_ANNOTATION: " True"}}, False),
        ([{"evictAfter": "1h", "allowOptOut": True}], {"annotations": {OPT_OUT_ANNOTATION: "false"}}, True),
        ([{"evictAfter": "1h"}], {"ownerReferences": []}, True),
    ],
)
def test_whom_a_rule_covers(rules, change, is_evicted):
    fleet = IdleFleet(*rules)
    fleet.pod["metadata"] |= change or {}
    assert bool(fleet.after(2 * HOUR) | fleet.after(3 * HOUR)) == is_evicted


def test_a_daemonsets_pod_and_a_pod_whose_plugin_is_away_stay():
    of_daemonset, unwatched = IdleFleet(), IdleFleet()
    of_daemonset.pod["metadata"]["ownerReferences"][0]["kind"] = "DaemonSet"
    unwatched.has_plugin = False
    assert [it.after(9 * HOUR) | it.after(10 * HOUR) for it in (of_daemonset, unwatched)] == [set(), set()]
