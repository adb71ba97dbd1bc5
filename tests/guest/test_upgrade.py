"""From the first release's chart and image to today's and back, under a real kubelet. The tests run in order."""

import re
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from dra_driver.kube.api import DEVICES, NODES, namespaced
from tests.support import REPOSITORY, eventually, helm
from tests.support.guest import NODE, PATIENCE
from tests.support.manifests import DRIVER, claim, mps, opaque, request, share, time_slicing
from tests.support.release import Release, pod, restarts
from tests.support.views import gpu_json


def on_gpu(index):
    return {"selectors": [{"cel": {"expression": f"device.attributes['{DRIVER}'].index == {index}"}}]}


CLAIMS = {
    "whole": ([request(**on_gpu(0))], []),
    "share": ([share("4Gi", 25, **on_gpu(1))], []),
    "time-sliced": ([share("2Gi", **on_gpu(1))], [opaque(time_slicing("Long"))]),
    "mps": ([request(**on_gpu(2))], [opaque(mps(threads=50, limit="2Gi"))]),
    "share-of-mps": ([share("2Gi", 10, **on_gpu(3))], []),
    "mig": ([request("1g.10gb")], []),
    "mps-on-mig": ([request("2g.20gb")], [opaque(mps("MigDeviceConfig"))]),
}
ONE_REPLICA = "--set=controller.replicas=1"


def stored(cluster):
    """Every object that a user could find, but for those that Kubernetes keeps by itself."""
    kinds = set(cluster.kubectl("api-resources", "--verbs=list", "-oname").stdout.split())
    kinds -= {"events", "events.events.k8s.io", "componentstatuses"}
    return set(cluster.kubectl("get", ",".join(kinds), "--all-namespaces", "-oname").stdout.split())


@contextmanager
def webhook_reachable(release):
    service = release.api.get(namespaced("/api/v1", helm.NAMESPACE, "services", f"{helm.NAME}-webhook"))
    with release.guest.routing(service, release.only("controller")):
        yield


def workloads(release):
    """All that must stay as it is."""
    pods = {name: release.workload(name) for name in CLAIMS}
    return {
        "containers": {name: each["status"]["containerStatuses"] for name, each in pods.items()},
        "hardware": release.guest.hardware(),
        "MPS daemons": release.guest.shell("grep -l '^nvidia-cuda-mps' /proc/[0-9]*/comm"),
    }


@pytest.fixture(scope="module")
def start(guest, released):
    release, cluster = Release(guest), guest.cluster
    guest.mount_driver()
    cluster.kubectl("create", "namespace", helm.NAMESPACE)
    eventually(lambda: cluster.api.find(namespaced("/api/v1", helm.NAMESPACE, "serviceaccounts", "default")))
    eventually(lambda: f"lease.coordination.k8s.io/{NODE}" in stored(cluster), PATIENCE)
    found = SimpleNamespace(hardware=guest.hardware(), objects=stored(cluster))
    release.install("--wait", ONE_REPLICA, tag="first", controller=True, chart=released / "charts" / helm.NAME)
    eventually(
        lambda: "pool" in str(cluster.offered(NODE).get("gpu-3", {}).get("attributes", {}).get("pool")), PATIENCE
    )
    assert "usableMemory" not in cluster.offered(NODE)["gpu-0"]["capacity"], "it is the first release that runs"
    with guest.simulated_cuda():
        found.pods = release.run(*(it for name, own in CLAIMS.items() for it in (claim(name, *own), pod(name, name))))
    found.workloads = workloads(release)
    return found


def test_the_first_release_runs_a_pod_in_every_mode(start, guest):
    gpus = start.workloads["hardware"]
    assert (gpus[1]["timeSlice"], gpus[2]["computeMode"], len(gpus[4]["partitions"])) == (
        "Long",
        "EXCLUSIVE_PROCESS",
        2,
    )
    assert len(start.workloads["MPS daemons"].split()) == 3
    assert [guest.inside(start.pods["share"], f"/tools/probe take {gib}") for gib in (5, 3)] == ["2 4096", "0 4096"]


