"""This driver's plugin as the chart runs it, on simulated GPUs, and what only its own process can show."""

import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from statistics import median

import psutil

from benchmarks.made_up import cpu_seconds
from benchmarks.plugin.latency import SETTLE_SECONDS, at_once
from benchmarks.plugin.subject import Subject
from dra_driver.kube.api import SLICES
from dra_driver.node.protocol import pod_resources_pb2
from dra_driver.system.serving import rpc
from tests.support import eventually, manifests
from tests.support.gateway import Gateway
from tests.support.node import Node

AS_IN_THE_CHART = "--poll-seconds=10"
STEP_MS = 100


@contextmanager
def node_with(sandbox, workspace, gpus, tools=None, **pool):
    """With a kubelet to ask for its pods at each poll, and a tmpfs as /var/run."""
    lister = pod_resources_pb2.DESCRIPTOR.services_by_name["PodResourcesLister"]
    service = rpc.service_of(lister, {"List": lambda *_: pod_resources_pb2.ListPodResourcesResponse()})
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as run,
        Node(sandbox, workspace, gpus, quiet=True) as node,
        rpc.serve([node.paths.plugins.parent / "pod-resources/kubelet.sock"], [service], threads=1),
    ):
        node.paths.run.parent.mkdir(exist_ok=True)
        node.paths.run.symlink_to(run)
        if tools:
            tools.install(node.paths.driver_root)
        if pool:
            node.set_pool(None, **pool)
        yield node


def started(node, *arguments):
    node.start(AS_IN_THE_CHART, *arguments)
    node.offered()
    return Subject(node.api, node.socket, node.name)


def partitions(sandbox, workspace, scale):
    """Seven on each GPU, all asked for at once. Each takes two steps."""
    with node_with(sandbox, workspace, "h100+mig:8") as node, started(node) as subject:
        for call in ("nvmlDeviceCreateGpuInstanceWithPlacement", "nvmlGpuInstanceCreateComputeInstance"):
            node.machine.inject(call, delay_ms=round(STEP_MS * scale), times=10_000)
        names = [name for name in node.offered() if "-mig-1g10gb-19-" in name]
        first = [name for name in names if name.startswith("gpu-0-")]
        runs = max(1, round(3 * scale))
        alone = at_once(subject, first, runs, SETTLE_SECONDS * scale)["ms"]
        together = at_once(subject, names, runs, SETTLE_SECONDS * scale)["ms"]
        return {"ms": together, "oneGpuMs": alone, "partitions": len(names)}


def start(sandbox, workspace, scale):
    """From exec until a watch has seen every slice."""
    seconds = []
    for _ in range(max(1, round(7 * scale))):
        with node_with(sandbox, workspace, "h100:8") as node:
            selector = {"fieldSelector": f"spec.nodeName={node.name}"}
            selector["resourceVersion"] = node.api.get(SLICES, **selector)["metadata"]["resourceVersion"]
            began = time.perf_counter()
            node.launch(AS_IN_THE_CHART)
            for count, event in enumerate(node.api.watch(SLICES, selector, 60, metadata_only=False), 1):
                if count == event["object"]["spec"]["pool"]["resourceSliceCount"]:
                    break
            seconds.append(time.perf_counter() - began)
    return {"ms": 1000 * median(seconds)}


def idle_and_requests(sandbox, workspace, scale):
    """Requests are counted on a second plugin, whose way to the API server leads through this process."""
    with (
        node_with(sandbox, workspace, "h100:8") as node,
        node_with(sandbox, workspace, "h100:8") as counted,
        Gateway(sandbox.paths.plugin_kubeconfig, workspace) as gateway,
        started(node) as subject,
        started(counted, f"--kubeconfig={gateway.kubeconfig}") as through_gateway,
    ):
        for each in (subject, through_gateway):
            with each.claims([each.gpu(0)]) as claims:
                time.sleep(SETTLE_SECONDS)
                before = len(gateway.requests)
                each.prepare(*claims)
                for_prepare = len(gateway.requests) - before
        with through_gateway.claims([subject.gpu(1)], share=True) as claims:
            time.sleep(SETTLE_SECONDS)
            before = len(gateway.requests)
            for step in (through_gateway.prepare, through_gateway.unprepare):
                step(*claims)
                time.sleep(SETTLE_SECONDS)
            in_a_life = Counter(line.split()[0] for line in gateway.requests[before:])
        time.sleep(SETTLE_SECONDS + 10 * scale)
        plugin = psutil.Process(node.plugin.pid)
        seconds = 120 * scale
        before = len(gateway.requests)
        used = cpu_seconds(plugin)
        time.sleep(seconds)
        return {
            "memoryMiB": plugin.memory_info().rss / 2**20,
            "cpuPercent": 100 * (cpu_seconds(plugin) - used) / seconds,
            "requestsForPrepare": for_prepare,
            "requestsInAClaimsLife": in_a_life,
            "otherThanWatches": sum("watch=true" not in line for line in gateway.requests[before:]),
            "watches": len({line.split("?")[0] for line in gateway.requests if "watch=true" in line}),
        }


@contextmanager
def counting_smi(node):
    """Gives a function that tells how often nvidia-smi has run."""
    program = node.paths.driver_root / "usr/bin/nvidia-smi"
    tally = node.paths.root / "smi-runs"
    real = program.rename(program.with_name("counted-smi"))
    tally.write_text("")
    program.write_text(f'#!/bin/sh\necho >> {tally}\nexec {real} "$@"\n')
    program.chmod(0o755)
    try:
        yield lambda: len(tally.read_text())
    finally:
        real.replace(program)


def smi_runs(node, subject):
    """For a GPU's first claim with a time slice, for one that changes it, and for one that asks for the same."""
    counts = []
    with (
        counting_smi(node) as runs,
        subject.claims([subject.gpu(0)], share=True, config=manifests.time_slicing("Long")) as first,
        subject.claims([subject.gpu(0)] * 2, share=True, config=manifests.time_slicing("Short")) as alike,
    ):
        time.sleep(SETTLE_SECONDS)
        for claim in (*first, *alike):
            before = runs()
            subject.prepare(claim)
            counts.append(runs() - before)
    eventually(lambda: not node.leftovers())
    return dict(zip(("first", "changed", "alreadySet"), counts, strict=True))
