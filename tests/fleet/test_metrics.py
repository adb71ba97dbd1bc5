"""The metrics that other tools build on, with the documented queries under the real promtool."""

import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from dra_driver.sandbox.machine import Machine
from tests.support import REPOSITORY, eventually
from tests.support.cluster import Sandbox
from tests.support.manifests import claim, pool, request, share, workload
from tests.support.views import findings, gpu_json, promtool, scrape, values

NODE = "node-0"
EXAMPLES = REPOSITORY / "examples/autoscaling"
WHOLE, SHARE = "gpu.nvidia.com", "share.gpu.nvidia.com"


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("metrics"), ["h100:1,h100+mig:1"]) as sandbox:
        yield sandbox


def series(name, labels):
    return name + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"


def assert_gives(tmp_path, query, inputs, expected):
    case = {"expr": query, "eval_time": "3m", "exp_samples": [{"labels": k, "value": v} for k, v in expected.items()]}
    test = {"input_series": [{"series": k, "values": f"{v}x5"} for k, v in inputs.items()], "promql_expr_test": [case]}
    (tmp_path / "case.yaml").write_text(yaml.safe_dump({"tests": [{"interval": "1m", **test}]}))
    promtool("test", "rules", tmp_path / "case.yaml")


def scraped(page, *names):
    """As Prometheus stores them, which is without empty labels."""
    samples = (it for family in text_string_to_metric_families(page) for it in family.samples if it.name in names)
    return {series(it.name, {k: v for k, v in it.labels.items() if v}): it.value for it in samples}


def test_dcgms_series_get_their_pods_back(cluster, tmp_path):
    cluster.apply(
        *workload("a", share("1Gi"), share("1Gi", name="second")),
        *workload("b", share("1Gi")),
        *workload("small", request("1g.10gb")),
        *workload("large", request("3g.40gb")),
    )
    cluster.running(4)
    ours = eventually(lambda: len(found := scraped(scrape(cluster, NODE), "gpu_dra_pod_device")) == 4 and found)
    plain, partitioned = (gpu["uuid"] for gpu in cluster.hardware())
    with Machine(cluster.paths.node(NODE).driver_root).locked() as machine:
        gpu = machine.gpus[1]
        sizes = {number: gpu.profiles[it.profile].slices for number, it in enumerate(gpu.instances) if it.serial}
    # As dcgm-exporter writes them, with the labels of its own pod. Each partition's value is its size.
    target = {"namespace": "gpu-operator", "pod": "dcgm-exporter", "hostname": NODE}
    dcgm = {series("DCGM_FI_DEV_FB_USED", target | {"UUID": plain}): 100}
    for number, size in sizes.items():
        dcgm[series("DCGM_FI_DEV_FB_USED", target | {"UUID": partitioned, "GPU_I_ID": number})] = size
    by_pod, by_device = re.findall(r"```promql\n(.*?)```", (REPOSITORY / "docs/tasks/fleet.md").read_text(), re.DOTALL)
    wanted = {"a": 100, "b": 100, "small": 1, "large": 3}
    expected = {series("", {"namespace": "default", "pod": name}): value for name, value in wanted.items()}
    assert_gives(tmp_path, by_pod, ours | dcgm, expected)
    assert_gives(tmp_path, f"sum({by_device})", ours | dcgm, {"{}": 104})

    exporter = workload("exporter")[1] | {"metadata": {"name": "exporter", "labels": {"app": "nvidia-dcgm-exporter"}}}
    assert findings(cluster, "DCGM") == []
    cluster.apply(exporter | {"spec": {"nodeName": NODE, "containers": [{"name": "c", "image": "none"}]}})
    assert findings(cluster, "DCGM")[0].startswith("warn dcgm-exporter finds partitions only")


def query_of(name):
    *_, scaled = yaml.safe_load_all((EXAMPLES / name).read_text())
    return scaled["spec"]["triggers"][0]["metadata"]["query"]


@pytest.mark.parametrize(("busy", "pending", "holders"), [(0, 0, 0), (0, 3, 1), (2, 0, 2), (2, 1, 3), (20, 1, 23)])
def test_the_holders_query(tmp_path, busy, pending, holders):
    tenants = {
        series("gpu_dra_gpu_tenants", {"pool": "h100", "node": node, "gpu": gpu}): int(node < busy)
        for node in range(busy + 1)
        for gpu in range(2)
    }
    waiting = {series("gpu_dra_pending_pods", {"class": WHOLE, "pod": replica}): pending for replica in "ab"}
    other = {series("gpu_dra_pending_pods", {"class": WHOLE, "pool": "l4"}): 9}
    assert_gives(tmp_path, query_of("node-holders.yaml"), tenants | waiting | other, {"{}": holders})