def test_an_upgrade_that_waits_ends_while_mps_claims_run_and_touches_no_pod(start, guest, release):
    supervisor = release.only("mps-supervisor", tag="first")
    release.install("--wait", ONE_REPLICA, controller=True)
    release.only("plugin")
    eventually(lambda: all("bootID" in it["status"]["host"] for it in release.api.get(DEVICES)["items"]), PATIENCE)
    assert workloads(release) == start.workloads
    assert (
        release.only("mps-supervisor", tag="first")["status"]["containerStatuses"]
        == supervisor["status"]["containerStatuses"]
    )
    assert [guest.inside(start.pods["share"], f"/tools/probe take {gib}") for gib in (5, 3)] == ["2 4096", "0 4096"]


def test_helm_test_passes_beside_them(start, guest, release):
    """It needs a whole GPU, so one pod ends and starts again."""
    guest.cluster.kubectl("delete", "pod,resourceclaim", "whole")
    with guest.simulated_cuda(), webhook_reachable(release):
        result = helm.helm("test", helm.NAME, "--timeout=10m", cluster=guest.cluster, check=False)
        release.run(claim("whole", *CLAIMS["whole"]), pod("whole", "whole"))
    log = guest.log(release.api.get(namespaced("/api/v1", helm.NAMESPACE, "pods", f"{helm.NAME}-selftest")))
    assert result.returncode == 0, log + result.stderr
    assert re.findall(r"^(\w+) +passed ", log, re.MULTILINE) == ["node", "whole", "share", "mig", "cleanup"], log


def test_the_pods_of_the_first_release_are_billed(start, guest):
    def billed():
        return {row["workload"] for row in gpu_json(guest.cluster, "cost --from 2026-01-01 --by workload")["items"]}

    eventually(lambda: billed() >= {f"Pod/{name}" for name in CLAIMS}, PATIENCE, every=2)


def test_a_rollback_under_them_is_refused_with_the_reason(start, guest, release):
    before = workloads(release)
    with webhook_reachable(release):
        result = helm.helm("rollback", helm.NAME, "1", cluster=guest.cluster, check=False)
    assert "Pods that hold GPUs: 7. It cannot read their nodes' records" in result.stderr
    assert (result.returncode, workloads(release)) == (1, before)
    assert {name: restarts(release.workload(name)) for name in CLAIMS} == dict.fromkeys(CLAIMS, 0)
    assert all(before["containers"][name] == start.workloads["containers"][name] for name in CLAIMS.keys() - {"whole"})


def test_once_they_have_ended_the_rollback_goes_through_and_the_first_release_serves(start, guest, release):
    release.clear()
    with webhook_reachable(release):
        helm.helm("rollback", helm.NAME, "1", "--wait", "--timeout=8m", cluster=guest.cluster)
    for component in ("plugin", "mps-supervisor", "controller"):
        release.only(component, tag="first")
    eventually(lambda: "usableMemory" not in guest.cluster.offered(NODE)["gpu-0"]["capacity"], PATIENCE)
    again = ("share", "share-of-mps", "mig")
    release.run(*(it for name in again for it in (claim(name, *CLAIMS[name]), pod(name, name))))
    release.clear()


def test_an_uninstall_leaves_only_the_data_that_the_manual_says_how_to_delete(start, guest, release):
    cluster = guest.cluster
    service = release.api.get(namespaced("/api/v1", helm.NAMESPACE, "services", f"{helm.NAME}-webhook"))
    with guest.routing(service, release.only("controller", tag="first")):
        helm.helm("uninstall", helm.NAME, cluster=cluster)
    eventually(lambda: not cluster.pods() and not cluster.slices(NODE), PATIENCE)
    assert (guest.hardware(), guest.leftovers()) == (start.hardware, "")
    assert guest.shell("find /var/lib/kubelet/plugins /var/lib/kubelet/plugins_registry -type s") == ""

    manual = (REPOSITORY / "docs/getting-started/install.md").read_text().partition("## Uninstall")[2]
    commands = re.search(r"```sh\n(kubectl delete.*?)```", manual, re.DOTALL)[1]
    subprocess.run(["bash", "-ec", commands], env={"PATH": f"{cluster.paths.root}/bin:/usr/bin:/bin"}, check=True)
    eventually(lambda: print(left := stored(cluster) - start.objects) or not left, every=2)
    node = release.api.get(f"{NODES}/{NODE}")
    assert "dra-driver.dev" not in str([node["metadata"]["labels"], node["status"]["capacity"]])
