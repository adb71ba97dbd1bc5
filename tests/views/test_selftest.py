"""`kubectl gpu selftest`, with the account that `helm test` has, and with a planted fault for each kind of check."""

import json
import signal
import subprocess
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import pytest

from dra_driver.cli.kubectl.cluster import Cluster
from dra_driver.cli.kubectl.selftest import end_with_account
from dra_driver.kube.api import DEVICE_CRD, NODES, RESOURCE_API, namespaced
from dra_driver.sandbox.machine import Machine
from tests.support import eventually, helm
from tests.support.cluster import Sandbox, refusal
from tests.support.helm import NAME, NAMESPACE
from tests.support.manifests import request, template, workload
from tests.support.views import device, gpu

NODE = "node-1"
JOBS = namespaced("/apis/batch/v1", NAMESPACE, "jobs")
PASSED = dict.fromkeys(["node", "whole", "share", "mig", "cleanup"], "passed")
VALUES = {"image": {"repository": "registry.example/gpu", "tag": "v1"}, "imagePullSecrets": [{"name": "pull"}]}


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("selftest"), ["t4:1", "l4:1,h100+mig:1"]) as sandbox:
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        sandbox.api.request("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": labels}})
        chart = helm.objects(VALUES)
        own = [each for (kind, name), each in chart.items() if name == "selftest" and kind != "Pod"]
        sandbox.apply(*own, namespace=NAMESPACE)
        annotations = chart["CustomResourceDefinition", "gpudevices.gpu.dra-driver.dev"]["metadata"]["annotations"]
        key = "gpu.dra-driver.dev/selftest"
        sandbox.api.request("PATCH", DEVICE_CRD, {"metadata": {"annotations": {key: annotations[key]}}})
        token = sandbox.kubectl("create", "token", "-n", NAMESPACE, f"{NAME}-selftest").stdout
        sandbox.account, sandbox.account_api = sandbox.kubeconfig_for(token), sandbox.api_as(token)
        sandbox.machine = Machine(sandbox.paths.node(NODE).driver_root)
        eventually(lambda: sandbox.kubectl("get", "-n", NAMESPACE, "serviceaccount/default", check=False).stdout)
        yield sandbox


def selftest(cluster, options=""):
    """Each check's status, and its detail."""
    result = gpu(cluster, f"selftest -n {NAMESPACE} -o json {options}", cluster.account)
    checks = json.loads(result.stdout)["checks"]
    statuses = {each["name"]: each["status"] for each in checks}
    assert result.exit_code == ("failed" in statuses.values())
    return statuses, {each["name"]: each["detail"] for each in checks}


def left(cluster):
    return cluster.kubectl("get", "-n", NAMESPACE, "jobs,pods,resourceclaims,resourceclaimtemplates", "-oname").stdout


@contextmanager
def failing(machine, call):
    machine.inject(call, code=999, times=10**6)
    try:
        yield
    finally:
        with machine.locked() as state:
            for fault in state.faults:
                fault.times = 0


def test_every_mode_passes_on_the_node_that_has_most_though_it_is_tainted(cluster):
    before, taints = cluster.hardware(), [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]
    cluster.api.request("PATCH", f"{NODES}/{NODE}", {"spec": {"taints": taints}})
    statuses, details = selftest(cluster)
    cluster.api.request("PATCH", f"{NODES}/{NODE}", {"spec": {"taints": None}})
    assert (statuses, details["node"]) == (PASSED, f"{NODE} has 2 healthy GPUs")
    assert "refused beyond 2Gi" in details["share"]
    eventually(lambda: not left(cluster))
    assert (cluster.hardware(), cluster.leftovers()) == (before, [])


def test_a_wrong_result_and_a_share_without_its_limiter_fail(cluster):
    preloads = cluster.paths.node(NODE).state / "limiter/ld.so.preload"
    if not preloads.exists():
        selftest(cluster)
    listed = preloads.read_text()
    preloads.write_text("")
    cluster.machine.miscompute(1)
    statuses, details = selftest(cluster)
    cluster.machine.recover(1)
    preloads.write_text(listed)
    assert statuses == PASSED | {"share": "failed", "mig": "failed"}
    assert "the limiter does not hold it to 2048Mi" in details["share"]
    assert "wrong result" in details["mig"]


def test_a_mode_without_room_is_skipped_and_its_tenant_is_left_alone(cluster):
    cluster.apply(*workload("tenant", request(), node="node-0"))
    running = cluster.running(1)
    statuses, details = selftest(cluster, "--node node-0")
    assert statuses == {"node": "passed", "whole": "skipped", "share": "skipped", "mig": "skipped"}
    assert "are taken" in details["share"]
    assert "offers no partitions" in details["mig"]
    assert cluster.running(1) == running


