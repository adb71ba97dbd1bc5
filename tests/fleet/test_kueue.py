"""With the real Kueue, where KUEUE_MANAGER names its program and KUEUE_CONFIG the config/components of its source."""

import json
import os
import subprocess
from base64 import b64decode
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from dra_driver.kube.api import namespaced
from dra_driver.model.common.names import TRANSLATE_LABEL
from dra_driver.model.common.quantity import MIB, parse_quantity
from tests.support import REPOSITORY, dra_driver, eventually
from tests.support.cluster import Sandbox
from tests.support.dialects import SAMPLES, hami, ours, pod
from tests.support.views import findings

NAMESPACE, SERVICE, SECRET = "kueue-system", "kueue-webhook-service", "kueue-webhook-server-cert"
SETTINGS = yaml.safe_load((REPOSITORY / "examples/kueue/settings.yaml").read_text())
QUEUE = {"kueue.x-k8s.io/queue-name": "gpus"}


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("kueue"), ["h100:2,h100+mig:1,l4:1"]) as sandbox:
        sandbox.kubectl("label", "namespace", "default", f"{TRANSLATE_LABEL}=true")
        sandbox.kubectl("create", "namespace", NAMESPACE)
        yield sandbox


def job(made_of, name):
    template = {"metadata": made_of["metadata"], "spec": made_of["spec"] | {"restartPolicy": "Never"}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": QUEUE},
        "spec": {"template": template},
    }


def converted(cluster, *manifests):
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    return dra_driver("convert", "-", "--kubeconfig", cluster.paths.kubeconfig, input=text).stdout


def set_up(cluster, components):
    """Its kinds and its webhooks for jobs and queues. Gives the address of their Service."""
    service = {"namespace": NAMESPACE, "name": SERVICE, "port": 9443}
    conversion = {"conversionReviewVersions": ["v1"], "clientConfig": {"service": service | {"path": "/convert"}}}
    for path in (components / "crd/bases").glob("*.yaml"):
        crd = yaml.load(path.read_text(), yaml.CSafeLoader)
        if len(crd["spec"]["versions"]) > 1:
            crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": conversion}
        cluster.api.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
    for each in yaml.safe_load_all((components / "webhook/manifests.yaml").read_text()):
        wanted = [it for it in each["webhooks"] if it["rules"][0]["apiGroups"] in (["batch"], ["kueue.x-k8s.io"])]
        for webhook in wanted:
            webhook["clientConfig"]["service"] |= service
        cluster.apply(each | {"metadata": {"name": f"kueue-{each['metadata']['name']}"}, "webhooks": wanted})
    cluster.kubectl("create", "secret", "generic", SECRET, "-n", NAMESPACE)
    spec = {"ports": [{"port": 9443}]}
    made = cluster.api.request(
        "POST", namespaced("/api/v1", NAMESPACE, "services"), {"metadata": {"name": SERVICE}, "spec": spec}
    )
    return made["spec"]["clusterIP"]


@contextmanager
def running_kueue(cluster, directory):
    """It listens only on its Service's address, which in a sandbox is on loopback."""
    if not (os.environ.get("KUEUE_MANAGER") and os.environ.get("KUEUE_CONFIG")):
        pytest.skip("needs KUEUE_MANAGER and KUEUE_CONFIG")
    settings = SETTINGS | {
        "namespace": NAMESPACE,
        "metrics": {"bindAddress": "0"},
        "health": {"healthProbeBindAddress": "0"},
        "leaderElection": {"leaderElect": False},
        "webhook": {"host": set_up(cluster, Path(os.environ["KUEUE_CONFIG"])), "port": 9443, "certDir": str(directory)},
        "featureGates": SETTINGS["featureGates"] | {"VisibilityOnDemand": False},
    }
    (directory / "settings.yaml").write_text(yaml.safe_dump(settings))
    command = [os.environ["KUEUE_MANAGER"], f"--config={directory / 'settings.yaml'}"]
    with (
        (directory / "log").open("w") as log,
        subprocess.Popen(command, env={"KUBECONFIG": cluster.paths.kubeconfig}, stderr=log) as process,
    ):
        try:
            secret = namespaced("/api/v1", NAMESPACE, "secrets", SECRET)
            for name, value in eventually(lambda: cluster.api.get(secret).get("data")).items():
                (directory / name).write_bytes(b64decode(value))  # as kubelet would mount them
            queues = REPOSITORY / "examples/kueue/queues.yaml"
            eventually(lambda: cluster.kubectl("apply", "-f", queues, check=False).returncode == 0, 120, every=1)
            yield
        finally:
            process.terminate()


