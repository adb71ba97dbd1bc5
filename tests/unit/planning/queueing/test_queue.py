"""Who is admitted, with no cluster. tests/teams has the real scheduler."""

from collections import Counter

import pytest

from dra_driver.model.api.teams.admission import RESERVED, Admission, admission_of
from dra_driver.model.kube.pod_constraints import REQUIRED
from dra_driver.model.kube.pod_group import pod_group_of
from dra_driver.planning.queueing.gate import patch_for
from dra_driver.planning.queueing.queue import plan_queue
from dra_driver.planning.queueing.status import quota_statuses
from dra_driver.planning.scheduling.scoring.gate import PREFERRED
from tests.support.manifests import request, share
from tests.support.queueing import GROUP_LABEL, QueuedCluster
from tests.support.quotas import resource_quota
from tests.support.teams import gpu_quota

MEMORY = "GPUQuota/a/memory"
AN_H100 = [{"cel": {"expression": "device.attributes['gpu.nvidia.com'].productName.contains('H100')"}}]


def limited(limit, models="h100:4", modes=None, **spec):
    return QueuedCluster(gpu_quota("a", limit)).add_node("n", models, modes, preemption=None, **spec)


def admitted(plan):
    return [each.pending.pod.name for each in plan.decisions if each.admission and each.admission.is_active]


@pytest.mark.parametrize(
    ("asked", "models", "used"),
    [
        ([request()], "h100:1", {"memoryMiB": 81043, "compute": 100}),
        ([share("10Gi", 25, count=2)], "h100:2", {"memoryMiB": 20480, "compute": 50}),
        ([request("1g.10gb", count=7)], "h100+mig:1", {"memoryMiB": 69888, "compute": 100}),
    ],
    ids=["whole", "shares", "partitions"],
)
def test_what_is_counted(asked, models, used):
    cluster = limited({"compute": 100}, models).start("p", *asked)
    assert quota_statuses(cluster.state().teams, cluster.settle())["a"]["used"] == used


def test_a_burst_is_admitted_up_to_the_limit_before_any_claim_is_allocated():
    cluster = limited({"memory": "35Gi"})
    for number in range(6):
        cluster.add(f"p{number}", share("10Gi"), priority=number == 4)
    assert admitted(plan_queue(cluster.state())) == ["p4", "p0", "p1"]
    cluster.settle(schedules=False)
    assert admitted(plan_queue(cluster.state())) == [], "a new leader counts what the last one admitted"


def test_an_admission_that_has_just_gone_still_counts():
    cluster = limited({"memory": "15Gi"}).add("p", share("10Gi"))
    plan = plan_queue(cluster.state(lingering={("a", "gone"): Counter({MEMORY: 10240})}))
    assert (plan.decisions, plan.is_hurried) == ([], True)


def test_a_pod_is_sent_to_the_gpu_that_its_quota_has_room_for():
    cluster = limited({"memory": "40Gi"}).add_node("small", "l4:1", preemption=None).add("p", request())
    (decision,) = plan_queue(cluster.state()).decisions
    assert (decision.node, decision.admission.charges["p"][MEMORY]) == ("small", 40960)
    cluster.settle()
    assert cluster.pods["p"]["spec"]["nodeName"] == "small"


def test_a_pod_that_no_gpu_has_room_for_holds_no_quota_and_is_shown_to_the_scheduler():
    cluster = limited({"compute": 300}, "h100:1").add("large", request(count=3), priority=9).add("small", request())
    cluster.settle()
    assert cluster.running == {"small"}
    cluster.end("small").settle()
    assert not cluster.pods["large"]["spec"]["schedulingGates"]


