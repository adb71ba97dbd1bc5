"""Usage in every mode, from the simulated NVML through plugin and controller to each view and metric."""

import json
import os
import pty
import re
import signal
import subprocess
import sysconfig
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import yaml

from dra_driver.kube.api import DEVICES, NODES, POOLS, RESOURCE_API
from dra_driver.model.common.errors import DriverError
from dra_driver.planning.metrics.node_metrics import NODE_METRICS
from dra_driver.planning.status.pool_figures import POOL_METRICS
from dra_driver.sandbox.machine import Machine
from tests.support import REPOSITORY, eventually
from tests.support.cluster import Sandbox
from tests.support.manifests import (
    DRIVER,
    claim,
    opaque,
    pool,
    request,
    share,
    share_config,
    template,
    time_slicing,
    workload,
)
from tests.support.views import device, gpu, gpu_json, promtool, scrape, values

NODE, SPARE = "node-0", "node-1"
GIB = 1 << 30
SCRIPTS = Path(sysconfig.get_path("scripts"))
CHEAP = {
    "qos": "low",
    "requests": {"perFP16TFlopsPerHour": "$0.001", "perGBOfVRAMPerHour": "0.01"},
    "limitsOverRequests": "0.5",
}
USUAL = {"requests": {"perFP16TFlopsPerHour": "0.002", "perGBOfVRAMPerHour": "0.02"}}
SLICED = {"oversubscription": {"compute": 200}, "burst": {"memory": 200}}


def on(index):
    return {"selectors": [{"cel": {"expression": f"device.attributes['{DRIVER}'].index == {index}"}}]}


def owned(kind, api, name, **spec):
    _, pod = workload(name, node=NODE)
    labels = {"app": name}
    spec["template"] = {"metadata": {"labels": labels}, "spec": pod["spec"] | spec.pop("pod", {})}
    selector = {} if kind == "Job" else {"selector": {"matchLabels": labels}}
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec | selector}


def trainers():
    """Two pods of an owner whose kind the cluster does not have, with one claim between them."""
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "bert", "uid": "1", "controller": True}
    for name in ("bert-0", "bert-1"):
        _, pod = workload(name, node=NODE)
        pod["metadata"]["ownerReferences"] = [owner]
        pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": "bert"}]
        yield pod


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """GPU 0 is whole, 1 time-sliced, 2 under a pool's MPS daemon and 3 partitioned."""
    with Sandbox(tmp_path_factory.mktemp("top"), ["h100:3,h100+mig:1", "l4:1,gb10:1"]) as cluster, ExitStack() as stack:
        cluster.set_pools(
            pool(
                ["Share"],
                name="sliced",
                node=NODE,
                gpus={"indices": [1]},
                share=SLICED,
                pricing=[CHEAP, USUAL],
                budget={"budgetPerDay": 50},
            ),
            pool(["Share"], name="mps", node=NODE, gpus={"indices": [2]}, share={"strategy": "MPS"}),
        )
        eventually(lambda: [device(cluster, f"{NODE}-gpu-{index}")["offers"] for index in (1, 2)] == [["Share"]] * 2)
        cluster.api.request("POST", "/api/v1/namespaces", {"metadata": {"name": "ml"}})
        eventually(lambda: cluster.kubectl("get", "-n", "ml", "serviceaccount/default", check=False).returncode == 0)
        cluster.apply(claim("bert", [request(**on(0))], [opaque(time_slicing("Long"))]), *trainers(), namespace="ml")
        cluster.apply(
            template("web", [share("10Gi", 30, **on(1))], [opaque(share_config("low", memory="20Gi"))]),
            owned("Deployment", "apps/v1", "web", replicas=2),
            template("chat", [share("20Gi", 25, **on(2))]),
            owned("StatefulSet", "apps/v1", "chat", replicas=1),
            template("batch", [request("3g.40gb")]),
            owned("Job", "batch/v1", "batch", pod={"restartPolicy": "Never"}),
            *workload("waiting", request(count=4)),
        )
        cluster.running(6)
        uids = {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in cluster.pods()}
        cluster.web, machine = (
            sorted(name for name in uids if name.startswith("web")),
            Machine(cluster.paths.node(NODE).driver_root),
        )
        (instance,), (batch,) = machine.instance_ids(3), (name for name in uids if name.startswith("batch"))
        for index, kind, pod, memory, percent in [
            (0, "workload", "bert-0", 30720, 50),
            (0, "workload", "bert-1", 10240, 25),
            (1, "workload", cluster.web[0], 4096, 12),
            (2, "mps", "chat-0", 8192, 20),
            (3, "workload", batch, 16384, 90),
        ]:
            place = instance if index == 3 else -1
            stack.enter_context(
                machine.client(index, kind, place, memory_mib=memory, busy_percent=percent, pod_uid=uids[pod])
            )
        cluster.machine = machine
        eventually(lambda: gpu_json(cluster, "top pod -A")["totals"]["used"]["memoryMiB"] == 69632)
        yield cluster


