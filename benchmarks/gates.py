"""Pods through the controller's scheduling gates, in a large cluster with steering, a quota and preemption.

The API server and the controller are real. Each made-up node has 8 GPUs, 10 shares and 10 pods. This program plays the
scheduler: it allocates each pod's claim on the node that the controller prefers, and binds the pod there.
"""

import argparse
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import median, quantiles

from benchmarks.made_up import GPUS, add_fleet, control_plane, cpu_seconds, process_of, without_controller
from dra_driver.kube.api import RESOURCE_API, namespaced
from dra_driver.kube.informer import Informer
from dra_driver.model.common.names import STEER_LABEL
from dra_driver.planning.scheduling.scoring.gate import preferred_node
from tests.support import eventually, manifests
from tests.support.cluster import refusal
from tests.support.teams import gpu_quota

PODS = namespaced("/api/v1", "default", "pods")
CLAIMS = namespaced(RESOURCE_API, "default", "resourceclaims")
CLAIMS_A_NODE = 10
SHARES_A_GPU = 7
POOL = {"placement": "LeastFragmentation", "preemption": {"enabled": True}}


class Scheduler:
    def __init__(self, api):
        self.api = api
        self.released = {}
        """By name, when each pod was seen without gates, and its preferred node."""
        self.binding = []
        self._bound = Counter()
        self._threads = ThreadPoolExecutor(4)
        Informer(api, PODS, fields="spec.nodeName=", trim=self._see).start()

    def _see(self, pod):
        name = pod["metadata"]["name"]
        if name not in self.released and not pod["spec"].get("schedulingGates"):
            node = preferred_node(pod)
            if node:
                self.binding.append(self._threads.submit(self._bind, pod["metadata"], node, self._bound[node]))
                self._bound[node] += 1
            self.released[name] = time.monotonic(), node

    def _bind(self, pod, node, earlier):
        """The fullest GPU first, as the slices would have it."""
        free = [gpu for gpu in range(GPUS) for _ in range(SHARES_A_GPU - len(range(gpu, CLAIMS_A_NODE, GPUS)))]
        result = {
            "request": "gpu",
            "driver": manifests.DRIVER,
            "pool": f"{node}/{manifests.DRIVER}",
            "device": f"gpu-{free[earlier]}",
            "shareID": str(uuid.uuid4()),
            "consumedCapacity": {"memory": "10Gi", "usableMemory": "10Gi", "compute": "10", "shares": "1"},
        }
        consumer = {"resource": "pods", "name": pod["name"], "uid": pod["uid"]}
        status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [consumer]}
        self.api.request("PATCH", f"{CLAIMS}/{pod['name']}/status", {"status": status})
        binding = {"metadata": {"name": pod["name"]}, "target": {"name": node}}
        self.api.request("POST", f"{PODS}/{pod['name']}/binding", binding)


def measure(cluster, scheduler, rate, count):
    """One row. The claims exist before their pods do."""
    api = cluster.api
    names = [f"pod-{uuid.uuid4().hex[:8]}" for _ in range(count)]
    for name in names:
        api.request("POST", CLAIMS, manifests.claim(name, [manifests.share("10Gi", 10)]))
    programs = [process_of(cluster, name) for name in ("controller", "kube-apiserver")]
    used = [*map(cpu_seconds, programs)]
    began = time.monotonic()

    def create(number, name):
        spec = manifests.workload("")[1]["spec"] | {"resourceClaims": [{"name": "gpu", "resourceClaimName": name}]}
        time.sleep(max(0, began + number / rate - time.monotonic()))
        sent = time.monotonic()
        api.request("POST", PODS, {"metadata": {"name": name}, "spec": spec})
        return sent

    with ThreadPoolExecutor(8) as threads:
        created = list(threads.map(create, range(count), names))
    eventually(lambda: scheduler.released.keys() >= set(names), 300, every=0.1)
    for each in scheduler.binding:
        each.result()
    own, server = (1000 * (cpu_seconds(it) - before) / count for it, before in zip(programs, used, strict=True))
    times, nodes = zip(*map(scheduler.released.get, names), strict=True)
    waits = [1000 * (end - start) for start, end in zip(created, times, strict=True)]
    return (
        f"{rate:<9} {count / (max(times) - began):<9.1f} {sum(map(bool, nodes)) / count:<9.0%} {median(waits):<8.0f} "
        f"{quantiles(waits, n=100, method='inclusive')[-1]:<8.0f} {own:<12.1f} {server:<12.1f} "
        f"{programs[0].memory_info().rss / 2**20:.0f}"
    )


def fill(cluster, nodes):
    with without_controller(cluster):  # which is quicker
        cluster.apply(manifests.pool(**POOL))
        add_fleet(cluster.api, range(nodes), CLAIMS_A_NODE, pods=True, pool=POOL)
        cluster.apply(gpu_quota("default", {"memory": f"{80 * GPUS * nodes}Gi"}))
        cluster.kubectl("label", "namespace", "default", f"{STEER_LABEL}=true")


def warm_up(cluster, scheduler):
    """Until the controller has read the cluster, and steers."""
    claim = manifests.claim("trial", [manifests.share("10Gi")])
    eventually(lambda: not refusal(cluster.api, "POST", CLAIMS, claim, {"dryRun": "All"}), 300, every=1)
    eventually(
        lambda: "used" in cluster.kubectl("get", "gpuquota", "default", "-o", "jsonpath={.status}").stdout, 300, every=1
    )
    eventually(lambda: "100%" in measure(cluster, scheduler, 5, 2), 300)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gates", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--rates", type=int, nargs="+", default=[2, 10, 100], help="Pods a second.")
    parser.add_argument("--pods", type=int, default=500, help="The most at one rate, which lasts up to 30 seconds.")
    options = parser.parse_args()
    with control_plane(validates=True) as cluster:
        fill(cluster, options.nodes)
        scheduler = Scheduler(cluster.api)
        warm_up(cluster, scheduler)
        print("PODS A SECOND                 MS UNTIL RELEASE  CPU MS A POD              CONTROLLER'S")
        print("OFFERED   RELEASED  STEERED   P50      P99      CONTROLLER   API SERVER   MIB")
        for rate in options.rates:
            print(measure(cluster, scheduler, rate, min(options.pods, 30 * rate)), flush=True)


if __name__ == "__main__":
    main()
