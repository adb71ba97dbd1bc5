"""From creating a pod to its claim being prepared, for many pods at once, each with a share from a template.

The control plane and the plugins are real, on nodes of eight simulated H100s. This program plays kubelet. This driver
runs with its controller and webhooks, and another driver without them.
"""

import argparse
import shlex
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from pathlib import Path
from statistics import median

from benchmarks.made_up import NODE_SIZE, control_plane, cpu_seconds, process_of, without_controller
from benchmarks.plugin.own import AS_IN_THE_CHART, node_with
from dra_driver.kube.api import NODES, RESOURCE_API, SLICES, namespaced
from dra_driver.sandbox import objects
from dra_driver.sandbox.kubelet.claims import ClaimManager
from dra_driver.sandbox.kubelet.plugins import Plugins
from dra_driver.system.concurrency.locks import Locks
from dra_driver.views.text import table
from tests.support import eventually, manifests

PODS = namespaced("/api/v1", "default", "pods")
CLAIMS = namespaced(RESOURCE_API, "default", "resourceclaims")
PROGRAMS = ("kube-apiserver", "kube-scheduler")
SETTLE_SECONDS = 3


def start(node, peer):
    """Gives the node's kubelet."""
    if peer:
        node.plugin = node.spawn([*shlex.split(peer), str(node.paths.root), str(node.sandbox.paths.kubeconfig)])
    else:
        node.launch(AS_IN_THE_CHART)
    plugins = Plugins(node.paths.registry)
    eventually(lambda: plugins.discover() or plugins.has(node.driver) or node.plugin.poll() is not None)
    assert node.plugin.poll() is None, node.log
    eventually(lambda: node.api.get(SLICES, fieldSelector=f"spec.nodeName={node.name}")["items"])
    status = {"allocatable": NODE_SIZE, "conditions": [{"type": "Ready", "status": "True"}]}
    node.api.request("PATCH", f"{NODES}/{node.name}/status", {"status": status})
    node.api.request("PATCH", f"{NODES}/{node.name}", {"spec": {"taints": None}})
    return ClaimManager(node.api, plugins, Locks(node.paths.root / "locks"), node.paths.checkpoint)


def burst(api, kubelets, spec, count):
    """For each pod, the seconds until it has a node, and until its claim is prepared."""
    query = {"resourceVersion": api.get(PODS)["metadata"]["resourceVersion"], "fieldSelector": "spec.nodeName!="}
    began = time.monotonic()

    def prepare(pod):
        bound = time.monotonic()
        kubelets[pod["spec"]["nodeName"]].prepare(pod)
        return bound - began, time.monotonic() - began

    with ThreadPoolExecutor(8) as users, ThreadPoolExecutor(count) as workers:
        pods = ({"metadata": {"generateName": "burst-"}, "spec": spec} for _ in range(count))
        created = [users.submit(api.request, "POST", PODS, each) for each in pods]
        prepared = {}
        for pod in (event["object"] for event in api.watch(PODS, query, 600, metadata_only=False)):
            if pod["metadata"].get("name") and pod["metadata"]["name"] not in prepared:
                prepared[pod["metadata"]["name"]] = workers.submit(prepare, pod)
            if len(prepared) == count:
                break
        assert len(prepared) == len([each.result() for each in created])
        return [each.result() for each in prepared.values()]


def run(cluster, workspace, peer, options):
    api = cluster.api
    template, pod = manifests.workload("burst", manifests.share("1Gi", deviceClassName="gpu.nvidia.com"))
    with without_controller(cluster) if peer else nullcontext(), ExitStack() as stack:
        eventually(lambda: peer or objects.webhook_answers(api))
        nodes = [stack.enter_context(node_with(cluster, workspace, "h100:8")) for _ in range(options.nodes)]
        kubelets = {node.name: start(node, peer) for node in nodes}
        cluster.apply(template)
        burst(api, kubelets, pod["spec"], 2 * options.nodes)  # a plugin's first claim costs more
        time.sleep(SETTLE_SECONDS)
        groups = [[process_of(cluster, name)] for name in PROGRAMS] + [[node.plugin for node in nodes]]
        groups.append([] if peer else [process_of(cluster, "controller")])
        before = [sum(map(cpu_seconds, each)) for each in groups]
        bound, prepared = zip(*burst(api, kubelets, pod["spec"], options.pods), strict=True)
        used = [sum(map(cpu_seconds, each)) - earlier for each, earlier in zip(groups, before, strict=True)]
        api.request("DELETE", PODS, query={"gracePeriodSeconds": "0"})
        eventually(lambda: not api.get(CLAIMS)["items"], 120)
        cluster.kubectl("delete", "resourceclaimtemplates", "--all")
    api.request("DELETE", SLICES)
    waits = [end - start for start, end in zip(bound, prepared, strict=True)]
    return median(prepared), max(prepared), median(bound), median(waits), *used


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.burst", description=__doc__)
    parser.add_argument("--nodes", type=int, default=4)
    parser.add_argument("--pods", type=int, default=200)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--peer-command",
        action="append",
        default=[],
        help="Runs another plugin. It gets two more arguments: a directory that is named as its node and has the "
        "driver root in driver/, and a kubeconfig. It must register in var/lib/kubelet/plugins_registry there.",
    )
    options = parser.parse_args()
    peers = ["", *options.peer_command]
    with (
        tempfile.TemporaryDirectory() as workspace,
        control_plane(scheduler=True, controller_manager=True, validates=True) as cluster,
    ):
        runs = [[run(cluster, Path(workspace), peer, options) for peer in peers] for _ in range(options.runs)]
    rows = []
    for peer, own in zip(peers, zip(*runs, strict=True), strict=True):
        rows.append([peer or "this driver", *(f"{median(each):.2f}" for each in zip(*own, strict=True))])
    header = [
        "SECONDS",
        "MEDIAN",
        "SLOWEST",
        "UNTIL BOUND",
        "THEN",
        "CPU: API SERVER",
        "SCHEDULER",
        "PLUGINS",
        "CONTROLLER",
    ]
    print(*table(header, rows), sep="\n")


if __name__ == "__main__":
    main()