def amounts(entry):
    return entry["memoryMiB"], entry["computePercent"]


def test_top_node_has_booked_used_and_total_in_every_mode(busy):
    shown = gpu_json(busy, "top node")
    gpus = shown["nodes"][0]["gpus"]
    assert [(each["mode"], *amounts(each["booked"]), *amounts(each["used"])) for each in gpus] == [
        ("Whole", 81043, 100, 40960, 75),
        ("Share", 20480, 60, 4096, 12),
        ("Share", 20480, 25, 8192, 20),
        ("MIG", 40448, 42.86, 16384, None),
    ]
    used = [[amounts(tenant["used"]) for tenant in each["tenants"]] for each in gpus]
    assert used == [[(40960, 75)], [(4096, 12), (0, 0)], [(8192, None)], [(16384, None)]]
    assert (shown["totals"]["gpus"], shown["totals"]["used"]["partial"]) == (6, True)
    assert yaml.safe_load(gpu(busy, "top node -o=yaml").stdout) == shown


def test_each_gpu_is_drawn_within_80_columns(busy):
    lines = gpu(busy, "top node -d").stdout.splitlines()
    assert max(map(len, lines)) <= 80
    rows = [" ".join(line.split()) for line in lines]
    assert "gpu-3 MIG Healthy 39.5Gi 16Gi 79.2Gi 43% unknown 989" in rows
    assert "gpu-1 Idle Healthy 0 unknown unknown 0% 0% unknown" in rows
    whole, _, chat, partitioned, *idle = (row for row in rows if row.startswith("["))
    assert (whole[:13], chat[:11], set("".join(idle))) == ("[a bert-0 +1 ", "[a chat-0 =", set("[.]"))
    assert [part[:7] for part in partitioned.split("|")[1:]] == ["......."] * 3 + ["a batch"]


def test_top_node_selects_by_name_label_and_namespace(busy):
    def names(words):
        return [node["name"] for node in gpu_json(busy, f"top node {words}")["nodes"]]

    assert (names(SPARE), names(f"-l kubernetes.io/hostname!={SPARE}"), names("-l none")) == ([SPARE], [NODE], [])
    assert ("ml/bert-0" in (shown := gpu(busy, "top node -d -n ml").stdout), "default/" in shown) == (True, False)
    assert len({len(line.split()) for line in gpu(busy, "top node -o wide").stdout.splitlines()}) == 1
    with pytest.raises(DriverError, match='there is no node "node0"; did you mean "node-0"'):
        gpu(busy, "top node node0")