def test_an_admission_that_the_scheduler_does_not_use_goes_to_the_next_in_line():
    cluster = limited({"compute": 100}).add("stuck", request()).add("next", request())
    cluster.settle(schedules=False)
    cluster.pods["stuck"]["status"]["conditions"] = [
        {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    ]
    cluster.changed("stuck")
    assert [each.name for each in cluster.settle(schedules=False).overlooked] == ["stuck"]
    cluster.now += 16
    cluster.settle(schedules=False)
    assert [admission_of(each).state for each in cluster.state().snapshot.pods] == ["OverQuota", "Admitted"]


def test_the_scheduler_is_believed_if_it_keeps_finding_devices():
    unreadable = [{"cel": {"expression": "url('a').getHost() == ''"}}]
    cluster = limited({"compute": 100}).add("p", request(selectors=unreadable))
    cluster.settle(schedules=False)
    assert admitted(plan_queue(cluster.state())) == []
    assert admitted(plan_queue(cluster.state(long_refused={"p"}))) == ["p"]


def test_freed_room_is_kept_a_while_for_a_pod_without_a_quota_that_is_first_in_line():
    cluster = limited({"compute": 100}, "h100:1").start("ends", request(), team="b")
    cluster.add("urgent", request(), team="b", priority=1).settle()
    cluster.add("later", request()).end("ends")

    def state_of_later(**fields):
        decisions = plan_queue(cluster.state(**fields)).decisions
        return next(each.admission.state for each in decisions if each.pending.pod.name == "later")

    assert (state_of_later(), state_of_later(long_overlooked={"urgent"})) == ("NoRoom", "Admitted")


def test_a_guarantee_goes_before_a_borrowers_priority():
    quotas = [gpu_quota(team, guaranteed={"compute": 100}) for team in "ab"]
    cluster = QueuedCluster(*quotas).add_node("n", "h100:2", preemption=None).start("b0", request(), team="b")
    cluster.add("b1", request(), team="b", priority=9).add("a0", request()).settle()
    assert cluster.running == {"b0", "a0"}


@pytest.mark.parametrize("too_many", [2, 4])
def test_a_pod_without_room_does_not_cost_its_team_the_guarantee(too_many):
    cluster = QueuedCluster(gpu_quota("a", {"compute": 800}), gpu_quota("b", {"compute": 200}, {"compute": 100}))
    cluster.add_node("n", "h100:2", preemption=None).start("stays", request()).start("ends", request())
    cluster.add("borrower", request()).add("large", request(count=too_many), team="b").add("own", request(), team="b")
    cluster.settle()
    cluster.end("ends").settle()
    assert cluster.running == {"stays", "own"}


def test_a_guarantee_lets_no_pod_pass_one_of_its_own_team_that_has_room():
    cluster = QueuedCluster(gpu_quota("a", guaranteed={"compute": 100})).add_node("n", "h100:2", preemption=None)
    cluster.add("large", request(count=2), priority=1).add("small", request()).settle()
    assert cluster.running == {"large"}


def test_a_resource_quota_with_a_scope_counts_only_its_pods():
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]}
    quota = resource_quota({"requests.nvidia.com/gpu": "1"}, scopeSelector=scope)
    quota["metadata"]["namespace"] = "a"
    cluster = QueuedCluster(quota).add_node("n", "h100:4", preemption=None)
    for name in ("high0", "high1", "low0", "low1"):
        cluster.add(name, share("1Gi"), priorityClassName=name[:-1])
    cluster.settle()
    assert cluster.running == {"high0", "low0", "low1"}


def test_a_group_waits_for_its_quota_as_a_whole_and_counts_the_members_that_have_succeeded():
    cluster = limited({"compute": 300}).start("other", request(count=2))
    cluster.lookups.sizes = {"g": 3}
    for number in range(2):
        cluster.add(f"g{number}", request(), labels={GROUP_LABEL: "g"})
    cluster.settle()
    assert "starts only with 3 pods" in cluster.said("g0")
    cluster.lookups.finished = 1
    cluster.settle()
    assert "its PodGroup needs 200 of compute" in cluster.said("g0")
    cluster.end("other").settle()
    assert cluster.running == {"g0", "g1"}


