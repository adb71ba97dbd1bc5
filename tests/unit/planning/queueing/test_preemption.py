"""Which pods are preempted, with no cluster. tests/teams has the real scheduler."""

import random
from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dra_driver.model.api.teams.admission import ADMISSION_GATE, BLOCKED, OVER_QUOTA, admission_of
from dra_driver.planning.queueing import queue
from dra_driver.planning.queueing.queue import plan_queue
from tests.support.manifests import request, share
from tests.support.queueing import GROUP_LABEL, QueuedCluster
from tests.support.teams import gpu_quota

USABLE_GI = 79
HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def evicted(cluster):
    cluster.settle()
    return {each.name for each in cluster.evicted}


def budget(team, allowed, **labels):
    metadata = {"namespace": team, "name": "budget"}
    return {
        "metadata": metadata,
        "spec": {"selector": {"matchLabels": labels}},
        "status": {"disruptionsAllowed": allowed},
    }


def full(count, *quotas, nodes=1, **pool):
    """Team b has all GPUs, with p0 the oldest."""
    cluster = QueuedCluster(*quotas)
    for number in range(nodes):
        cluster.add_node(f"n{number}", f"h100:{count}", labels={"zone": f"z{number}"}, **pool)
    for number in range(count * nodes):
        cluster.start(f"p{number}", request(), team="b", labels={"app": "web", "number": str(number)})
    return cluster


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 2)), min_size=3, max_size=7), st.integers(30, 79))
def test_the_lowest_priorities_go_and_of_those_the_fewest(tenants, wanted):
    cluster = QueuedCluster().add_node("n", "h100:1")
    held = {}
    for number, (size, priority) in enumerate(tenants):
        if sum(each[0] for each in held.values()) + size <= USABLE_GI:
            held[f"p{number}"] = size, priority
            cluster.start(f"p{number}", share(f"{size}Gi"), priority=priority)

    def cost(names):
        return max((held[name][1] for name in names), default=-1), len(names)

    sets = (each for count in range(len(held) + 1) for each in combinations(held, count))
    enough = [it for it in sets if wanted + sum(held[name][0] for name in held if name not in it) <= USABLE_GI]
    assert cost(evicted(cluster.add("urgent", share(f"{wanted}Gi"), priority=9))) == min(map(cost, enough))
    assert "urgent" in cluster.running


def test_between_equals_the_idle_go_first_and_then_the_youngest():
    cluster = full(4)
    cluster.idle = {"p1"}
    assert evicted(cluster.add("urgent", request(count=2), priority=1)) == {"p1", "p3"}


def test_a_pod_with_a_long_grace_period_goes_last_among_equals():
    cluster = full(2).end("p1").start("slow", request(), terminationGracePeriodSeconds=86400)
    assert evicted(cluster.add("urgent", request(), priority=1)) == {"p0"}


def test_a_share_can_have_what_is_left_beside_a_reservation():
    cluster = QueuedCluster().add_node("n", "h100:1").start("slow", share("60Gi"))
    cluster.is_slow = True
    assert evicted(cluster.add("urgent", share("70Gi"), priority=1)) == {"slow"}
    cluster.add("large", share("10Gi")).add("small", share("5Gi")).settle()
    assert cluster.running == {"small"}
    cluster.end("slow").settle()
    assert cluster.running == {"small", "urgent"}


def test_a_claim_that_outlasts_its_pod_is_not_waited_for():
    cluster = full(2).add("urgent", request(), priority=1)
    state = cluster.state()
    state = replace(state, snapshot=replace(state.snapshot, pods=state.snapshot.pods[1:]))
    victims = [plan_queue(replace(state, long_gone=each)).decisions[0].admission.victims for each in (set(), {"p0"})]
    assert victims == [(), ("p1",)]