def test_pods_and_jobs_are_grouped_by_any_owner(busy):
    def rows(words):
        """Without AGE and IDLE."""
        return [[*cells[:-5], *cells[-4:-1]] for cells in map(str.split, gpu(busy, words).stdout.splitlines()[1:])]

    assert rows("top job -A") == [
        ["default", "Deployment/web", "2/2", "Running", "2x(10Gi,30%)", "20Gi,60%", "4Gi,12%"],
        ["default", "Job/batch", "1/1", "Running", "3g.40gb", "39.5Gi,43%", "16Gi,unknown"],
        ["default", "Pod/waiting", "0/1", "Pending", "4x(whole)", "-", "-"],
        ["default", "StatefulSet/chat", "1/1", "Running", "20Gi,25%", "20Gi,25%", "8Gi,unknown"],
        ["ml", "PyTorchJob/bert", "2/2", "Running", "whole", "79.1Gi,100%", "40Gi,75%"],
        ["TOTAL", "-", "-", "-", "-", "159Gi,228%", "68Gi,87%+"],
    ]
    assert rows("-n ml top pod") == [
        ["PyTorchJob/bert", "bert-0", "Running", "whole", "79.1Gi,100%", "30Gi,50%"],
        ["PyTorchJob/bert", "bert-1", "Running", "whole", "79.1Gi,100%", "10Gi,25%"],
        ["TOTAL", "-", "-", "-", "79.1Gi,100%", "40Gi,75%"],
    ]
    assert [each["name"] for each in gpu_json(busy, "top pod -l app=web")["items"]] == busy.web
    assert (
        gpu(busy, "top pod -n kube-system").stderr == "No pods that ask for GPUs found in the namespace kube-system.\n"
    )


def test_cost_goes_by_the_pools_prices(busy):
    bill = gpu_json(busy, "cost -A")
    found = {each["name"]: each for namespace in bill["namespaces"] for each in namespace["workloads"]}
    low = 989 * 0.001 + 81559 / 1024 * 0.01
    medium = 989 * 0.002 + 81559 / 1024 * 0.02
    web = 2 * (10240 + 0.5 * 10240) / 81043 * low
    idle = 0.3 - 0.06 - 1 / 48  # one uses 12 of the 200% on offer, and the other keeps only its place
    expected = {
        "bert": (1, 0.25, 0, None, None, None),
        "web": (0.3, idle, 1, web, idle * low, medium),
        "batch": (0.5, None, 0, None, None, None),
    }
    for name, figures in expected.items():
        keys = ("gpuHours", "idleGPUHours", "savedGPUHours", "dollars", "idleDollars", "savedDollars")
        assert [found[name][f"{key}PerHour"] for key in keys] == pytest.approx(figures, abs=1e-4)
    assert gpu(busy, "cost -n ml").stdout.splitlines()[1].split() == ["ml", "PyTorchJob/bert", "1.00", "0.25", "0.00"]
    assert gpu_json(busy, "cost -l app=web")["totals"]["dollarsPerHour"] == pytest.approx(web, abs=1e-6)
    assert sum(values(scrape(busy, NODE), "gpu_dra_claim_hourly_cost_dollars")) == pytest.approx(
        bill["totals"]["dollarsPerHour"], abs=1e-6
    )


def test_a_gpu_device_describes_its_gpu_and_belongs_to_its_node(busy):
    found = busy.api.get(f"{DEVICES}/{NODE}-gpu-1")
    (owner,), status = found["metadata"]["ownerReferences"], found["status"]
    assert owner["uid"] == busy.api.get(f"{NODES}/{NODE}")["metadata"]["uid"]
    assert (status["uuid"], status["index"], status["cudaCores"]) == (busy.hardware()[1]["uuid"], 1, 16896)
    figures = [(status[kind]["memoryMiB"], status[kind]["tflops"]) for kind in ("capacity", "virtual", "available")]
    assert figures == [(81559, 989), (81043, 1978), (60563, 1384.6)]
    assert [(each["pods"], each["memoryLimitMiB"], each["qos"]) for each in status["tenants"]] == [
        ([pod], 20480, "low") for pod in busy.web
    ]
    columns = busy.kubectl("get", "gpudevices", "--field-selector=status.pool=sliced", "--no-headers").stdout.split()
    assert columns[5:-1] == ["Healthy", "Share", "2", "81559", "60563", "sliced"]


def test_a_pool_adds_up_its_gpus(busy):
    status = eventually(
        lambda: (it := busy.api.get(f"{POOLS}/sliced")["status"])["booked"]["memoryMiB"] == 20480 and it
    )
    assert (status["phase"], status["nodes"]) == ("Running", {"total": 1, "ready": 1, "notReady": 0})
    assert [status[kind]["tflops"] for kind in ("total", "virtual", "booked", "available")] == [
        989,
        1978,
        593.4,
        1384.6,
    ]
    assert status["used"].keys() == {"memoryMiB", "tflops"}
    eventually(lambda: values(scrape(busy), "gpu_dra_pool_tflops", pool="sliced", kind="used") == [118.7])
    assert values(scrape(busy), "gpu_dra_pool_budget_dollars") == [50]