def test_pods_beyond_a_groups_size_go_by_themselves_and_one_that_never_fits_holds_up_no_other():
    cluster = limited({"compute": 900}, "h100:3")
    cluster.lookups.sizes = {"g": 2}
    for number, count in enumerate((9, 1, 1, 1, 1)):
        cluster.add(f"g{number}", request(count=count), labels={GROUP_LABEL: "g"})
    cluster.settle()
    assert cluster.running == {"g1", "g2", "g3"}


def test_a_pod_group_that_does_not_exist_holds_nobody_for_long():
    cluster = limited({"compute": 900}, "h100:2")
    for number in range(3):
        cluster.add(f"p{number}", request(), labels={GROUP_LABEL: "g"})
    cluster.settle()
    assert "does not exist yet" in cluster.said("p0")
    cluster.now += 5
    cluster.settle()
    assert cluster.running == {"p0", "p1"}


def test_a_groups_large_pod_gets_the_large_node():
    cluster = limited({"compute": 900}, "h100:2").add_node("small", "h100:1", preemption=None)
    cluster.lookups.sizes = {"g": 2}
    cluster.add("master", request(), labels={GROUP_LABEL: "g"}).add(
        "worker", request(count=2), labels={GROUP_LABEL: "g"}
    )
    plan = cluster.settle(schedules=False)
    assert ([admission_of(each).node for each in cluster.state().snapshot.pods], plan.waiting) == (["small", "n"], [])


@pytest.mark.parametrize("demanding", range(3))
@pytest.mark.parametrize("need", ["cpu", "model"])
def test_the_one_node_that_suits_a_member_of_a_group_goes_to_it(need, demanding):
    cluster = limited({"compute": 900}, "h100:1")
    for name in ("second", "third"):
        cluster.add_node(name, "l4:1", preemption=None).nodes[-1]["status"]["allocatable"] = {"cpu": "8"}
    cluster.lookups.sizes = {"g": 3}
    for number in range(3):
        asked = request(selectors=AN_H100) if (number, need) == (demanding, "model") else request()
        cpu = 32 if (number, need) == (demanding, "cpu") else 1
        cluster.add(f"g{number}", asked, cpu=cpu, labels={GROUP_LABEL: "g"})
    cluster.settle(schedules=False)
    nodes = {each.name: admission_of(each).node for each in cluster.state().snapshot.pods}
    assert (nodes[f"g{demanding}"], set(nodes.values())) == ("n", {"n", "second", "third"})


def test_unlike_members_on_one_node_get_their_gpus_in_the_order_that_was_planned():
    """The scheduler would give the first member the first GPU, which is the only one for the second."""
    cluster = limited({"compute": 900}, "h100:1,l4:1")
    cluster.start("gone", request()).start("stays", share("1Gi")).end("gone").lookups.sizes = {"g": 2}
    cluster.add("g0", share("9Gi"), labels={GROUP_LABEL: "g"})
    cluster.add("g1", request(), labels={GROUP_LABEL: "g"}).settle()
    assert cluster.running == {"stays", "g0", "g1"}


def test_a_member_that_needs_one_model_goes_first_on_a_node_with_several():
    cluster = limited({"compute": 900}, "h100:1,l4:1")
    cluster.lookups.sizes = {"g": 2}
    cluster.add("g0", request(), labels={GROUP_LABEL: "g"})
    cluster.add("g1", request(selectors=AN_H100), labels={GROUP_LABEL: "g"}).settle()
    assert cluster.running == {"g0", "g1"}


def test_a_group_that_must_be_on_one_node_finds_one():
    cluster = limited({"compute": 900}, "h100:1").add_node("wide", "h100:2", preemption=None)
    cluster.lookups.sizes = {"g": 2}
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {GROUP_LABEL: "g"}}}
    for name in "xy":
        cluster.add(name, request(), labels={GROUP_LABEL: "g"}, affinity={"podAffinity": {REQUIRED: [term]}})
    assert [each.admission.node for each in plan_queue(cluster.state()).decisions] == ["wide", "wide"]


