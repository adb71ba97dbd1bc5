"""`kubectl gpu top node` on a large cluster: a real API server and controller, and made-up nodes, GPUs and claims."""

import argparse
import os
import statistics
import subprocess
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.made_up import CLAIMS, GPUS, add_fleet, control_plane, process_of
from dra_driver.kube.api import DEVICES, NODES, SLICES
from tests.support import eventually


def timed(work, runs):
    seconds = []
    for _ in range(runs):
        time.sleep(3)  # for the controller's round, which the last run set off
        began = time.monotonic()
        work()
        seconds.append(time.monotonic() - began)
    return statistics.median(seconds)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.top_node", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--claims-per-node", type=int, default=10)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with control_plane() as cluster:
        api = cluster.api
        add_fleet(api, range(options.nodes), options.claims_per_node)
        program = [Path(sysconfig.get_path("scripts"), "kubectl-gpu"), f"--kubeconfig={cluster.paths.kubeconfig}"]
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

        def top(*more):
            return subprocess.check_output([*program, "top", "node", *more], text=True, env=environment).splitlines()

        def lists_alone():
            with ThreadPoolExecutor() as threads:
                return sum(map(len, threads.map(lambda path: api.read(path, {}, 60), (DEVICES, CLAIMS, NODES, SLICES))))

        eventually(lambda: not any(line.split()[4] == "unknown" for line in top() if line.startswith("  gpu-")), 300)
        lines = top("-d")
        print(f"{options.nodes} nodes, {options.nodes * GPUS} GPUs, {options.nodes * options.claims_per_node} claims")
        print(*lines[:2], *lines[-1:], f"Widest of {len(lines)} lines: {max(map(len, lines))}", sep="\n")
        server = timed(lists_alone, options.runs)
        print(f"The API server's four lists, {lists_alone() / 1e6:.0f} MB: {server:.2f} s")
        for more in ((), ("-d",), ("-o", "wide"), ("-o", "json")):
            before = sum(os.times()[2:4])
            seconds = timed(lambda more=more: top(*more), options.runs)
            own = (sum(os.times()[2:4]) - before) / options.runs
            name = " ".join(("top node", *more))
            print(f"{name:20} {seconds:.2f} s, or {seconds - server:.2f} s beyond those; {own:.2f} s of CPU")
        print(f"The controller: {process_of(cluster, 'controller').memory_info().rss / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