def test_a_pod_whose_claim_is_being_deleted_gives_its_reservation_up():
    cluster = full(1).add("urgent", request(), priority=1)
    state = cluster.state()
    cluster.apply(plan_queue(state), state)
    cluster.claims["urgent"]["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
    cluster.changed("urgent")
    cluster.settle(schedules=False)
    assert (cluster.evicted, cluster.pods["urgent"]["metadata"]["annotations"]) == ([], {})


def test_partitions_go_only_where_they_are_in_the_way():
    cluster = QueuedCluster().add_node("n", "h100+mig:1", ["MIG"])
    for number in range(7):
        cluster.start(f"p{number}", request("1g.10gb"), priority=5 * (number == 0))
    assert evicted(cluster.add("urgent", request("2g.20gb"), priority=3)) == {"p5", "p6"}
    assert "urgent" in cluster.running


def test_a_constraint_between_devices_is_met():
    cluster = QueuedCluster().add_node("n", "h100:2")
    for number, priority in enumerate((0, 9, 1, 1)):
        cluster.start(f"p{number}", share("39Gi"), priority=priority)
    same = [{"matchAttribute": "gpu.nvidia.com/uuid"}]
    cluster.add("urgent", share("30Gi"), share("30Gi", name="other"), priority=5, constraints=same)
    assert evicted(cluster) == {"p2", "p3"}


def test_nobody_else_is_evicted_while_the_victims_end_and_their_replacements_stay_gated():
    cluster = full(3)
    cluster.is_slow = True
    assert evicted(cluster.add("urgent", request(), priority=1)) == {"p2"}
    assert evicted(cluster.add("replacement", request(), team="b")) == {"p2"}
    cluster.end("p2").settle()
    assert cluster.running == {"p0", "p1", "urgent"}


def test_a_pod_keeps_its_room_though_the_scheduler_would_first_try_that_of_another():
    cluster = full(2).add_extended("first", priority=1).add_extended("second", priority=1)
    cluster.settle(schedules=False)
    reserved = {pod.name: admission_of(pod).gpus for pod in cluster.state().snapshot.pods}
    assert sorted(reserved.values()) == [("gpu-0",), ("gpu-1",)]
    # The one with the later GPU is now the first in line.
    later = max(reserved, key=reserved.get)
    cluster.pods[later]["spec"] |= {"priority": 2, "schedulingGates": [{"name": ADMISSION_GATE}]}
    cluster.changed(later)
    assert [each.admission.gpus for each in plan_queue(cluster.state()).decisions] == [("gpu-1",)]


def test_a_budget_is_counted_over_all_pods_that_preempt():
    cluster = full(4)
    cluster.is_slow = True
    cluster.lookups.budget_objects = [budget("b", 1, app="web")]
    plan = plan_queue(cluster.add("u0", request(), priority=1).add("u1", request(), priority=1).state())
    assert [each.admission.victims for each in plan.decisions] == [("p3",), ()]


def test_a_pod_with_two_budgets_is_spared():
    cluster = full(2)
    cluster.lookups.budget_objects = [budget("b", 9, app="web"), budget("b", 9, number="1")]
    assert evicted(cluster.add("urgent", request(), priority=1)) == {"p0"}


def test_a_failed_eviction_gives_the_reservation_up():
    cluster = full(2).add("urgent", request(), priority=1)
    state = cluster.state()
    cluster.apply(plan_queue(state), state)
    for _ in range(2):
        state = cluster.state(unevictable={"p1": "no"})
        cluster.apply(plan_queue(state), state)
    assert evicted(cluster) == {"p0"}


def near(kind, key, **labels):
    return {
        "affinity": {
            kind: {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": labels}, "namespaces": ["b"]}]}
        }
    }


@pytest.mark.parametrize(
    ("spec", "victims"),
    [
        ({}, {"p3"}),
        ({"nodeSelector": {"zone": "z0"}}, {"p1"}),
        (near("podAffinity", "zone", number="1"), {"p0"}),
        (near("podAntiAffinity", HOSTNAME, number="2"), {"p2"}),
        (near("podAntiAffinity", HOSTNAME, app="web"), {"p2", "p3"}),
        (near("podAffinity", "zone", app="none"), set()),
        ({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}, {"p1"}),
        ({"cpu": 65}, set()),
        ({"schedulerName": "other"}, set()),
        ({"preemptionPolicy": "Never"}, set()),
    ],
)
def test_the_pod_meets_its_other_constraints_once_the_victims_have_gone(spec, victims):
    cluster = full(2, nodes=2)
    in_zone = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["z0"]}]}
    cluster.lookups.volume_selectors = [{"nodeSelectorTerms": [in_zone]}]
    assert evicted(cluster.add("urgent", request(), priority=1, **spec)) == victims


