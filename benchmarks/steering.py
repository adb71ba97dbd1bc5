"""A sample of a trace through the real API server, controller and kube-scheduler, beside its simulation.

The nodes are made up. This program plays their plugins, with the plugin's own planning code and simulated GPUs.
"""

import argparse
import random
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from dra_driver.kube.api import DEVICES, NODES, POOLS, RESOURCE_API, SLICES, namespaced
from dra_driver.kube.features import probe_features
from dra_driver.model.api.pool import GpuPool
from dra_driver.model.common.decoding import decode
from dra_driver.model.common.names import HOSTNAME_LABEL, STEER_LABEL
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.planning.gpu.layout import layout_for
from dra_driver.planning.scheduling.scoring.order import in_order, next_orders
from dra_driver.planning.scheduling.scoring.resources import WHOLE
from dra_driver.planning.slices.offers import offer_for
from dra_driver.planning.slices.publishing import plan_writes
from dra_driver.planning.slices.resource_slices import resource_slices
from dra_driver.planning.slices.withholding import OfferedModes, modes_of
from dra_driver.planning.status.device_objects import NodeFacts, device_status, plan_device_writes
from dra_driver.planning.status.tenancies import allocated_tenancy, with_tenants
from dra_driver.sandbox import objects
from dra_driver.sandbox.control_plane import can_get
from dra_driver.sandbox.models import parse_gpus
from dra_driver.sandbox.preview import discover, idle_views
from dra_driver.sandbox.processes import Processes
from dra_driver.system.concurrency.waiting import wait_for
from dra_driver.views.simulation.replay import draw, replay
from dra_driver.views.simulation.trace import read_nodes, read_pods
from tests.support import eventually, manifests
from tests.support.cluster import Sandbox

PODS = namespaced("/api/v1", "default", "pods")
CLAIMS = namespaced(RESOURCE_API, "default", "resourceclaims")


class MadeUpNode:
    def __init__(self, api, name, empty, views, layout):
        size = {"cpu": f"{empty.cpu_milli}m", "memory": f"{empty.memory_mib}Mi", "pods": "1000"}
        node = {"metadata": {"name": name, "labels": {HOSTNAME_LABEL: name}}, "status": {"allocatable": size}}
        self.api = api
        self.metadata = api.request("POST", NODES, node)["metadata"]
        api.request("PATCH", f"{NODES}/{name}", {"spec": {"taints": None}})
        offers = [offer_for(view, layout.abilities) for view in views]
        site = NodeFacts(name, manifests.DRIVER)
        self.wanted = resource_slices(offers, layout, driver=manifests.DRIVER, node=name)
        self.gpus = {
            view.gpu.name: device_status(view, (), OfferedModes(view.policy, modes_of(offer)), site, {}, None)
            for view, offer in zip(views, offers, strict=True)
        }
        for each in plan_device_writes(list(self.gpus.values()), [], self.metadata).create:
            api.request("POST", DEVICES, each)
        self.slices = [api.request("POST", SLICES, each) for each in plan_writes(self.wanted, [], self.metadata).create]
        self.orders = {}

    def prepare(self, claim, placements):
        """Gives the number of writes."""
        for result in claim.results:
            gpu = self.gpus[result.device]
            tenants = [*gpu.tenants, allocated_tenancy(gpu, claim, [result])]
            self.gpus[gpu.name] = with_tenants(gpu, tenants, mig_enabled=False)
        self.orders = next_orders(self.orders, list(self.gpus.values()), placements)
        writes = plan_writes([in_order(each, self.orders) for each in self.wanted], self.slices, self.metadata).update
        stored = {
            it["metadata"]["name"]: self.api.request("PUT", f"{SLICES}/{it['metadata']['name']}", it) for it in writes
        }
        self.slices = [stored.get(each["metadata"]["name"], each) for each in self.slices]
        return len(writes)