def test_a_claim_that_cannot_be_prepared_fails_with_kubelets_words_and_one_beyond_a_quota_is_skipped(cluster):
    cluster.apply(*workload("tenant", request(), node=NODE))
    cluster.running(1)
    with failing(cluster.machine, "nvmlDeviceCreateGpuInstanceWithPlacement"):
        statuses, details = selftest(cluster, f"--node {NODE} --timeout 3")
    assert statuses["mig"] == "failed"
    assert "FailedPrepareDynamicResources: prepare of ResourceClaim" in details["mig"]

    eventually(lambda: not left(cluster))
    cluster.kubectl("create", "quota", "-n", NAMESPACE, "none", "--hard=pods=0")
    eventually(lambda: cluster.api.get(namespaced("/api/v1", NAMESPACE, "resourcequotas", "none"))["status"])
    statuses, details = selftest(cluster, f"--node {NODE}")
    assert (statuses["mig"], "exceeded quota" in details["mig"]) == ("skipped", True)


def test_a_partition_that_stays_fails_the_cleanup(cluster):
    cluster.apply(*workload("tenant", request(), node=NODE))
    cluster.running(1)
    with failing(cluster.machine, "nvmlGpuInstanceDestroy"):
        statuses, _ = selftest(cluster, f"--node {NODE} --timeout 3")
    assert (statuses["mig"], statuses["cleanup"]) == ("passed", "failed")


def test_an_interrupted_test_leaves_nothing_and_its_account_can_run_nothing_worse(cluster):
    program = Path(sysconfig.get_path("scripts"), "kubectl-gpu")
    command = [program, "selftest", "-n", NAMESPACE, f"--kubeconfig={cluster.account}", "--node=node-0"]
    with Machine(cluster.paths.node("node-0").driver_root).hang(), subprocess.Popen(command) as process:
        (pod,) = eventually(cluster.pods)
        (job,) = cluster.api.get(JOBS)["items"]
        process.send_signal(signal.SIGTERM)
    assert process.returncode
    eventually(lambda: not left(cluster))
    (container,) = pod["spec"]["containers"]
    assert (container["image"], pod["spec"]["imagePullSecrets"]) == ("registry.example/gpu:v1", [{"name": "pull"}])
    assert pod["spec"]["preemptionPolicy"] == "Never"
    # What removes it after SIGKILL.
    assert (job["spec"]["activeDeadlineSeconds"], job["spec"]["ttlSecondsAfterFinished"]) == (90, 30)

    def make(name="gpu-selftest-x", **changes):
        spec = {"template": {"spec": job["spec"]["template"]["spec"] | changes}}
        return refusal(cluster.account_api, "POST", JOBS, {"metadata": {"name": name}, "spec": spec}, {"dryRun": "All"})

    assert make() is None
    assert "only its own objects" in make("other")
    privileged = container["securityContext"] | {"privileged": True, "allowPrivilegeEscalation": True}
    for said in [
        make(serviceAccountName=f"{NAME}-plugin"),
        make(automountServiceAccountToken=True),
        make(hostPID=True),
        make(volumes=[{"name": "root", "hostPath": {"path": "/"}}]),
        make(containers=[container | {"envFrom": [{"secretRef": {"name": "tls"}}]}]),
        make(containers=[container | {"securityContext": privileged}]),
    ]:
        assert "only unprivileged pods" in said
    templates = namespaced(RESOURCE_API, NAMESPACE, "resourceclaimtemplates")
    cluster.kubectl("label", "namespace", NAMESPACE, "resource.kubernetes.io/admin-access=true")
    onlooker = template("gpu-selftest-x", [request(adminAccess=True)])
    assert "only ordinary claims" in refusal(cluster.account_api, "POST", templates, onlooker)


def test_the_pod_of_helm_test_gets_its_account_as_its_owner_and_can_change_nothing_else(cluster):
    name = f"{NAME}-selftest"
    path = namespaced("/api/v1", NAMESPACE, "pods", name)
    pod = helm.objects(VALUES)["Pod", "selftest"]
    pod["spec"]["schedulingGates"] = [{"name": "example.com/never"}]
    cluster.apply(pod, namespace=NAMESPACE)
    assert f"--own-pod={name}" in pod["spec"]["containers"][0]["args"]
    end_with_account(Cluster(str(cluster.account), None), name)
    (owner,) = cluster.api.get(path)["metadata"]["ownerReferences"]
    assert owner["uid"] == cluster.api.get(namespaced("/api/v1", NAMESPACE, "serviceaccounts", name))["metadata"]["uid"]
    assert "only the owner" in refusal(cluster.account_api, "PATCH", path, {"metadata": {"labels": {"a": "b"}}})
    cluster.api.request("DELETE", path)


def test_a_lost_gpu_fails(cluster):
    Machine(cluster.paths.node("node-0").driver_root).lose(0)
    eventually(lambda: device(cluster, "node-0-gpu-0")["state"] == "Unhealthy")
    statuses, details = selftest(cluster, "--node node-0")
    assert (statuses["node"], statuses["whole"]) == ("failed", "skipped")
    assert "gpu-0 is Unhealthy" in details["node"]
