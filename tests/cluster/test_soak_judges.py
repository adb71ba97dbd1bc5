"""Each judge of the soak passes what is sound, and flags what is planted."""

import json
import subprocess
import sys

import psutil
import pytest

from benchmarks.soak.bookings import Journal
from benchmarks.soak.gauges import EARLY, LATE, Gauge
from benchmarks.soak.leaks import Baseline
from dra_driver.sandbox.kubelet.pods import BOOTED, STARTED, STOPPED
from dra_driver.sandbox.machine import Machine
from dra_driver.system.concurrency.waiting import wait_for
from tests.support import eventually
from tests.support.cluster import Sandbox
from tests.support.manifests import mps, opaque, request, workload
from tests.support.nvidia import smi

BOOT = {"event": BOOTED}


def start(pod, device, memory=None):
    booked = {"consumedCapacity": {"memory": memory, "compute": "0", "shares": "1"}} if memory else {}
    return {"event": STARTED, "pod": f"default/{pod}", "uid": pod, "allocated": [{"device": device} | booked]}


def stop(pod):
    return {"event": STOPPED, "uid": pod}


@pytest.mark.parametrize(
    ("entries", "verdict"),
    [
        ([start("a", "gpu-0"), start("b", "gpu-1")], None),
        ([start("a", "gpu-0"), stop("a"), start("b", "gpu-0")], None),
        ([start("a", "gpu-0"), BOOT, start("b", "gpu-0")], None),
        ([start("a", "gpu-0", "30Gi"), start("b", "gpu-0", "30Gi")], None),
        ([start("a", "gpu-0"), start("b", "gpu-0"), stop("a"), stop("b")], "gpu-0 is booked 2 times"),
        ([start("a", "gpu-0"), start("b", "gpu-0", "4Gi")], "gpu-0 is booked 2 times"),
        ([start("a", "gpu-0", "50Gi"), start("b", "gpu-0", "50Gi")], "126% of its memory"),
        ([start("a", "gpu-4-mig-3g40gb-9-0"), start("b", "gpu-4-mig-1g10gb-19-3")], "beside gpu-4-mig-3g40gb-9-0"),
    ],
)
def test_a_double_booking_is_flagged_however_brief(tmp_path, entries, verdict):
    log = tmp_path / "kubelet.log"
    log.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
    journal = Journal(log)
    assert journal.read() == ["a", "b"]
    assert [verdict in each for each in journal.violations] == ([True] if verdict else [])


@pytest.mark.parametrize(
    ("leak", "units"),
    [
        ("None", []),
        ("b'x' * (8 << 20)", ["MiB"]),
        ("[open('/dev/null') for _ in range(10)]", ["descriptors"]),
        ("[threading.Timer(600, int).start() for _ in range(10)]", ["threads"]),
    ],
)
def test_growth_is_flagged(leak, units):
    program = f"import threading\nprint(); input()\nkept = {leak}\nprint(); input()"
    with subprocess.Popen([sys.executable, "-uc", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        try:
            gauge = Gauge("child", psutil.Process(child.pid))
            child.stdout.readline()
            gauge.sample(EARLY[0])
            assert gauge.growth() == ["the run was too short to judge the size of the child"]
            child.stdin.write(b"\n")
            child.stdin.flush()
            child.stdout.readline()
            gauge.sample(LATE[0])
        finally:
            child.kill()
    assert [each.split()[-1] for each in gauge.growth()] == units


def test_whatever_is_left_in_a_sandbox_is_flagged(tmp_path):
    with Sandbox(tmp_path, ["h100+mig:1,h100:2"]) as sandbox:
        node = sandbox.paths.node("node-0")
        # The plugin may store the result of its check of the limiter after the baseline is taken.
        checks = node.state / "limiter-checks.json"
        eventually(checks.exists)
        aside = checks.rename(tmp_path / checks.name)
        baseline = Baseline(sandbox)
        aside.rename(checks)
        journal = Journal(sandbox.paths.logs / f"{node.kubelet}.log")

        def flagged(*words):
            leaks = "\n".join(baseline.leaks())
            return [each for each in words if each not in leaks] == []

        sandbox.apply(*workload("p", request("1g.10gb"), config=[opaque(mps("MigDeviceConfig"))]))
        sandbox.running(1)
        assert journal.read() == ["p"]
        assert flagged("pod p remains", "claim p-", "1g.10gb", "still runs", str(node.cdi), str(node.state / "gpus"))
        sandbox.clear()
        wait_for(lambda: not baseline.leaks(), 30, every=0.1)
        assert baseline.leaks() == []

        smi(node.driver_root, "-i 1 -c EXCLUSIVE_PROCESS")
        (node.run / ".stray").touch()
        Machine(node.driver_root).xid(2, 48)
        assert flagged("EXCLUSIVE_PROCESS", ".stray remains")
        eventually(lambda: flagged("are tainted, such as gpu-2"))