@pytest.mark.parametrize(("idle", "holders"), [(0, 3), (1, 5), (3, 8), (6, 8)])
def test_the_holders_query_brings_nodes_until_each_pod_of_a_group_could_have_one(tmp_path, idle, holders):
    tenants = {
        series("gpu_dra_gpu_tenants", {"pool": "h100", "node": node, "gpu": gpu}): int(node < 2 and gpu == 0)
        for node in range(2 + idle)
        for gpu in range(2)
    }
    waiting = {series(f"gpu_dra_pending_{name}", {"class": WHOLE}): 6 for name in ("pods", "group_pods")}
    assert_gives(tmp_path, query_of("node-holders.yaml"), tenants | waiting, {"{}": holders})


def test_the_replicas_query(tmp_path):
    used = {"share-6b75-a": 0.25, "share-6b75-b": 0.5, "share-mps-5c84-a": 1}
    inputs = {series("gpu_dra_pod_compute_used_ratio", {"namespace": "default", "pod": k}): v for k, v in used.items()}
    assert_gives(tmp_path, query_of("replicas.yaml"), inputs, {"{}": 0.75})


def karpenter_crd():
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": "karpenter.sh", "scope": "Cluster", "names": {"kind": "NodePool", "plural": "nodepools"}}
    header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return header | {"metadata": {"name": "nodepools.karpenter.sh"}, "spec": spec | {"versions": [version]}}


def test_demand_and_the_outlook_with_no_gpu_node(tmp_path):
    with Sandbox(tmp_path / "sandbox", ["l4:1"]) as cluster:
        cluster.kubectl("label", "node", NODE, "gpu.dra-driver.dev/serve=false", "example.com/node-group=h100")
        eventually(lambda: not cluster.kubectl("get", "gpudevices", "-oname").stdout)
        cluster.apply(pool(name="h100"), claim("unused", [request()]))

        def pending(name, **labels):
            return values(scrape(cluster), f"gpu_dra_pending_{name}", **labels)

        eventually(lambda: pending("pods") == [0] * 7)
        template, gated = workload("gated", request())
        in_pool = {"selectors": [{"cel": {"expression": "device.attributes['gpu.nvidia.com'].pool == 'h100'"}}]}
        cluster.apply(
            template,
            gated | {"spec": gated["spec"] | {"schedulingGates": [{"name": "example.com/queue"}]}},
            *workload("whole", request(count=2)),
            *workload("share", share("10Gi", **in_pool), share("2Gi", name="second", **in_pool)),
            *workload("by-class", request(deviceClassName="h100.pool.gpu.nvidia.com")),
            *workload("nic", request(deviceClassName="nic.example.com")),
        )
        eventually(
            lambda: (
                sum(pending("pods")) == 3
                and len(cluster.kubectl("get", "resourceclaims", "-oname").stdout.split()) == 6
            )
        )
        assert pending("devices", pool="", **{"class": WHOLE}) == [2]
        assert pending("memory_bytes", pool="h100", **{"class": SHARE}) == [12 << 30]
        assert pending("pods", pool="h100") == [0, 1, 0, 1]
        promtool("check", "metrics", input=scrape(cluster))
        assert_gives(
            tmp_path, query_of("node-holders.yaml"), scraped(scrape(cluster), "gpu_dra_pending_pods"), {"{}": 1}
        )

        def outlook():
            return [each for each in gpu_json(cluster, "why whole")["details"] if "autoscaler" in each]

        assert (outlook(), findings(cluster, "Autoscaling")) == ([], [])
        cluster.kubectl("create", "configmap", "-n", "kube-system", "cluster-autoscaler-status")
        assert "no GPU node to copy" in outlook()[0]
        cluster.apply(karpenter_crd())
        eventually(lambda: "Karpenter ignores pods that have claims" in outlook()[0])
        assert findings(cluster, "Autoscaling")[0].startswith("warn no node will come for default/by-class")

        holders, _ = yaml.safe_load_all((EXAMPLES / "node-holders.yaml").read_text())
        cluster.apply(holders | {"spec": holders["spec"] | {"replicas": 2}})
        assert (outlook(), findings(cluster, "Autoscaling")[0][:2]) == ([], "ok")
        cluster.running(1)
        (second,) = eventually(
            lambda: [
                it for it in cluster.pods() if "holders" in it["metadata"]["name"] and "nodeName" not in it["spec"]
            ]
        )
        assert "anti-affinity" in cluster.unschedulable(second["metadata"]["name"])
