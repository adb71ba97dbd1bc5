"""The time from an urgent pod's creation to its start, on GPUs that other pods have filled.

The control plane, the controller and the plugin are real. The GPUs are simulated, and the stand-in kubelet ends a pod
at once, so no grace period is in the figures.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from dra_driver.kube.api import namespaced
from dra_driver.views.text import table
from tests.support import eventually
from tests.support.cluster import Sandbox
from tests.support.dialects import hami, pod
from tests.support.manifests import pool, request, share
from tests.support.teams import gpu_quota, job, replicas, running, set_quotas, set_up

PREEMPTION = {"enabled": True, "minRuntime": "0s"}
PODS = namespaced("/api/v1", "a", "pods")
SHARED = "shared.pool.gpu.nvidia.com"
# What each filler asks for, how many fit, the urgent pod, and whether it has a guarantee in place of a priority.
CASES = {
    "a 40Gi share among seven of 10Gi": (
        share("10Gi", deviceClassName=SHARED),
        7,
        job("urgent", share("40Gi", deviceClassName=SHARED), "urgent"),
        False,
    ),
    "a 3g.40gb among seven 1g.10gb": (request("1g.10gb"), 7, job("urgent", request("3g.40gb"), "urgent"), False),
    "two whole GPUs": (request(), 4, job("urgent", request(count=2), "urgent"), False),
    "nvidia.com/gpu": (request(), 4, [pod(hami(gpu=1), name="urgent", priorityClassName="urgent")], False),
    "a guarantee, by a claim": (request(), 4, job("urgent", request(), "low"), True),
    "a guarantee, by nvidia.com/gpu": (request(), 4, [pod(hami(gpu=1), name="urgent", priorityClassName="low")], True),
}


def seconds_to_start(cluster, manifest):
    began = time.monotonic()
    cluster.api.request("POST", PODS, manifest)
    eventually(lambda: cluster.api.get(f"{PODS}/urgent")["status"]["phase"] == "Running", 120, every=0.02)
    return time.monotonic() - began


def measure(cluster, case, runs, rivals):
    filler, fitting, manifests, has_guarantee = case
    if has_guarantee:
        set_quotas(cluster, *(gpu_quota(team, guaranteed={"compute": 200}) for team in "ab"))
    cluster.apply(*replicas("filler", filler, fitting + rivals, "high"), namespace="b")
    if manifests[:-1]:
        cluster.apply(*manifests[:-1], namespace="a")

    def is_full():
        pods = cluster.pods()
        is_at_rest = len(pods) == fitting + rivals and not any("schedulingGates" in each["spec"] for each in pods)
        return is_at_rest and len(running(cluster, "b")) == fitting

    times = []
    for _ in range(runs):
        eventually(is_full, 120)
        times.append(seconds_to_start(cluster, manifests[-1]))
        cluster.kubectl("delete", "pod", "urgent", "-n", "a")
    cluster.clear()
    cluster.kubectl("delete", "gpuquotas", "--all")
    return f"{statistics.median(times):.2f}", f"{max(times):.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--rivals", type=int, default=20, help="further pods that wait for the same GPUs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Sandbox(Path(directory), ["h100:5,h100+mig:1"]) as cluster:
        cluster.set_pools(
            pool(["Whole"], name="whole", gpus={"indices": [0, 1, 2, 3]}, preemption=PREEMPTION),
            pool(["Share"], name="shared", gpus={"indices": [4]}, preemption=PREEMPTION),
            pool(["MIG"], name="parts", gpus={"indices": [5]}, preemption=PREEMPTION),
        )
        set_up(cluster)
        rows = [(name, *measure(cluster, case, arguments.runs, arguments.rivals)) for name, case in CASES.items()]
    print(*table(["THE URGENT POD", "MEDIAN (s)", "LONGEST (s)"], rows), sep="\n")


if __name__ == "__main__":
    main()
