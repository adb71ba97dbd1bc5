"""The placement policies, and `dra-driver simulate`."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.kube.scheduling_gates import gates_of
from dra_driver.planning.scheduling.scoring import gate
from dra_driver.planning.scheduling.scoring.order import next_order
from dra_driver.planning.scheduling.scoring.policies import POLICIES as DRIVERS
from dra_driver.planning.scheduling.scoring.resources import NodeAvailable, PodRequests, first_fit
from dra_driver.views.simulation.packer import Packer
from dra_driver.views.simulation.replay import POLICIES, arrivals
from tests.support import dra_driver

NODES = "sn,cpu_milli,memory_mib,gpu\na,8000,1024,2\nb,8000,1024,2\n"
PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\n"
TIMED = PODS.strip() + ",creation_time,deletion_time\n"


def random_trace(seed):
    chance = random.Random(seed)
    nodes = [NodeAvailable(chance.choice([8000, 32000]), 64, (1000,) * chance.choice([0, 1, 2, 8])) for _ in range(12)]
    sizes = [(0, 0), (1, 190), (1, 460), (1, 810), (1, 1000), (2, 1000), (2, 300), (8, 1000)]
    return nodes, [
        PodRequests(chance.choice([0, 1000, 6000]), chance.choice([0, 8]), *chance.choice(sizes)) for _ in range(80)
    ]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", POLICIES)
def test_each_pod_goes_to_the_cheapest_node_and_is_dropped_only_if_it_fits_nowhere(name, seed):
    nodes, pods = random_trace(seed)
    packer, twin = Packer(nodes, POLICIES[name](pods)), POLICIES[name](pods)
    for pod in pods:
        before = list(packer.available)
        twin.learn(pod)
        costs = [
            (twin.on(nodes[node]).score(room, pod).cost, node)
            for node, room in enumerate(before)
            if first_fit(room, pod)
        ]
        binding = packer.place(pod)
        node = binding and binding.node
        assert node == (min(costs)[1] if costs else None)
        if costs:
            was, now = before[node], packer.available[node]
            taken = was.cpu_milli - now.cpu_milli, was.memory_mib - now.memory_mib, sum(was.gpus) - sum(now.gpus)
            assert taken == (pod.cpu_milli, pod.memory_mib, pod.gpu_demand)
            assert min(now.cpu_milli, now.memory_mib, *now.gpus) >= 0
            if name != "FGD":  # a driver can only put its devices in order
                assert sorted(now.gpus) == sorted(first_fit(was, pod).gpus)


@pytest.mark.parametrize(
    ("name", "left"), [("CompactFirst", [(1000, 1000), (100, 1000)]), ("LowLoadFirst", [(700, 700), (1000, 700)])]
)
def test_one_policy_packs_and_the_other_spreads(name, left):
    packer = Packer([NodeAvailable(9, 9, (1000, 1000))] * 2, POLICIES[name]([]))
    for _ in range(3):
        packer.place(PodRequests(1, 1, 1, 300))
    assert sorted(room.gpus for room in packer.available) == sorted(left)


def test_least_fragmentation_keeps_the_cpu_that_a_free_gpu_needs():
    packer = Packer(
        [NodeAvailable(8000, 9, (1000,)), NodeAvailable(12000, 9, (1000,)), NodeAvailable(8000, 9, (1000,))],
        POLICIES["LeastFragmentation"]([]),
    )
    assert packer.place(PodRequests(8000, 1, 1, 1000)).node == 0
    assert packer.place(PodRequests(4000, 1, 0, 0)).node == 1


@pytest.mark.parametrize(
    ("other", "rare"),
    [
        pytest.param(NodeAvailable(24000, 99, (1000,) * 4), PodRequests(8000, 1, 8, 1000), id="by its GPUs"),
        pytest.param(NodeAvailable(48000, 99, (1000,) * 8), PodRequests(120000, 1, 8, 1000), id="by its CPU"),
    ],
)
def test_least_fragmentation_keeps_the_only_node_that_a_rare_large_pod_fits(other, rare):
    policy, usual = POLICIES["LeastFragmentation"]([]), PodRequests(8000, 1, 1, 1000)
    for shape in [rare, PodRequests(8000, 1, 8, 1000), *[usual] * 254]:
        policy.learn(shape)
    packer = Packer([NodeAvailable(128000, 99, (1000,) * 8), other], policy)
    assert [packer.place(usual).node, packer.place(rare).node] == [1, 0]


def test_least_fragmentation_keeps_the_largest_node_before_it_has_seen_a_large_pod():
    nodes = [NodeAvailable(128000, 99, (1000,) * 8), NodeAvailable(96000, 99, (1000,) * 8)]
    packer = Packer(nodes, POLICIES["LeastFragmentation"]([]))
    assert {packer.place(PodRequests(12000, 0, 1, 1000)).node for _ in range(8)} == {1}


def test_least_fragmentation_fills_the_fuller_node_where_pods_end():
    pod = PodRequests(1, 1, 1, 300)
    nodes = [NodeAvailable(99, 99, (300, *[1000] * 7)), NodeAvailable(99, 99, (*[0] * 7, 1000))]
    chosen = []
    for ended in (0, 60):
        policy = POLICIES["LeastFragmentation"]([])
        for each in [pod, PodRequests(1, 1, 1, 1000)] * 32:
            policy.learn(each)
        for _ in range(ended):
            policy.learn_end()
        chosen.append(Packer(nodes, policy).place(pod).node)
    assert chosen == [0, 1]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", POLICIES)
def test_a_pod_that_ends_frees_the_gpus_that_it_took(name, seed):
    nodes, pods = random_trace(seed)
    chance = random.Random(seed)
    packer = Packer(nodes, POLICIES[name](pods))
    running = []
    for pod in pods:
        running.append(packer.place(pod))
        if chance.random() < 0.5:
            packer.end(running.pop(chance.randrange(len(running))))
        for number, node in enumerate(nodes):
            own = [each for each in running if each and each.node == number]
            free = [1000 - sum(it.pod.gpu_milli for it in own if index in it.gpus) for index in range(len(node.gpus))]
            assert sorted(packer.available[number].gpus) == sorted(free)
            assert packer.available[number].cpu_milli == node.cpu_milli - sum(it.pod.cpu_milli for it in own)


@pytest.mark.parametrize("demand", [5000, 500_000])
def test_pods_are_cut_or_added_to_just_under_the_load(demand):
    coming = arrivals(random_trace(0)[1], demand, random.Random(0))
    assert demand - 8000 < sum(pod.gpu_demand for pod in coming) <= demand


def simulate(tmp_path, pods, *options):
    (tmp_path / "nodes").write_text(NODES)
    (tmp_path / "pods").write_text(pods)
    return dra_driver("simulate", "--nodes", tmp_path / "nodes", "--pods", tmp_path / "pods", *options, check=False)


def test_the_command_gives_the_mean_of_its_seeds(tmp_path):
    report = json.loads(simulate(tmp_path, PODS + "p,1,1,1,600\n", "--policy=FGD", "--seeds=1-3", "-o", "json").stdout)
    assert (report["allocation"], report["fragmentation"]) == pytest.approx((60, 40))
    assert [run["seed"] for run in report["runs"]] == [1, 2, 3]


def test_with_departures_a_pod_takes_the_gpus_of_one_that_has_just_ended(tmp_path):
    """The peak is four GPUs, so at 200% there is one node. The second pod finds it full."""
    pods = TIMED + "a,1,1,2,1000,0,10\nb,1,1,2,1000,5,25\nc,1,1,2,1000,10,20\n"
    report = json.loads(simulate(tmp_path, pods, "--departures", "--load=200", "-o", "json").stdout)
    assert {each["policy"]: each["gpuTime"] for each in report} == dict.fromkeys(POLICIES, 50)


@pytest.mark.parametrize(
    ("pods", "option", "said"),
    [
        (PODS + "p,1,1,1,500\n", "--departures", "lacks the columns creation_time, deletion_time"),
        (TIMED + "p,1,1,1,500,9,8\n", "--departures", "line 2: deletion_time is before"),
        (TIMED + "p,1,1,1,500,9,9\n", "--departures", "has the same creation_time and deletion_time"),
        (PODS + "p,1,1,1,1500\n", "--load=1", 'pods: line 2: gpu_milli is "1500"'),
        (PODS + "p,1,1\n", "--load=1", 'line 2: num_gpu is ""'),
        (PODS + "p,1,1,1,0\n", "--load=1", "line 2: gpu_milli is 0"),
        (PODS + "p,1,1,0,0\n", "--load=1", "no pod asks for a GPU"),
        (NODES, "--load=1", "lacks the columns num_gpu, gpu_milli"),
        (PODS, "--policy=fgd", "FGD"),
        (PODS, "--seeds=9-1", "as seeds"),
    ],
)
def test_bad_input_names_its_cause(tmp_path, pods, option, said):
    result = simulate(tmp_path, pods, option)
    assert (result.returncode, result.stdout) == (1, "")
    assert said in result.stderr


@given(st.lists(st.sampled_from([0, 200, 500, 1000]), min_size=1, max_size=8), st.sampled_from(list(DRIVERS)))
def test_an_order_sorts_the_gpus_with_room_and_moves_no_other(room, placement):
    free = {f"gpu-{index}": each for index, each in enumerate(room)}
    order = next_order(list(free), free, placement)
    assert sorted(order) == sorted(free)
    assert [free[it] for it in order if free[it]] == sorted(filter(None, room), reverse=placement == "LowLoadFirst")
    assert all(now == was for now, was in zip(order, free, strict=True) if not free[was])
    assert next_order(order, free, placement) == order


@pytest.mark.parametrize(
    "spec",
    [
        {"nodeName": "a"},
        {"schedulerName": "volcano"},
        {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]},
        {"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}},
        {"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]},
    ],
)
def test_a_pod_with_plans_of_its_own_is_not_gated_or_loses_the_gate(spec):
    gated = gate.admitted({"spec": {}}, is_steering=True)
    assert {"name": gate.GATE} in gates_of(gated)
    assert gate.admitted({"spec": spec}, is_steering=True) == {"spec": spec}
    gates = {"schedulingGates": [*gated["spec"]["schedulingGates"], *spec.get("schedulingGates", ())]}
    assert {"name": gate.GATE} not in gates_of(gate.admitted({"spec": spec | gates}, is_steering=True))