def test_a_pod_keeps_to_its_topology_spread():
    cluster = full(2, nodes=2).end("p0").start("own", request(), priority=5, labels={"app": "own"})
    cluster.end("p1").start("young", request(), team="b")
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    spread |= {"labelSelector": {"matchLabels": {"app": "own"}}}
    cluster.add("urgent", request(), priority=1, labels={"app": "own"}, topologySpreadConstraints=[spread])
    assert evicted(cluster) == {"p3"}


@pytest.mark.parametrize(("admitted", "victims"), [(0, {"queued"}), (1, {"p0"})])
def test_kueues_label_protects_only_a_pod_that_kueue_has_admitted(admitted, victims):
    cluster = full(2).end("p1").start("queued", request(), team="b", labels={"kueue.x-k8s.io/podset": "main"})
    cluster.lookups.of_kueue = admitted
    assert evicted(cluster.add("urgent", request(), priority=1)) == victims


@pytest.mark.parametrize(("size", "victims"), [(2, {"g0", "g1"}), (1, {"g1"})])
def test_a_group_goes_whole_unless_its_size_is_one(size, victims):
    cluster = QueuedCluster().add_node("n0", "h100:1").add_node("n1", "h100:1")
    cluster.lookups.sizes = {"g": size}
    for name in ("g0", "g1"):
        cluster.add(name, request(), labels={GROUP_LABEL: "g"})
    cluster.settle()
    cluster.pods["g0"]["status"]["startTime"] = "2020-01-01T00:00:00Z"
    cluster.changed("g0")
    assert evicted(cluster.add("urgent", request(), priority=1)) == victims


@pytest.mark.parametrize(
    ("of_b", "priority", "victims"),
    [
        ({"compute": 200}, -5, {"p2", "p3"}),
        ({"compute": 300}, 5, {"p3"}),
        ({"compute": 350}, 5, set()),
        ({"memory": "150Gi", "compute": 400}, -5, {"p2", "p3"}),
        ({"memory": "160Gi"}, -5, {"p2", "p3"}),
        ({"memory": "170Gi"}, -5, {"p3"}),
        (None, 0, {"p2", "p3"}),
        (None, -5, set()),
    ],
)
def test_a_guarantee_is_taken_back_from_borrowers_and_pushes_no_team_below_its_own(of_b, priority, victims):
    quotas = [gpu_quota("a", guaranteed={"compute": 200}), *([gpu_quota("b", guaranteed=of_b)] if of_b else [])]
    cluster = full(4, *quotas)
    for number in range(3):
        cluster.add(f"a{number}", request(), priority=priority)
    assert evicted(cluster) == victims


@pytest.mark.parametrize("seed", range(12))
def test_any_history_keeps_limits_and_guarantees_and_no_two_pods_evict_each_other_in_turn(seed):
    """Each victim has a replacement, and the queue must still come to rest."""
    chance = random.Random(seed)
    limits = {team: chance.choice([60, 120, 200]) for team in "abc"}
    guarantees = {team: chance.choice([0, 30, 60]) for team in "abc"}
    quotas = (gpu_quota(it, {"memory": f"{limits[it]}Gi"}, {"memory": f"{guarantees[it]}Gi"}) for it in "abc")
    cluster = QueuedCluster(*quotas).add_node("n0", "h100:2").add_node("n1", "h100:1")
    asked = {}

    def add(team, size, priority):
        name = f"p{len(asked)}"
        asked[name] = team, size, priority
        cluster.add(name, share(f"{size}Gi"), team=team, priority=priority)

    def used(team, names):
        return sum(asked[name][1] for name in names if asked[name][0] == team)

    for _ in range(30):
        if cluster.running and chance.random() < 0.25:
            cluster.end(chance.choice(sorted(cluster.running)))
        add(chance.choice("abc"), chance.choice([10, 20, 40, 70]), chance.randrange(3))
        for _ in range(10):
            before = cluster.running
            cluster.evicted.clear()
            victims = evicted(cluster)
            started = cluster.running - before
            assert started or not victims
            for team in "abc":
                assert used(team, cluster.running) <= limits[team]
                if not used(team, started):
                    assert used(team, cluster.running) >= min(guarantees[team], used(team, before))
            if not victims:
                break
            for name in sorted(victims):
                add(*asked[name])
        else:
            pytest.fail("the evictions do not end")