def test_each_claim_is_told_what_was_set_up(busy):
    def setup(prefix):
        claims = busy.api.get(f"{RESOURCE_API}/resourceclaims")["items"]
        status = next(each["status"] for each in claims if each["metadata"]["name"].startswith(prefix))
        (entry,), (result,) = status["devices"], status["allocation"]["devices"]["results"]
        assert (entry["device"], entry.get("shareID")) == (result["device"], result.get("shareID"))
        return entry["data"]

    assert setup("batch")["uuid"] == busy.hardware()[3]["partitions"][0]["uuid"]
    assert (setup("bert")["strategy"], setup("bert")["timeSlice"]) == ("TimeSlicing", "Long")
    assert (setup("web")["limits"], setup("web")["qos"]) == ({"memory": "20Gi"}, "low")
    assert setup("chat")["mps"] == {"daemon": "pool", "memory": "20Gi", "computePercent": 25}


def test_neither_load_nor_a_new_budget_rewrites_anything(busy):
    def versions(*paths):
        return [each["metadata"]["resourceVersion"] for path in paths for each in busy.api.get(path)["items"]]

    written = (DEVICES, f"{RESOURCE_API}/resourceclaims", f"{RESOURCE_API}/resourceslices")
    eventually(lambda: busy.api.get(f"{POOLS}/mps")["status"]["booked"]["memoryMiB"])
    before = versions(*written, POOLS)
    for memory in (9000, 30000):
        with busy.machine.client(1, "workload", memory_mib=memory, busy_percent=70):
            eventually(
                lambda m=memory: gpu_json(busy, "top node")["nodes"][0]["gpus"][1]["used"]["memoryMiB"] == 4096 + m
            )
    assert versions(*written, POOLS) == before
    before = versions(*written[:2])
    busy.api.request("PATCH", f"{POOLS}/mps", {"spec": {"budget": {"budgetPerMonth": 1}}})
    eventually(lambda: busy.is_up_to_date("mps"))
    busy.api.request("PATCH", f"{POOLS}/mps", {"spec": {"budget": None}})
    eventually(lambda: gpu_json(busy, "top pod -A")["totals"]["used"]["memoryMiB"] == 69632)
    assert versions(*written[:2]) == before


def test_metrics_pass_promtool_and_leave_out_what_is_unknown(busy):
    page = scrape(busy, NODE)
    for each in (page, scrape(busy, SPARE), scrape(busy)):
        promtool("check", "metrics", input=each)
    only_where_suspending = ["suspended_bytes", "suspensions_total", "resume_seconds", "memory_wait_seconds"]
    assert [it.removeprefix("gpu_dra_claim_") for it in NODE_METRICS if not values(page, it)] == only_where_suspending
    assert [name for name in POOL_METRICS if not values(scrape(busy), name)] == []
    assert values(page, "gpu_dra_gpu_compute_used_ratio") == [0.75, 0.12, 0.2]
    assert values(page, "gpu_dra_claim_compute_used_ratio") == [0.75, 0.12, 0]
    assert values(page, "gpu_dra_pod_memory_used_bytes") == [each * GIB for each in (30, 10, 4, 0, 8, 16)]
    assert values(page, "nvidia_dra_prepared_devices", driver=DRIVER, node=NODE) == [4, 1]
    assert values(page, "nvidia_dra_requests_total", driver=DRIVER, operation="prepare") == [5]
    assert values(page, "nvidia_dra_request_duration_seconds_bucket", operation="prepare", le="12.8") == [5]
    assert values(page, "nvidia_dra_node_prepare_errors_total", error_type="prepare_devices") == [0]
    first = values(page, "gpu_dra_pool_cost_dollars_total", pool="sliced")
    eventually(lambda: values(scrape(busy, NODE), "gpu_dra_pool_cost_dollars_total", pool="sliced") > first)


