"""The real scheduler's pace on nodes of eight simulated H100s: in this driver's layout of slices, and in NVIDIA's.

The sandbox's scheduler may make 500 requests a second, not 50. Each run fails if a device is overbooked.
"""

import argparse
import json
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import NamedTuple

from benchmarks import nvidia_layout
from benchmarks.made_up import control_plane, process_of
from dra_driver.kube.api import NODES, RESOURCE_API, SLICES, namespaced
from dra_driver.model.kube.cluster import CONSUMABLE_CAPACITY, parse_gates
from dra_driver.sandbox.binaries import KUBERNETES_VERSION
from tests.support import gpus, manifests
from tests.support.allocations import NodeAllocations
from tests.support.snapshots import on_node

PODS = namespaced("/api/v1", "default", "pods")
CLAIMS = namespaced(RESOURCE_API, "default", "resourceclaims")
PROFILES = ("1g.10gb", "2g.20gb", "1g.10gb", "3g.40gb")
TENANTS = 16


class Case(NamedTuple):
    gpus: str
    modes: list[str] | None
    requests: list[dict]
    nvidia: object


CASES = {
    "partitions": Case("h100+mig:8", None, [*map(manifests.request, PROFILES)], nvidia_layout.dynamic_mig),
    "shares": Case(
        "h100:8", None, [manifests.share("5Gi", deviceClassName="gpu.nvidia.com")], nvidia_layout.consumable_shares
    ),
    "whole": Case("h100:8", None, [manifests.request()], nvidia_layout.whole_gpus),
    "whole-only": Case("h100:8", ["Whole"], [manifests.request()], nvidia_layout.whole_gpus),
}


def pace(cluster, slices, requests, nodes, pods):
    """Pods a second, from the first binding to the last. It leaves only the nodes."""
    api = cluster.api
    scheduler = process_of(cluster, "kube-scheduler")
    claims = [manifests.claim(f"c{number}", [requests[number % len(requests)]]) for number in range(pods)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda it: api.request("POST", SLICES, it), (it for n in nodes for it in on_node(slices, n))))
        list(threads.map(lambda it: api.request("POST", CLAIMS, it), claims))
    time.sleep(1 + len(nodes) / 100)  # for the scheduler to have read them
    scheduler.suspend()
    for number in range(pods):
        claimed = {"resourceClaims": [{"name": "gpu", "resourceClaimName": f"c{number}"}]}
        spec = manifests.workload("")[1]["spec"] | claimed
        last = api.request("POST", PODS, {"metadata": {"name": f"p{number}"}, "spec": spec})
    scheduler.resume()
    bound = {}
    query = {"resourceVersion": last["metadata"]["resourceVersion"], "fieldSelector": "spec.nodeName!="}
    for event in api.watch(PODS, query, 600, metadata_only=True):
        if event["type"] != "BOOKMARK":
            bound.setdefault(event["object"]["metadata"]["uid"], time.monotonic())
        if len(bound) == pods:
            break
    assert len(bound) == pods
    audit_and_clear(api)
    return (pods - 1) / (max(bound.values()) - min(bound.values()))


def audit_and_clear(api):
    by_node = defaultdict(list)
    for claim in api.get(CLAIMS)["items"]:
        (result,) = claim["status"]["allocation"]["devices"]["results"]
        if consumed := result.get("consumedCapacity"):  # NVIDIA's devices have only memory
            result["consumedCapacity"] = dict.fromkeys(("usableMemory", "compute", "shares"), "0") | consumed
        by_node[result["pool"]].append(claim)
        api.request("PATCH", f"{CLAIMS}/{claim['metadata']['name']}", {"metadata": {"finalizers": None}})
    faults = [it for own in by_node.values() for it in NodeAllocations(own, ["h100"] * 8).overbooked(TENANTS)]
    assert not faults, faults
    for collection in (PODS, CLAIMS, SLICES):
        api.request("DELETE", collection, query={"gracePeriodSeconds": "0"})


def compare(cluster, name, nodes, options):
    case = CASES[name]
    ours = gpus.slices(case.gpus, options.layout_of, options.gates, case.modes)
    layouts = ours, case.nvidia()
    runs = [[pace(cluster, it, case.requests, nodes, options.pods) for it in layouts] for _ in range(options.runs)]
    own, other = map(median, zip(*runs, strict=True))
    sizes = ", ".join(f"{len(it)} of {len(json.dumps(it, separators=(',', ':'))) / 1000:.0f} kB" for it in layouts)
    print(f"{name:12} {own:<7.1f} {other:<10.1f} {own / other:<7.2f} {sizes}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.slice_layouts", description=__doc__)
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--pods", type=int, default=200)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--gates", default="all", help="The optional DRA feature gates: all, or a list.")
    parser.add_argument("--layout-of", default=KUBERNETES_VERSION, help="Of a later version, only with --cases shares.")
    parser.add_argument("--cases", nargs="+", choices=CASES)
    options = parser.parse_args()
    has_capacity = CONSUMABLE_CAPACITY in parse_gates(options.gates)
    nodes = [f"n{number:04}" for number in range(options.nodes)]
    print("PODS A SECOND, AND A NODE'S SLICES\nREQUESTS     OURS    NVIDIA'S   RATIO   OURS, NVIDIA'S")
    with control_plane(scheduler=True, gates=options.gates) as cluster:
        cluster.stop_controller()
        cluster.kubectl("delete", "mutatingwebhookconfigurations", "--all")
        for name in nodes:
            cluster.api.request("POST", NODES, {"metadata": {"name": name}, "status": {"allocatable": {"pods": "110"}}})
            cluster.api.request("PATCH", f"{NODES}/{name}", {"spec": {"taints": None}})
        for name in options.cases or (CASES if has_capacity else ("partitions", "whole")):
            compare(cluster, name, nodes, options)


if __name__ == "__main__":
    main()
