"""The real plugin process over its socket, with a real API server and a simulated NVML."""

import argparse
import json
import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.made_up import control_plane
from benchmarks.plugin import latency, own, table
from benchmarks.plugin.subject import Floor, Subject
from dra_driver.kube.api import Api
from dra_driver.sandbox.binaries import cache_directory
from tests.support import manifests
from tests.support.nvidia import NvidiaTools


def options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plugin", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="Of counts and waits. Below 1, the times mean little.")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "results.json")
    peer = parser.add_argument_group("another plugin", "Claims are made and prepared, so its node must be idle.")
    peer.add_argument("--peer-socket", type=Path, help="Its DRA socket.")
    peer.add_argument("--peer-kubeconfig", type=Path, help="Of its cluster.")
    peer.add_argument("--peer-node")
    peer.add_argument("--peer-driver", default=manifests.DRIVER)
    given = parser.parse_args()
    if len({bool(each) for each in (given.peer_socket, given.peer_kubeconfig, given.peer_node)}) > 1:
        parser.error("--peer-socket, --peer-kubeconfig and --peer-node go together")
    if not 0 < given.scale <= 1:
        parser.error("--scale must be above 0, and at most 1")
    return given


def main():
    given = options()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # the image is compiled
    with ExitStack() as stack:
        workspace = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workspace.chmod(0o755)
        fetched = cache_directory() / "nvidia-tools"
        tools = None
        peer = None
        if fetched.exists():
            tools = NvidiaTools(shutil.copytree(fetched, workspace / "tools"))
        sandbox = stack.enter_context(control_plane())
        with (
            own.node_with(sandbox, workspace, "h100:8", tools, share={"maxTenants": 64}) as node,
            own.started(node) as subject,
            subject.claims([subject.gpu(0)]) as (claim,),
        ):
            node.start_supervisor()
            floor = Floor(sandbox, subject, claim, node.paths.state)
            results = latency.measure(subject, floor, given.scale) | {"smiRuns": own.smi_runs(node, subject)}
            if given.peer_socket:
                with Subject(
                    Api(given.peer_kubeconfig), given.peer_socket, given.peer_node, given.peer_driver
                ) as other:
                    peer = latency.measure_peer(other, floor, given.scale)
        for name, measure in (("mig", own.partitions), ("start", own.start), ("idle", own.idle_and_requests)):
            results[name] = measure(sandbox, workspace, given.scale)
        results["tools"] = "NVIDIA's daemon" if tools else "a stand-in"
    print(*table.lines(results, peer), sep="\n")
    given.output.write_text(
        json.dumps({"nvml": "simulated", "scale": given.scale, "own": results, "peer": peer}, indent=2)
    )


main()