def test_a_long_search_for_victims_is_spread_over_passes_and_holds_up_no_admission(monkeypatch):
    monkeypatch.setattr(queue, "_MOST_SEARCHES", 1)
    cluster = full(1, nodes=2).add_node("small", "l4:1")
    for name, cpu in (("hungry", 99), ("hungrier", 98)):
        cluster.add(name, share("40Gi"), priority=2, cpu=cpu)
    cluster.add("urgent", share("40Gi"), priority=1).add("plain", share("1Gi"))
    no_room = {}
    passes = []
    for _ in range(3):
        plan = plan_queue(cluster.state(no_room=no_room))
        no_room |= plan.no_room
        passes.append(({each.pending.pod.name for each in plan.decisions} - {"hungry", "hungrier"}, plan.is_cut_short))
    assert passes == [({"plain"}, True), ({"plain"}, True), ({"plain", "urgent"}, False)]


@pytest.mark.parametrize(("preemptible", "victims"), [(1, {"p0"}), (2, {"p1"})])
def test_a_group_takes_the_free_gpus_of_a_pool_without_preemption_too(preemptible, victims):
    cluster = full(preemptible).add_node("calm", "h100:1", pool="calm", preemption=None).add_group("g", 2, priority=9)
    assert evicted(cluster) == victims
    assert cluster.running >= {"g0", "g1"}


@pytest.mark.parametrize("nodes", [["h100:3"], ["h100:1", "h100:2"]])
def test_a_group_spares_a_victim_that_a_later_one_makes_needless(nodes):
    cluster = QueuedCluster()
    for number, models in enumerate(nodes):
        cluster.add_node(f"n{number}", models)
    cluster.start("small", request()).start("large", request(count=2), priority=1).add_group("g", 2, priority=9)
    assert (evicted(cluster), cluster.running) == ({"large"}, {"small", "g0", "g1"})


def test_a_share_that_was_just_admitted_keeps_its_place_when_a_group_reserves_its_gpu():
    cluster = QueuedCluster(gpu_quota("b", {"compute": 400})).add_node("n", "h100:1")
    cluster.start("ends", request(), priority=5).add("first", share("20Gi"), team="b", priority=5)
    cluster.add_group("g", 2, share("20Gi"), team="c").add("last", share("20Gi"), team="c").settle()
    cluster.end("ends")
    assert (evicted(cluster), cluster.running) == (set(), {"first", "g0", "g1"})


@pytest.mark.parametrize("seed", range(20))
def test_in_any_history_a_group_runs_whole_or_is_shown_to_an_autoscaler_and_no_pod_goes_in_vain(seed):
    chance = random.Random(seed)
    limits = {team: chance.choice([200, 400, 800]) for team in "ab"}
    quotas = (gpu_quota(it, {"compute": limits[it]}, {"compute": chance.choice([0, 100, 200])}) for it in "ab")
    cluster = QueuedCluster(*quotas)
    for number in range(chance.randint(1, 3)):
        calm = {"pool": "calm", "preemption": None} if number == 1 else {}
        cluster.add_node(f"n{number}", f"h100:{chance.choice([1, 2, 4])}", **calm)
    groups = {}
    for step in "ghijklmnopqr":
        if cluster.running and chance.random() < 0.3:
            cluster.end(*groups[chance.choice(sorted(cluster.running))[0]]).settle()
        before = cluster.running
        cluster.evicted.clear()
        size = chance.randint(1, 3)
        asked = chance.sample([request(), request(count=2), share("20Gi", 25), share("40Gi", 50)], chance.randint(1, 2))
        fields = {"team": chance.choice("abc"), "priority": chance.randrange(3), "labels": {GROUP_LABEL: step}}
        cluster.lookups.sizes[step] = size
        for number in range(size):
            cluster.add(f"{step}{number}", chance.choice(asked), **fields)
        groups[step] = {f"{step}{number}" for number in range(size)}
        victims = evicted(cluster)
        assert cluster.running - before or not victims
        assert all(names <= cluster.running or not names & cluster.running for names in groups.values())
        for pod in (each for each in cluster.state().snapshot.pods if not each.node_name):
            assert admission_of(pod) is None or admission_of(pod).state != BLOCKED
            assert pod.name in cluster.unschedulable or admission_of(pod).state == OVER_QUOTA


