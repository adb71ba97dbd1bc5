"""The real controller's memory and CPU as a cluster grows. Each node has 8 GPUs, 10 claims and 10 pods, all made up."""

import argparse
import time
from math import ceil

from benchmarks.made_up import GPUS, add_fleet, control_plane, cpu_seconds, process_of
from dra_driver.kube.api import DEVICES
from tests.support import eventually, manifests
from tests.support.views import gpu_json

CLAIMS_A_NODE = 10
CHANGES_A_NODE_A_SECOND = 1 / 60


def measure(cluster, nodes, seconds):
    """MiB, and parts of a core: when idle, and while each node's GPUDevices change once a minute."""
    controller = process_of(cluster, "controller")
    parts = []
    eventually(lambda: len(gpu_json(cluster, "rightsize -A")["workloads"]) == nodes, 300, every=1)
    for changes in (0, ceil(nodes * seconds * CHANGES_A_NODE_A_SECOND)):
        began = time.monotonic()
        used = cpu_seconds(controller)
        for number in range(changes):
            change = {"status": {"booked": {"memoryMiB": nodes + number}}}
            cluster.api.request("PATCH", f"{DEVICES}/node-{number % nodes:04}-gpu-0", change)
            time.sleep(max(0, began + seconds * (number + 1) / changes - time.monotonic()))
        time.sleep(max(0, began + seconds - time.monotonic()))
        parts.append((cpu_seconds(controller) - used) / (time.monotonic() - began))
    return controller.memory_info().rss / 2**20, *parts


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.controller_growth", description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--seconds", type=float, default=64, help="Two of its rounds of gathering usage.")
    options = parser.parse_args()
    present = 0
    print("NODES   GPUS    CLAIMS   MEMORY     IDLE CPU   BUSY CPU")
    with control_plane() as cluster:
        cluster.apply(manifests.pool())
        for nodes in sorted(options.nodes):
            add_fleet(cluster.api, range(present, nodes), CLAIMS_A_NODE, pods=True)
            present = nodes
            mib, idle, busy = measure(cluster, nodes, options.seconds)
            print(
                f"{nodes:<7} {nodes * GPUS:<7} {nodes * CLAIMS_A_NODE:<8} {mib:<4.0f} MiB   {idle:<10.2%} {busy:.2%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
