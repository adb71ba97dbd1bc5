"""`kubectl gpu cordon`, `uncordon`, `drain` and `bundle`, with the real scheduler and Eviction API."""

import json
import re
import subprocess

import pytest

from dra_driver.kube.api import DEVICES
from dra_driver.model.common.errors import DriverError
from dra_driver.sandbox.faults import NodeFaults
from tests.support import eventually, nvidia
from tests.support.cluster import Sandbox
from tests.support.dialects import deployment
from tests.support.maintenance import cordons, killing_at_each_step, offered_gpus, placed, settled
from tests.support.manifests import claim, pool, request, share, workload
from tests.support.teams import budget, job, replicas, tenant, told
from tests.support.views import device, findings, gpu, gpu_json, members

NODE, OTHER = "node-0", "node-1"


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("drain"), ["l4:3", "h100+mig:1"]) as sandbox:
        yield sandbox


def reset(cluster, index):
    return nvidia.smi(cluster.paths.node(NODE).driver_root, f"-i {index} --gpu-reset", check=False)


def test_one_gpu_of_a_full_node_is_drained_within_a_budget_and_the_others_work_on(cluster):
    cluster.apply(*replicas("app", share("10Gi"), 6), budget("app", {"app": "app"}, maxUnavailable=1))
    before = settled(cluster, 6)
    others = {name: place for name, place in before.items() if place != f"{NODE}-gpu-1"}
    assert len(others) == 4
    assert "In use by another client" in reset(cluster, 1).stdout
    eventually(lambda: cluster.kubectl("get", "pdb", "app", "-o=jsonpath={.status.disruptionsAllowed}").stdout == "1")

    command = [cluster.paths.kubectl, "gpu", "drain", f"{NODE}/gpu-1", "--reason=a fan rattles", "--timeout=90s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        # The first replacement has no room, so the budget holds the second pod.
        for _ in range(2):
            assert "disruption budget" in run.stderr.readline()
        assert len(placed(cluster)) == 5
        cluster.set_pools(pool(["MIG", "Share"], node=OTHER, mig={"layout": {"3g.40gb": 2}}))
        said = run.stdout.read()
    assert (run.returncode, said.splitlines()[0], said.splitlines()[-1]) == (
        0,
        f"{NODE}/gpu-1 cordoned",
        f"{NODE}/gpu-1 drained",
    )
    assert said.count("evicting pod default/app-") == said.count(" evicted\n") == 2

    after = settled(cluster, 6)
    assert after.items() >= others.items()
    assert f"{NODE}-gpu-1" not in after.values()
    assert (
        list(told(cluster, "GPUDrainEviction").values())
        == ["the pod is evicted, since an administrator drains its GPU: a fan rattles"] * 2
    )
    assert (reset(cluster, 1).returncode, reset(cluster, 0).returncode) == (0, 255)

    # The plugin has started afresh, and still serves the other GPUs.
    cluster.kubectl("delete", "pod", next(iter(others)))
    settled(cluster, 6)
    assert gpu(cluster, f"uncordon {NODE}/gpu-1").stdout == f"{NODE}/gpu-1 uncordoned\n"
    cluster.apply(*workload("whole", request(), node=NODE))
    assert settled(cluster, 7)["whole"] == f"{NODE}-gpu-1"


def test_a_drain_gets_through_with_the_controller_and_the_plugin_killed_at_each_step(cluster):
    cluster.set_pools(pool(["MIG", "Share"], node=OTHER, mig={"layout": {"3g.40gb": 2}}))
    cluster.apply(*replicas("app", share("10Gi"), 6), budget("app", {"app": "app"}, maxUnavailable=1))
    before = settled(cluster, 6)
    drained = {name for name, place in before.items() if place == f"{NODE}-gpu-1"}
    with killing_at_each_step(cluster, NODE) as steps:
        said = gpu(cluster, f"drain {NODE}/gpu-1 --timeout=180s").stdout
    assert len(steps) >= 3, steps
    assert sorted(re.findall(r"evicting pod default/(\S+)", said)) == sorted(drained) != []

    after = settled(cluster, 6)
    assert (before.keys() - after.keys(), f"{NODE}-gpu-1" in after.values()) == (drained, False)
    eventually(lambda: reset(cluster, 1).returncode == 0)
    assert {name: list(each) for name, each in cordons(cluster).items()} == {f"{NODE}-gpu-1": ["Administrator"]}
    gpu(cluster, f"uncordon {NODE}/gpu-1")
    eventually(lambda: len(offered_gpus(cluster, NODE)) == 3)
    assert cordons(cluster) == {}


def test_a_cordon_shows_everywhere_and_outlasts_a_restart_and_a_reboot(cluster):
    cluster.apply(*workload("old", request("1g.10gb")))
    settled(cluster, 1)
    assert gpu(cluster, f"cordon {OTHER} --reason=RMA-17").stdout == f"{OTHER}/gpu-0 cordoned\n"
    assert gpu(cluster, f"cordon node/{OTHER}").stdout == f"{OTHER}/gpu-0 already cordoned\n"
    eventually(lambda: not cluster.offered(OTHER))
    cluster.apply(*workload("new", request("1g.10gb")))
    cluster.unschedulable("new")

    answer = gpu_json(cluster, "why new")
    assert (answer["cause"], "RMA-17" in str(answer)) == ("Cordoned", True)
    assert "RMA-17" in str(gpu_json(cluster, "why old"))
    shown = gpu(cluster, f"top node -d {OTHER}").stdout
    assert ("Cordoned" in shown, "RMA-17" in shown) == (True, True)
    assert f"warn gpu-0: it is cordoned (Administrator: RMA-17) {OTHER}" in findings(cluster, "GPUs")
    assert "RMA-17" in cluster.kubectl("get", "gpudevices").stdout

    faults = NodeFaults(cluster.paths, OTHER)
    for fault in (faults.kill_driver, faults.reboot):
        address = device(cluster, f"{OTHER}-gpu-0")["host"]["usageAddress"]
        fault()
        eventually(lambda address=address: device(cluster, f"{OTHER}-gpu-0")["host"]["usageAddress"] != address)
        assert (cluster.offered(OTHER), list(cordons(cluster))) == ({}, [f"{OTHER}-gpu-0"])
    assert "nodeName" not in cluster.api.get("/api/v1/namespaces/default/pods/new")["spec"]
    gpu(cluster, f"uncordon -l kubernetes.io/hostname={OTHER}")
    settled(cluster, 2)


def test_pods_that_share_a_claim_leave_together(cluster):
    """Each replacement would otherwise join the claim, and keep it on the GPU."""
    _, pod = workload("shared", node=NODE)
    pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": "shared"}]
    cluster.apply(claim("shared", [request()]), deployment(pod, 2))
    (first,) = set(settled(cluster, 2).values())
    gpu(cluster, f"drain {first.replace('-gpu', '/gpu')} --timeout=60s")
    assert set(settled(cluster, 2).values()).isdisjoint([first])
    assert len(told(cluster, "GPUDrainEviction")) == 2


def test_it_has_the_manners_of_kubectl_drain(cluster):
    scratch = job("scratch", share("1Gi"), volumes=[{"name": "v", "emptyDir": {}}], labels={"kind": "scratch"})
    cluster.set_pools(pool(["Whole", "Share"], node=NODE))
    cluster.apply(*job("bare", share("1Gi")), scratch[0], deployment(scratch[1], name="scratch"))
    before = settled(cluster, 2)

    for mode, suffix in (("client", "(dry run)"), ("server", "(server dry run)")):
        said = gpu(cluster, f"drain pool/pool --dry-run={mode} --force --delete-emptydir-data").stdout
        assert f"evicting pod default/bare {suffix}" in said
        assert (placed(cluster), cordons(cluster)) == (before, {})
    with pytest.raises(DriverError, match=r"--delete-emptydir-data.*default/scratch-.*--force.*default/bare"):
        gpu(cluster, "drain pool/pool")
    assert (placed(cluster), len(cordons(cluster))) == (before, 3)

    result = gpu(cluster, f"drain {NODE} --pod-selector=kind=scratch --delete-emptydir-data")
    assert (list(placed(cluster)), "only once all pods have left" in result.stderr) == (["bare"], True)
    cluster.apply(budget("all", {}, minAvailable=5))
    with pytest.raises(DriverError, match="timed out, and these pods are left: default/bare"):
        gpu(cluster, f"drain {NODE} --force --timeout=3s")
    assert "pod/bare deleted" in gpu(cluster, f"drain {NODE} --force --disable-eviction --grace-period=5").stdout
    assert [reset(cluster, index).returncode for index in range(3)] == [0, 0, 0]
    gpu(cluster, "uncordon pool/pool")
    eventually(lambda: len(offered_gpus(cluster, NODE)) == 3)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("cordon", "name NODE/gpu-N, NODE or pool/NAME"),
        (f"cordon {NODE} -l a=b", "or else give a selector"),
        ("cordon -l a=b", "no node with the labels"),
        (f"cordon {NODE}/gpu-0 node0/gpu-1", 'no node "node0" has a GPU; did you mean'),
        (f"drain {NODE}/gpu-3", 'has no GPU "gpu-3"; it has gpu-0, gpu-1, gpu-2'),
        (f"drain {NODE}/", 'has no GPU ""'),
        ("drain pool/none", 'there is no GPUPool "none"'),
        (f"drain {NODE} --timeout=soon", "--timeout: .* is not a length of time"),
        (f"cordon {NODE} --reason={'x' * 513}", "at most 512 characters"),
    ],
    ids=lambda each: each[:30],
)
def test_a_slip_changes_nothing(sandbox, words, said):
    with pytest.raises(DriverError, match=said):
        gpu(sandbox, words)
    assert cordons(sandbox) == {}