def test_a_group_can_go_to_the_nodes_of_a_device_plugin():
    cluster = limited({"memory": "1Gi"}, "h100:1")
    cluster.lookups.sizes = {"g": 2}
    cluster.nodes.append({"metadata": {"name": "old"}, "spec": {}, "status": {"allocatable": {"nvidia.com/gpu": "2"}}})
    for name in ("x", "y", "z"):
        cluster.add_extended(name, labels={GROUP_LABEL: "g"} if name < "z" else {})
    nodes = {each.pending.pod.name: each.admission.node for each in plan_queue(cluster.state()).decisions}
    assert nodes == {"x": "old", "y": "old", "z": ""}


def test_a_pod_that_loses_its_gate_for_want_of_room_prefers_the_nodes_that_its_quota_allows():
    cluster = limited({"memory": "40Gi"}, "h100:1").add_node("small", "l4:1", preemption=None)
    cluster.start("b0", request(), team="b").start("b1", request(), team="b").add("p", request())
    (decision,) = plan_queue(cluster.state()).decisions
    (term,) = patch_for(decision, {}, set())["spec"]["affinity"]["nodeAffinity"][PREFERRED]
    assert term["preference"]["matchExpressions"] == [
        {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["n"]}
    ]


def test_a_pod_for_which_no_node_comes_lets_an_autoscaler_see_the_next():
    cluster = limited({"compute": 100}, "h100:1").start("full", request(), team="b")
    cluster.add("never", request(), nodeSelector={"no": "node"}).add("next", request()).settle()
    assert cluster.pods["next"]["spec"]["schedulingGates"]
    cluster.now += 301
    cluster.settle()
    assert not cluster.pods["next"]["spec"]["schedulingGates"]


def test_an_autoscaler_sees_a_group_only_while_it_is_complete_and_lacks_room():
    cluster = QueuedCluster().add_node("n", "h100:1", preemption=None).add_group("g", 3, present=2)
    cluster.settle()
    assert not cluster.unschedulable
    cluster.add("g2", request(), labels={GROUP_LABEL: "g"}).settle()
    assert (cluster.unschedulable, cluster.running) == ({"g0", "g1", "g2"}, set())
    assert not any(each.is_unschedulable for each in cluster.state().snapshot.pods)  # or defrag would evict for them
    cluster.end("g2").settle()
    assert not cluster.unschedulable
    cluster.add("g3", request(), labels={GROUP_LABEL: "g"}).add_node("second", "h100:1", preemption=None).settle()
    assert (cluster.unschedulable, cluster.running) == ({"g0", "g1", "g3"}, set())
    cluster.add_node("third", "h100:1", preemption=None).settle()
    assert (cluster.unschedulable, cluster.running) == (set(), {"g0", "g1", "g3"})


def test_an_autoscaler_sees_only_the_groups_that_the_quota_has_room_for_and_the_next_if_no_node_comes():
    cluster = limited({"compute": 300}, "h100:1")
    for name, size in (("over", 4), ("x", 2), ("y", 2)):
        cluster.add_group(name, size)
    cluster.settle()
    assert cluster.unschedulable == {"x0", "x1"}
    assert "the pods ahead of it would use up GPUQuota a" in cluster.said("y0")
    cluster.now += 301
    cluster.settle()
    assert cluster.unschedulable == {"x0", "x1", "y0", "y1"}
    cluster.start("small", request())


def test_a_reservation_for_another_pod_does_not_cost_a_group_its_turn_with_the_autoscaler():
    cluster = limited({"compute": 900}, "h100:1").add_group("g", 2)
    cluster.settle()
    passing = Admission(uid="other", state=RESERVED, node="n", gpus=("gpu-0",))
    assert cluster.unschedulable == {"g0", "g1"}
    assert not plan_queue(cluster.state(reservations=[passing])).decisions


