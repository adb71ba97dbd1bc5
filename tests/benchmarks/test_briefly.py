"""Each benchmark still runs. Only counts are judged."""

import json
import subprocess
import sys

import pytest

from benchmarks import limiter
from tests.support import REPOSITORY


def benchmark(name, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{name}", *map(str, arguments)]
    result = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_plugins_table_with_a_second_plugin_as_its_peer(make_node, tmp_path):
    peer = make_node("h100:2")  # with no supervisor, and so without MPS
    about_peer = (
        f"--peer-socket={peer.socket}",
        f"--peer-kubeconfig={peer.sandbox.paths.kubeconfig}",
        f"--peer-node={peer.name}",
    )
    assert "PEER" in benchmark("plugin", "--scale=0.02", f"--output={tmp_path / 'out'}", *about_peer)
    results = json.loads((tmp_path / "out").read_text())
    own = results["own"]
    assert own["smiRuns"] == {"first": 2, "alreadySet": 0, "changed": 1}
    assert (own["idle"]["requestsForPrepare"], own["idle"]["otherThanWatches"], own["mig"]["partitions"]) == (1, 0, 56)
    assert results["peer"].keys() == own.keys() - {"held384", "smiRuns", "mig", "start", "idle", "tools"}
    assert [key for key, row in results["peer"].items() if "ms" not in row] == ["mps"]
    assert "supervisor" in results["peer"]["mps"]["refused"]
    assert not peer.leftovers()


@pytest.mark.parametrize(
    ("name", "arguments", "said"),
    [
        ("controller_growth", "--nodes 2 --seconds 1", "2       16      20"),
        ("slice_layouts", "--nodes 1 --pods 4 --runs 1", "whole-only"),
        ("burst", "--nodes 1 --pods 3 --runs 1", "this driver"),
        ("gates", "--nodes 2 --rates 5 --pods 3", "100%"),
        ("top_node", "--nodes 2 --runs 1", "2 nodes, 16 GPUs, 20 claims"),
        ("admission", "--nodes 4 --pods 30", "p99"),
        ("convert", "--count 20", "GpuClaimParameters and their claims"),
        ("mig_churn", "--claims 50", "REPACKED"),
        ("preemption", "--runs 1 --rivals 2", "a guarantee"),
    ],
)
def test_it_runs(name, arguments, said):
    assert said in benchmark(name, *arguments.split())


def test_the_limiters_tenant_times_each_kind_of_call():
    with limiter.tenants_rig() as rig:
        times = subprocess.check_output([rig.program, "calls"], env=rig.container(rig.share(4096))).split()
    assert len(times) == 6


def test_a_trace_goes_through_the_real_scheduler(tmp_path):
    (tmp_path / "nodes").write_text("cpu_milli,memory_mib,gpu\n" + "8000,1024,2\n" * 2)
    (tmp_path / "pods").write_text("cpu_milli,memory_mib,num_gpu,gpu_milli\n100,1,1,600\n")
    options = f"--nodes {tmp_path}/nodes --pods {tmp_path}/pods --sample 2 --seeds 1 --policies CompactFirst"
    assert benchmark("steering", *options.split()).count("60.00%") == 2


def test_borrowing_serves_what_a_fixed_quota_would_not(tmp_path):
    """One pod wants 8 of 24 GPUs, and a second of its team comes an hour later."""
    rows = "".join(f"8,1000,{start},7200,LS\n" for start in (0, 3600))
    (tmp_path / "pods").write_text(f"num_gpu,gpu_milli,creation_time,deletion_time,qos\n{rows}")
    said = benchmark("borrowing", "--pods", tmp_path / "pods", "--gpus", 24, "--teams", "qos")
    assert said.splitlines()[-1].split()[2:6] == ["24", "16", "24", "+50.0%"]


@pytest.mark.parametrize(("options", "said"), [((), "60.00%"), (("--departures",), "against BestFit")])
def test_packing_is_compared_at_each_load(tmp_path, options, said):
    (tmp_path / "nodes").write_text("cpu_milli,memory_mib,gpu\n" + "8000,1024,2\n" * 2)
    (tmp_path / "pods").write_text(
        "cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time\n1,1,1,600,0,9\n"
    )
    assert said in benchmark("packing", "--nodes", tmp_path / "nodes", "--pods", tmp_path / "pods", *options)
