"""Pools that hold back pods of a low priority while they are over budget."""

from tests.support.manifests import request
from tests.support.queueing import QueuedCluster

HOLDING = {"budgetPerDay": 10, "holdPodsBelowPriority": 100}
WHY = "GPUPool dear is over its budget, and holds back pods with a priority below 100"


def dear(budget=HOLDING, models="h100:2"):
    return QueuedCluster().add_node("n", models, ["Whole"], "dear", budget=budget)


def test_low_priority_pods_wait_until_the_pool_is_within_its_budget_and_running_ones_stay():
    cluster = dear(models="h100:3").start("old", request()).set_over_budget("dear")
    cluster.add("low", request(), priority=99).add("high", request(), priority=100).settle()
    assert (cluster.running, cluster.said("low"), cluster.unschedulable) == ({"old", "high"}, WHY, set())
    cluster.set_over_budget("dear", False).settle()
    assert (cluster.running, cluster.evicted) == ({"old", "high", "low"}, [])


def test_a_budget_holds_back_nothing_unless_it_says_so():
    dear({"budgetPerDay": 10}).set_over_budget("dear").start("low", request())


def test_a_pod_that_another_pool_can_serve_is_sent_there():
    cluster = dear().add_node("o", "h100:1", ["Whole"], "cheap").set_over_budget("dear").add("low", request())
    cluster.settle(schedules=False)
    assert cluster.pods["low"]["spec"]["schedulingGates"] == []
    assert cluster.preferred == {"low": "o"}


def test_a_pod_that_has_no_gate_is_refused_its_allocation():
    cluster = dear(models="h100:1").start("old", request()).add("low", request())
    cluster.settle()
    assert cluster.unschedulable == {"low"}
    cluster.set_over_budget("dear").end("old").settle()
    assert (cluster.running, cluster.said("low")) == (set(), WHY)


def test_a_pod_that_is_held_back_preempts_nobody_and_asks_for_no_node():
    cluster = dear(models="h100:1").start("old", request()).set_over_budget("dear")
    cluster.add("low", request(), priority=50).settle()
    assert (cluster.evicted, cluster.unschedulable, cluster.said("low")) == ([], set(), WHY)