def test_an_idle_pool_that_is_kept_for_others_hides_no_pod_from_an_autoscaler():
    cluster = QueuedCluster().add_node("n", "h100:1", preemption=None).start("full", request())
    cluster.add_node("idle", "h100:4", pool="kept", preemption=None, namespaceSelector={"matchLabels": {"team": "x"}})
    cluster.lookups.sizes = {"g": 2}
    for name in ("g0", "g1", "single"):
        cluster.add_extended(name, labels={GROUP_LABEL: "g"} if name < "s" else {})
    cluster.settle(schedules=False)
    assert (cluster.unschedulable, cluster.pods["single"]["spec"]["schedulingGates"]) == ({"g0", "g1"}, [])
    assert cluster.said("single") == "no GPU has room for it; GPUPool kept is kept for other namespaces"
    cluster.add_node("second", "h100:2", preemption=None).settle(schedules=False)
    assert not cluster.pods["g0"]["spec"]["schedulingGates"]
    for name in ("g0", "g1", "single"):
        (term,) = cluster.pods[name]["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
        assert term == {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["idle"]}]}


def test_a_group_that_can_never_fit_holds_up_no_pod_of_its_team():
    cluster = limited({"compute": 400}, "h100:3").add_group("g", 4)
    cluster.settle()
    cluster.now += 301
    cluster.start("first", request()).add("second", request()).settle()
    assert cluster.running == {"first", "second"}


def test_a_group_that_could_fit_is_passed_only_for_a_while():
    cluster = limited({"compute": 200}).start("first", request()).add_group("g", 2)
    cluster.start("small", request()).end("first").now += 301
    cluster.add("late", request()).settle()
    assert cluster.running == {"small"}
    cluster.end("small").settle()
    assert cluster.running == {"g0", "g1"}


@pytest.mark.parametrize(("wanted", "ends_up"), [(2, {"large"}), (3, {"small2", "small3"})])
def test_smaller_pods_pass_one_that_waits_for_quota_only_for_a_while(wanted, ends_up):
    cluster = limited({"compute": 200}).start("first", request()).add("large", request(count=wanted))
    cluster.start("small0", request()).end("first").start("small1", request())
    cluster.now += 301
    cluster.add("small2", request()).add("small3", request())
    for name in ("small0", "small1"):
        cluster.end(name).settle()
    assert cluster.running == ends_up


def test_a_pod_that_asks_for_more_than_a_status_can_hold_spoils_no_status():
    cluster = limited({"compute": 100}).add("absurd", request(count=10**15))
    waiting = quota_statuses(cluster.state().teams, cluster.settle(schedules=False))["a"]["waiting"]
    assert all(0 < each < 1 << 63 for each in waiting.values())


@pytest.mark.parametrize(
    ("metadata", "spec", "found"),
    [
        ({"labels": {GROUP_LABEL: "g"}}, {}, {"minMember": 3}),
        ({"annotations": {"scheduling.k8s.io/group-name": "g"}}, {}, {"minMember": 3}),
        ({"annotations": {"pod-group-name": "g"}}, {}, {"minMember": 3}),
        ({}, {"schedulingGroup": {"podGroupName": "g"}}, {"schedulingPolicy": {"gang": {"minCount": 3}}}),
        (
            {},
            {"workloadRef": {"name": "g", "podGroup": "workers"}},
            {
                "podGroups": [
                    {"name": "x", "policy": {"basic": {}}},
                    {"name": "workers", "policy": {"gang": {"minCount": 3}}},
                ]
            },
        ),
    ],
    ids=["coscheduling", "Volcano", "KAI", "1.36", "1.35"],
)
def test_each_convention_for_groups_is_read(metadata, spec, found):
    group = pod_group_of({"metadata": metadata, "spec": spec}, "a")
    assert (group.name, group.min_count({"spec": found}), group.min_count({"spec": {}})) == ("g", 3, 1)