def test_the_room_that_one_pod_has_freed_does_not_go_to_another_that_has_yet_to_evict():
    cluster = QueuedCluster().add_node("n", "h100:1")
    for name in ("old", "young"):
        cluster.start(name, share("39Gi"))
    cluster.add("first", share("39Gi"), priority=2).add("second", share("39Gi"), priority=1).settle(schedules=False)
    cluster.pods["second"]["status"]["conditions"] = [
        {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    ]
    cluster.changed("second")
    cluster.settle(schedules=False)
    assert [name for name, claim in cluster.claims.items() if claim["status"]] == ["young", "second"]
    assert (evicted(cluster), cluster.running) == ({"old", "young"}, {"first", "second"})


def test_a_reservation_that_has_become_too_small_counts_on_none_of_its_old_victims():
    cluster = QueuedCluster().add_node("n", "h100:1")
    for number in range(4):
        cluster.start(f"p{number}", share("10Gi"))
    cluster.add("urgent", share("40Gi"), priority=1).step()
    late = cluster.add("late", share("10Gi")).claims["late"]
    late["status"] = cluster.claims["p0"]["status"] | {
        "reservedFor": [{"resource": "pods", "name": "late", "uid": "late"}]
    }
    cluster.pods["late"]["spec"] |= {"nodeName": "n", "schedulingGates": []}
    cluster.changed("late")
    assert len(evicted(cluster)) == 2
    assert "urgent" in cluster.running


def test_nobody_is_evicted_once_room_has_come_free_elsewhere():
    cluster = full(2)
    cluster.add("urgent", request(), priority=1).step()
    cluster.schedule()
    cluster.end("p0")
    assert (evicted(cluster), cluster.running) == (set(), {"p1", "urgent"})


@pytest.mark.parametrize("seed", range(30))
def test_however_passes_and_the_scheduler_and_ending_pods_interleave_the_queue_comes_to_rest(seed):
    chance = random.Random(seed)
    limits = {"a": 160, "b": 120}
    quotas = (gpu_quota(team, {"memory": f"{limits[team]}Gi"}, {"memory": "50Gi"}) for team in limits)
    cluster = QueuedCluster(*quotas).add_node("n0", "h100:2").add_node("n1", "h100:1")
    cluster.is_slow = chance.random() < 0.5

    def ending():
        return [name for name, pod in cluster.pods.items() if "deletionTimestamp" in pod["metadata"]]

    for number in range(100):
        action = chance.choice(["add", "add", "step", "step", "schedule", "end"])
        if action == "add":
            asked = share(f"{chance.choice([10, 10, 30, 40])}Gi")
            size = chance.choice([1, 1, 1, 2])
            cluster.add_group(f"p{number}-", size, asked, team=chance.choice("abc"), priority=chance.randrange(4))
            cluster.now -= size
        elif action == "end" and cluster.running:
            cluster.end(chance.choice(ending() or sorted(cluster.running)))
        elif action != "end":
            getattr(cluster, action)()
        used = cluster.state().used()
        assert all(used[f"GPUQuota/{team}/memory"] <= limit << 10 for team, limit in limits.items())
    cluster.settle()
    while ending():
        cluster.end(*ending()).settle()
    waiting = (admission_of(each) for each in cluster.state().snapshot.pods if not each.node_name)
    assert not [each for each in waiting if each and (each.is_active or each.state == BLOCKED)]