def charges(cluster):
    """MiB by the name of each job that was admitted."""
    found = {}
    for each in cluster.api.get("/apis/kueue.x-k8s.io/v1beta2/workloads")["items"]:
        for pods in each.get("status", {}).get("admission", {}).get("podSetAssignments", ()):
            used = pods.get("resourceUsage", {}).get("gpu.dra-driver.dev/memory", 0)
            found[each["metadata"]["ownerReferences"][0]["name"]] = parse_quantity(used) // MIB
    return found


def test_a_queued_pod_that_asks_by_annotation_is_pointed_to_convert(cluster):
    def refusal(limits, annotations, labels):
        manifest = json.dumps(pod(limits, annotations, labels))
        return cluster.kubectl("create", "--dry-run=server", "-f", "-", input=manifest, check=False).stderr

    of_a_job = {"kueue.x-k8s.io/podset": "main"}
    for asking in (
        (None, ours(memory="1Gi"), QUEUE),
        (None, {"gpu-fraction": "0.5"}, of_a_job),
        (hami(gpumem=1), None, QUEUE),
    ):
        assert "dra-driver convert" in refusal(*asking)
    assert refusal(hami(gpumem=1), None, of_a_job) == ""


def test_what_convert_makes_of_a_queued_job_has_no_alternatives(cluster):
    manifest = job(pod(annotations=ours(memory="50%")), "job")
    assert "firstAvailable" not in converted(cluster, manifest)
    assert "firstAvailable" in converted(cluster, manifest | {"metadata": {"name": "job"}})


def test_kueue_charges_each_mode_by_memory_and_holds_back_what_is_over(cluster, tmp_path):
    wanted = {"annotations": 10240, "kai": 16208, "partition": 20096, "instaslice": 19968, "hami-type": 81559}
    with running_kueue(cluster, tmp_path):
        cluster.kubectl("apply", "-f", "-", input=converted(cluster, *(job(SAMPLES[it][0], it) for it in wanted)))
        eventually(lambda: len(charges(cluster)) == len(wanted))
        assert charges(cluster) == wanted
        cluster.running(len(wanted))

        cluster.kubectl(
            "apply", "-f", "-", input=converted(cluster, job(pod(annotations=ours(memory="8Gi", count=2)), "over"))
        )
        eventually(lambda: "insufficient unused quota" in cluster.kubectl("get", "workloads", "-oyaml").stdout)
        assert "over" not in charges(cluster)
        cluster.kubectl("delete", "job", "hami-type")
        eventually(lambda: charges(cluster).get("over") == 16384)

        cluster.apply(job(pod(annotations=ours(memory="1Gi")), "unconverted"))
        events = ("get", "events", "--field-selector=reason=FailedCreate", "-oyaml")
        eventually(lambda: "Kueue manages this pod" in cluster.kubectl(*events).stdout)
        cluster.clear()


def test_doctor_reads_kueues_settings(cluster):
    version = {"name": "v1beta2", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": "kueue.x-k8s.io", "scope": "Cluster", "names": {"kind": "Mark", "plural": "marks"}}
    header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    cluster.apply(header | {"metadata": {"name": "marks.kueue.x-k8s.io"}, "spec": spec | {"versions": [version]}})
    eventually(lambda: "cannot be read" in str(findings(cluster, "Kueue")))
    (mapping,) = SETTINGS["resources"]["deviceClassMappings"]
    for mappings, said in [
        ([], "warn it admits no job"),
        ([mapping | {"sources": []}], "warn it charges"),
        ([mapping], "ok"),
    ]:
        data = {"controller_manager_config.yaml": yaml.safe_dump({"resources": {"deviceClassMappings": mappings}})}
        cluster.apply(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kueue-manager-config"}, "data": data}
        )
        assert findings(cluster, "Kueue")[0].startswith(said)
