"""The allocator against the real scheduler, on random nodes and claims. SEED and RUNS choose others, and more."""

import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from dra_driver.kube.api import CLASSES, NODES, RESOURCE_API, SLICES, namespaced
from dra_driver.kube.features import taint_rule_path
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.cluster import parse_version
from dra_driver.planning.scheduling.allocator import Allocator
from dra_driver.sandbox.control_plane import can_get
from dra_driver.system.concurrency.waiting import wait_for
from dra_driver.views import known_bugs
from tests.support import eventually, gpus, snapshots
from tests.support.cluster import Sandbox
from tests.support.manifests import DRIVER, ask, claim
from tests.support.taints import KEY, rule

SEED = int(os.environ.get("SEED", "0"))
RUNS = int(os.environ.get("RUNS", "1"))
PODS = namespaced("/api/v1", "default", "pods")
CLAIMS = namespaced(RESOURCE_API, "default", "resourceclaims")
CLAIMS_A_NODE = 10
PROFILES = ["1g.10gb", "1g.10gb", "1g.10gb+me", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb"]
FIXED = {"layout": {"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1}}
# Each node's GPUs, its pool, and the kinds of request that it mostly gets.
FLEETS = {
    "all": [
        ("l4:3", {"modes": ["Whole", "Share"]}, ["whole", "share", "share"]),
        ("l4:2", {"modes": ["Share"], "share": {"maxTenants": 3}}, ["share"]),
        ("l4:2", {"modes": ["Share"], "share": {"oversubscription": {"memory": 150, "compute": 200}}}, ["share"]),
        ("h100:2", {"modes": ["Whole", "MIG"]}, ["whole", "partition", "partition", "partition"]),
        ("h100+mig:2", {"modes": ["MIG"]}, ["partition"]),
        ("h100+mig:1", {"modes": ["MIG", "Share"], "mig": FIXED}, ["partition", "share of a partition"]),
    ],
    "none": [
        ("l4:6", {"modes": ["Whole"]}, ["whole"]),
        ("l4:3", {"modes": ["Share"], "share": {"slots": 3}}, ["slot"]),
        ("h100+mig:2", {"modes": ["MIG"], "mig": FIXED}, ["partition"]),
    ],
}
NODES_A_RUN = {"all": 12, "none": 6}


@pytest.fixture(scope="module", params=FLEETS)
def sandbox(request, tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("allocator"), [], request.param) as sandbox:
        for each in snapshots.CLASSES:
            sandbox.api.request("POST", CLASSES, each)
        eventually(lambda: can_get(sandbox.api, namespaced("/api/v1", "default", "serviceaccounts", "default")))
        yield sandbox


def add_node(sandbox, version, chance, name, fleet):
    api = sandbox.api
    models, pool, _ = fleet
    if "share of a partition" in fleet[2]:
        state = gpus.with_instances(
            gpus.states(models)[0], ("1g.10gb", 0), ("1g.10gb", 1), ("2g.20gb", 2), ("3g.40gb", 4)
        )
        models = [state]
    slices = snapshots.on_node(gpus.slices(models, str(version), sandbox.gates, **pool), name)
    if sandbox.gates == "all" and chance.random() < 0.4:
        tainted = chance.choice(sorted(gpus.devices(slices)))
        api.request("POST", taint_rule_path(api), rule(name, name, device=tainted))
    metadata = {"name": name, "labels": {"name": name}}
    api.request("POST", NODES, {"metadata": metadata, "status": {"allocatable": {"pods": "100"}}})
    for each in slices:
        api.request("POST", SLICES, each)


def random_exactly(chance, kind):
    fields = ask(chance.choice(PROFILES) if "partition" in kind else None, count=chance.choice([1, 1, 1, 2, 3]))
    if kind not in ("whole", "partition"):
        fields["deviceClassName"] = "share.gpu.nvidia.com"
    if "share" in kind:
        # The webhook adds usableMemory.
        memory = dict.fromkeys(("memory", "usableMemory"), f"{chance.choice([1, 2, 3, 5, 7, 11, 15])}Gi")
        fields["capacity"] = {"requests": memory | {"compute": str(chance.choice([0, 0, 15, 45]))}}
    if chance.random() < 0.2:
        expression = f"device.attributes['{DRIVER}'].index == {chance.randrange(2)}"
        fields["selectors"] = [*fields.get("selectors", ()), {"cel": {"expression": expression}}]
    if chance.random() < 0.2:
        fields["tolerations"] = [{"key": KEY, "operator": "Exists"}]
    return fields


def random_claim(chance, name, kinds):
    requests = []
    for number in range(chance.choice([1, 1, 1, 2, 2, 3])):
        first, second = (random_exactly(chance, chance.choice(kinds)) for _ in range(2))
        listed = {"firstAvailable": [first | {"name": "first"}, second | {"name": "second"}]}
        requests.append({"name": f"r{number}"} | (listed if chance.random() < 0.25 else {"exactly": first}))
    constraint = {chance.choice(["matchAttribute", "matchAttribute", "distinctAttribute"]): f"{DRIVER}/index"}
    if "share" not in " ".join(kinds):
        constraint = {"matchAttribute": f"{DRIVER}/index"}  # without the gates, the API server drops the other
    constraint |= {"requests": ["r0"]} if chance.random() < 0.3 else {}
    return claim(name, requests, constraints=[constraint] * (chance.random() < 0.3))


def excusing_bug(version, node, requests, *, fits):
    """The known bug by which the scheduler may come to the other verdict."""
    constraints = requests[0].constraints
    bugs = []
    if fits and any(device.counters for device in node.pool.devices.values()) and (constraints or node.tainted):
        bugs.append(known_bugs.LEAKED_COUNTERS)
    if not fits and any(each.is_distinct for each in constraints):
        bugs += [known_bugs.DISTINCT_DEVICES, known_bugs.DISTINCT_COUNT]
    return next((bug for bug in bugs if bug.affects(version)), None)


def schedules(api, name, node, *, patient):
    """The scheduler may meet a pod before it has seen the node's slices, so a refusal can be given time to change."""
    spec = {
        "containers": [{"name": "main", "image": "none"}],
        "resourceClaims": [{"name": "gpu", "resourceClaimName": name}],
        "nodeSelector": {"name": node},
        "tolerations": [{"operator": "Exists"}],
    }
    pod = api.request("POST", PODS, {"metadata": {"name": name}, "spec": spec})

    def is_bound():
        pod.update(api.get(f"{PODS}/{name}"))
        return "nodeName" in pod["spec"]

    assert wait_for(lambda: is_bound() or "cannot allocate all claims" in str(pod["status"]), 60, every=0.05), pod
    if wait_for(is_bound, 15 * patient, every=0.1):
        return True
    api.request("DELETE", f"{PODS}/{name}")
    return False


@pytest.mark.parametrize("seed", range(SEED, SEED + RUNS))
def test_a_claim_fits_exactly_where_the_scheduler_allocates_it(sandbox, seed):
    api = sandbox.api
    version = parse_version(api.get("/version")["gitVersion"])
    fleets = FLEETS[sandbox.gates]

    def fill_a_node(number):
        name = f"s{seed}-n{number}"
        chance = random.Random(name)
        fleet = fleets[number % len(fleets)]
        add_node(sandbox, version, chance, name, fleet)
        rules = taint_rule_path(api)
        cluster = snapshots.MadeUpCluster(
            nodes=[api.get(f"{NODES}/{name}")],
            slices=sandbox.slices(name),
            rules=api.get(rules)["items"] if rules else [],
        )
        verdicts = Counter()
        for step in range(CLAIMS_A_NODE):
            stored = api.request("POST", CLAIMS, random_claim(chance, f"{name}-{step}", fleet[2]))
            made = ResourceClaim.of(stored)
            snapshot = cluster.snapshot()
            fits = bool(Allocator(snapshot, repeats_devices=version < (1, 36, 0)).node_for(made.requests))
            bug = excusing_bug(version, snapshot.nodes[name], made.requests, fits=fits)
            is_scheduled = schedules(api, made.name, name, patient=fits and not bug)
            assert is_scheduled == fits or bug, (made.name, fleet, made.requests, snapshot.nodes[name].claims)
            verdicts[fits if is_scheduled == fits else f"kubernetes#{bug.number}"] += 1
            cluster.claims.append(api.get(f"{CLAIMS}/{made.name}"))
        return verdicts

    for models, _, _ in fleets:
        gpus.states(models)  # the simulator is not for threads
    with ThreadPoolExecutor(6) as threads:
        verdicts = sum(threads.map(fill_a_node, range(NODES_A_RUN[sandbox.gates])), Counter())
    print(verdicts)
    assert min(verdicts[True], verdicts[False]) >= verdicts.total() / 6
    assert verdicts[True] + verdicts[False] >= verdicts.total() * 0.9