def schedule(api, name, pod, gpu_mib):
    """Its node, or None. A pod that fits nowhere is dropped, as in the simulation."""
    resources = {"requests": {"cpu": f"{pod.cpu_milli}m", "memory": f"{pod.memory_mib}Mi"}}
    spec = {"containers": [{"name": "main", "image": "none", "resources": resources}]}
    if pod.gpus:
        share = manifests.share(f"{gpu_mib * pod.gpu_milli // WHOLE}Mi")
        request = manifests.request(count=pod.gpus) if pod.gpu_milli == WHOLE else share
        api.request("POST", CLAIMS, manifests.claim(name, [request]))
        spec["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name}]
    api.request("POST", PODS, {"metadata": {"name": name}, "spec": spec})
    seen = {}

    def is_decided():
        seen.update(api.get(f"{PODS}/{name}"))
        # The scheduler can meet a pod before its claim, and then tries again.
        verdicts = (it for it in seen["status"].get("conditions", ()) if it.get("reason") == "Unschedulable")
        return "nodeName" in seen["spec"] or any("resourceclaim" not in it["message"].lower() for it in verdicts)

    assert wait_for(is_decided, 120, every=0.01), seen
    if "nodeName" not in seen["spec"]:
        api.request("DELETE", f"{PODS}/{name}")
    return seen["spec"].get("nodeName")


def run(available, pods, policy):
    """The allocation in percent, and how often slices were written for each pod that got GPUs."""
    placements = {} if policy == "Unsteered" else {"pool": policy}
    with tempfile.TemporaryDirectory() as directory, Sandbox(Path(directory), []) as cluster:
        api = cluster.api
        objects.install(api, cluster.paths, Processes(cluster.paths))
        eventually(lambda: can_get(api, DEVICES, POOLS) and objects.webhook_answers(api))
        pool = manifests.pool(["Whole", "Share"], **({"placement": policy} if placements else {}))
        api.request("POST", POOLS, pool)
        cluster.kubectl("label", "namespace", "default", f"{STEER_LABEL}=true")
        layout = layout_for(probe_features(api, driver=manifests.DRIVER, node="probe"))
        views = idle_views(discover(parse_gpus("l4:8"), "node"), {}, [decode(GpuPool, pool)])
        nodes = {}
        for number, empty in enumerate(available):
            name = f"node-{number:04}"
            own = [
                replace(it, state=replace(it.state, gpu=replace(it.gpu, uuid=f"GPU-{name}-{it.gpu.index}")))
                for it in views
            ]
            nodes[name] = MadeUpNode(api, name, empty, own[: len(empty.gpus)], layout)
        capacity = sum(len(empty.gpus) for empty in available)
        eventually(lambda: api.get(f"{POOLS}/pool").get("status", {}).get("gpus", {}).get("total") == capacity)
        booked = 0
        writes = []
        for number, pod in enumerate(pods):
            name = f"pod-{number:05}"
            node = schedule(api, name, pod, views[0].gpu.usable_mib)
            if node and pod.gpus:
                booked += pod.gpu_demand
                writes.append(nodes[node].prepare(ResourceClaim.of(api.get(f"{CLAIMS}/{name}")), placements))
        return 100 * booked / (capacity * WHOLE), statistics.fmean(writes)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.steering", description=__doc__)
    parser.add_argument("--nodes", type=Path, required=True, metavar="CSV")
    parser.add_argument("--pods", type=Path, required=True, metavar="CSV")
    parser.add_argument("--sample", type=int, default=60, help="How many nodes.")
    parser.add_argument("--load", type=int, default=130)
    parser.add_argument("--seeds", type=int, nargs="+", default=[42, 43, 44])
    parser.add_argument("--policies", nargs="+", default=["LeastFragmentation", "Unsteered"])
    options = parser.parse_args()
    nodes = read_nodes(options.nodes.read_text())
    pods = read_pods(options.pods.read_text())
    print(f"{'POLICY':20} SEED   PODS   SIMULATED   REAL     SLICE WRITES A POD")
    for seed in options.seeds:
        sample = random.Random(seed).sample(nodes, options.sample)
        for policy in options.policies:
            available, coming = draw(sample, pods, options.load, seed)
            real, writes = run(available, coming, policy)
            simulated = replay(sample, pods, options.load, policy, seed)[-1].allocation
            print(
                f"{policy:20} {seed:<6} {len(coming):<6} {simulated:.2f}%      {real:.2f}%   {writes:.2f}", flush=True
            )


if __name__ == "__main__":
    main()