def test_a_bundle_has_the_drivers_state_and_no_secret(cluster, tmp_path):
    template, pod = workload("app", share("1Gi"), node=NODE)
    template["spec"]["spec"]["devices"]["config"] = [
        {"opaque": {"driver": "other.example.com", "parameters": {"token": "hunter2"}}}
    ]
    pod["metadata"]["annotations"] = {"example.com/token": "hunter2"}
    secrets = {"env": [{"name": "TOKEN", "value": "hunter2"}], "args": ["hunter2"]}
    pod["spec"]["containers"][0] |= secrets
    pod["spec"]["initContainers"] = [{"name": "init", "image": "none"} | secrets]
    cluster.apply(template, pod)
    cluster.kubectl("create", "secret", "generic", "token", "--from-literal=token=hunter2")
    settled(cluster, 1)

    path = tmp_path / "bundle.tar.gz"
    result = gpu(cluster, f"bundle {path}")
    files = members(path)
    assert (result.stdout, path.stat().st_mode & 0o777) == (f"Wrote {path}\n", 0o600)
    assert [name for name, text in files.items() if "hunter2" in text or "aHVudGVyMg" in text] == []
    counts = {
        name: len(json.loads(files[f"objects/{name}.json"])["items"])
        for name in ("gpudevices", "resourceclaims", "pods", "nodes")
    }
    assert counts == {"gpudevices": 4, "resourceclaims": 1, "pods": 1, "nodes": 2}
    assert ("TOKEN" in files["objects/pods.json"], "Scheduled" in files["objects/events.json"]) == (True, True)
    assert json.loads(files["versions.json"])["nvidiaDrivers"].keys() == {NODE, OTHER}
    assert "the plugin serves" in files["doctor.txt"]
    uid = json.loads(files["objects/resourceclaims.json"])["items"][0]["metadata"]["uid"]
    assert {
        name.split("/")[2] for name, text in files.items() if name.startswith(f"nodes/{NODE}/") and uid in text
    } == {"state", "cdi"}
    assert "logs: no pod of the driver was found" in files["missing.txt"]
    assert "not collected: logs" in result.stderr
    with pytest.raises(DriverError, match="exists already"):
        gpu(cluster, f"bundle {path}")
    assert members(path) == files


def test_a_bundle_says_what_its_user_may_not_read(cluster, tmp_path):
    tenant(cluster, "default")
    kubeconfig = cluster.kubeconfig_for(cluster.kubectl("create", "token", "default").stdout)
    gpu(cluster, f"bundle {tmp_path / 'b'}", kubeconfig)
    missing = members(tmp_path / "b")["missing.txt"]
    assert all(f"{kind}: the API server refused" in missing for kind in ("gpudevices", "resourceslices", "pods"))


def test_a_cordon_can_be_written_without_the_command(cluster):
    patch = {"spec": {"cordons": {"Administrator": {"reason": "by hand"}}}}
    cluster.api.request("PATCH", f"{DEVICES}/{NODE}-gpu-2", patch)
    eventually(lambda: offered_gpus(cluster, NODE) == {"gpu-0", "gpu-1"})
    result = cluster.kubectl(
        "patch", "gpudevice", f"{NODE}-gpu-0", "--type=merge", '-p={"spec":{"cordons":{"me":{}}}}', check=False
    )
    assert "has the key Administrator" in result.stderr