def test_the_docs_the_rules_and_the_dashboard_name_metrics_that_exist(busy):
    served = {line.split()[2] for line in (scrape(busy, NODE) + scrape(busy)).splitlines() if line.startswith("# TYPE")}
    ours = {name for name in served if not name.startswith("process_")}

    def named(path):
        return {
            name.removesuffix("_bucket")
            for name in re.findall(r"\b(?:gpu|nvidia)_dra_\w+[a-z]\b", (REPOSITORY / path).read_text())
        }

    assert named("docs/reference/metrics.md") == ours
    for file in ("rules.yaml", "dashboard.json"):
        assert set() < named(f"charts/gpu-dra-driver/files/monitoring/{file}") <= ours


def on_a_terminal(cluster, *words, **variables):
    leader, follower = pty.openpty()
    environment = {key: value for key, value in os.environ.items() if key != "NO_COLOR"} | {"TERM": "xterm"} | variables
    subprocess.run([cluster.paths.kubectl, "gpu", *words], stdout=follower, env=environment, check=True)
    os.close(follower)
    shown = b""
    with suppress(OSError):
        while part := os.read(leader, 1 << 16):
            shown += part
    os.close(leader)
    return shown.decode()


def test_colour_is_only_for_terminals_that_want_it(busy):
    assert "\x1b[" in on_a_terminal(busy, "top", "node", SPARE)
    plain = on_a_terminal(busy, "top", "node", SPARE, NO_COLOR="1").replace("\r", "")
    assert plain == busy.kubectl("gpu", "top", "node", SPARE).stdout
    assert ("\x1b" in plain, "TOTAL" in plain) == (False, True)


@pytest.mark.parametrize("end", ["interrupt", "closed pipe"])
def test_watch_refreshes_and_ends_quietly(busy, end):
    command = [busy.paths.kubectl, "gpu", "top", "node", "--watch", "--interval=0.1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        for _ in range(3):
            assert next(line for line in process.stdout if line.startswith("TOTAL"))
        process.send_signal(signal.SIGINT) if end == "interrupt" else process.stdout.close()
        assert process.stderr.read() == ""


def test_contexts_and_their_namespaces_are_honoured(busy, tmp_path):
    other = tmp_path / "other"
    context = {"name": "team", "context": {"cluster": "sandbox", "user": "sandbox", "namespace": "ml"}}
    other.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", "contexts": [context]}))
    environment = os.environ | {"KUBECONFIG": f"{busy.paths.kubeconfig}:{tmp_path / 'absent'}:{other}"}

    def run(*words):
        return subprocess.run(
            [SCRIPTS / "kubectl-gpu", *words], env=environment, capture_output=True, text=True, check=False
        )

    assert run("--context", "team", "top", "job").stdout.splitlines()[1].startswith("PyTorchJob/bert")
    assert (
        run("why", "x", "--context=teem").stderr
        == 'error: the kubeconfig has no context "teem"; with --context, did you mean "team"?\n'
    )
    other.write_text("contexts: [")
    assert run("doctor").stderr.startswith("error: cannot read the kubeconfig")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            "gpu ",
            [
                "why",
                "doctor",
                "cost",
                "rightsize",
                "defrag",
                "quota",
                "selftest",
                "top",
                "cordon",
                "uncordon",
                "drain",
                "suspend",
                "resume",
                "bundle",
            ],
        ),
        ("gpu top ", ["node", "job", "pod"]),
        ("gpu top node node-", [NODE, SPARE]),
        ("gpu why -n ml ", ["bert-0", "bert-1"]),
        ("gpu cost -o y", ["yaml"]),
        ("gpu doctor --con", ["--context"]),
        ("gpu top pod --context ", ["sandbox"]),
    ],
)
def test_kubectl_completes(busy, words, expected):
    *offered, directive = busy.kubectl("__complete", *words.split(" ")).stdout.splitlines()
    assert (sorted(line.split("\t")[0] for line in offered), directive) == (sorted(expected), ":4")
