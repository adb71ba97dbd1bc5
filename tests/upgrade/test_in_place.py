"""Pods that the first release prepared outlive an upgrade. The tests share one cluster, and run in order.

The real helm installs each chart. The test runs each release's processes in place of the chart's pods, under the
chart's accounts.
"""

import json
import re
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from dra_driver.kube.api import DEVICES, RESOURCE_API, namespaced
from dra_driver.model.common.names import TRANSLATE_LABEL
from dra_driver.sandbox import reports
from dra_driver.sandbox.cluster import register_node
from dra_driver.sandbox.control_plane import free_port
from dra_driver.sandbox.driver_root import install_driver
from dra_driver.sandbox.kubelet.daemons import plugin_command, supervisor_command
from dra_driver.sandbox.kubelet.runtime import environment_for
from dra_driver.sandbox.models import parse_gpus
from dra_driver.sandbox.processes import Processes
from dra_driver.system.concurrency.waiting import wait_for
from tests.support import REPOSITORY, eventually, helm, nvidia, views
from tests.support.cluster import Sandbox
from tests.support.limiter import OUT_OF_MEMORY, Client
from tests.support.manifests import DRIVER, mps, opaque, pool, request, share, time_slicing, workload
from tests.support.teams import gpu_quota

NODE = "node-0"
GPUS = "l4:6,h100:1,h100+mig:1"
CHANGING_CALLS = (
    "nvmlDeviceSetMigMode",
    "nvmlDeviceSetComputeMode",
    "set_time_slice",
    "nvmlDeviceCreateGpuInstance",
    "nvmlDeviceCreateGpuInstanceWithPlacement",
    "nvmlGpuInstanceCreateComputeInstance",
    "nvmlComputeInstanceDestroy",
    "nvmlGpuInstanceDestroy",
)
MANY = 1_000_000
KUBELET_WITHOUT_DAEMONS = """
import sys, pathlib
from dra_driver.sandbox.kubelet.__main__ import NodeDaemons, SandboxPaths, run
paths = SandboxPaths(pathlib.Path(sys.argv[1]))
run(paths, paths.nodes()[0], NodeDaemons({}))
"""


def on_gpu(index, **fields):
    return {"selectors": [{"cel": {"expression": f"device.attributes['{DRIVER}'].index == {index}"}}], **fields}


def partition(profile, index):
    asked = request(profile)
    asked["exactly"]["selectors"] += on_gpu(index)["selectors"]
    return asked


PRICED = {
    "pricing": [{"requests": {"perFP16TFlopsPerHour": "0.01", "perGBOfVRAMPerHour": "0.01"}}],
    "budget": {"budgetPerDay": 100},
}
POOLS = [
    pool(["Share"], name="enforced", gpus={"indices": [2]}, share={"enforce": ["memory", "compute"]}, **PRICED),
    pool(["Share"], name="mps", gpus={"indices": [4]}, share={"strategy": "MPS"}),
    pool(["Whole", "MIG"], name="switched", gpus={"indices": [6]}),
]
WORKLOADS = {
    "whole": workload("whole", request(**on_gpu(0))),
    "time-sliced": workload("time-sliced", request(**on_gpu(1)), config=[opaque(time_slicing("Long"))]),
    "share": workload("share", share("4Gi", 25, **on_gpu(2))),
    "mps": workload("mps", request(**on_gpu(3)), config=[opaque(mps(threads=50, limit="2Gi"))]),
    "share-of-mps": workload("share-of-mps", share("2Gi", 10, **on_gpu(4))),
    "mig": workload("mig", partition("2g.20gb", 6)),
    "mps-on-mig": workload("mps-on-mig", partition("3g.40gb", 7), config=[opaque(mps("MigDeviceConfig"))]),
}


def access(container):
    """Its devices, its share's files and its MPS daemon. A new prepare may change the list of NVIDIA's own files."""
    mounts = {path: each["hostPath"] for path, each in container["mounts"].items() if re.search("/shares/|mps$", path)}
    variables = {name: value for name, value in container["env"].items() if name.startswith("CUDA_")}
    return container["devices"], container["deviceNodes"], mounts, variables


class Installation:
    def __init__(self, cluster):
        self.cluster = cluster
        self.node = cluster.paths.node(NODE)
        self.machine = install_driver(self.node.driver_root, parse_gpus(GPUS), seed=NODE)
        self.processes = Processes(cluster.paths)
        self.webhook_port = free_port()
        register_node(cluster.api, self.node)
        self.start_kubelet()

    def start(self, name, tree, command):
        """`python -m` takes the package from its working directory."""
        self.processes.start(name, command, cwd=tree)

    def stop(self, name):
        psutil.Process(self.processes.pid(name)).terminate()
        eventually(lambda: not self.processes.pid(name))

    def start_kubelet(self):
        self.start(
            self.node.kubelet, self.node.root, [sys.executable, "-c", KUBELET_WITHOUT_DAEMONS, self.cluster.paths.root]
        )

    def kubeconfig(self, component):
        return self.cluster.kubeconfig_for(helm.pod_token(self.cluster, component, NODE))

    def install(self, release, tree):
        """The chart, then the controller, then a plugin beside any that runs."""
        values = {"webhook": {"servicePort": self.webhook_port}}
        helm.install(self.cluster, values, chart=tree / "charts/gpu-dra-driver")
        if release == "new":
            self.stop("old-controller")
        self.controller_port = free_port()
        self.start(f"{release}-controller", tree, self.controller_command())
        self.plugin_port = free_port()
        command = plugin_command(self.node, self.kubeconfig("plugin"))
        if release == "old":
            command.remove("--no-cap-ledgers")
        command += [f"--instance={release}", "--switch-mig-mode", f"--metrics-port={self.plugin_port}"]
        registrations = self.log(self.node.kubelet).count("registered plugin")
        self.start(f"{release}-plugin", tree, command)
        eventually(lambda: self.log(self.node.kubelet).count("registered plugin") > registrations)

    def controller_command(self):
        """On the Service's own address, in kube-proxy's place."""
        get = self.cluster.api.get
        deployment = get(namespaced("/apis/apps/v1", helm.NAMESPACE, "deployments", f"{helm.NAME}-controller"))
        self.address = get(namespaced("/api/v1", helm.NAMESPACE, "services", f"{helm.NAME}-webhook"))["spec"][
            "clusterIP"
        ]
        return [
            *(sys.executable, "-m", "dra_driver"),
            *deployment["spec"]["template"]["spec"]["containers"][0]["args"],
            f"--kubeconfig={self.kubeconfig('controller')}",
            f"--namespace={helm.NAMESPACE}",
            f"--address={self.address}",
            f"--port={self.webhook_port}",
            f"--probe-port={free_port()}",
            f"--metrics-port={self.controller_port}",
        ]

    def log(self, name):
        return self.processes.log(name).read_text()

    def pods(self):
        return {
            pod["metadata"]["name"]: pod for pod in self.cluster.pods() if pod["metadata"]["namespace"] == "default"
        }

    def containers(self):
        return {each["pod"]: each for each in reports.containers(self.cluster.paths) if each["namespace"] == "default"}

    def run(self, *workloads):
        """It tries again while the webhook, which fails closed, is starting."""
        objects = [each for pair in workloads for each in pair]
        eventually(lambda: self.cluster.apply(*objects, check=False).returncode == 0)
        names = {pod["metadata"]["name"] for _, pod in workloads}
        eventually(lambda: names <= {name for name, pod in self.pods().items() if pod["status"]["phase"] == "Running"})

    def tenants(self):
        return sum(len(each["status"]["tenants"]) for each in self.cluster.api.get(DEVICES)["items"])

    def count_changing_calls(self):
        """A fault with no error only counts."""
        for call in CHANGING_CALLS:
            self.machine.inject(call, times=MANY)

    def changing_calls(self):
        with self.machine.locked() as machine:
            counts = [MANY - fault.times for fault in machine.faults[0 : len(CHANGING_CALLS)]]
        return {call: count for call, count in zip(CHANGING_CALLS, counts, strict=True) if count}

    def state(self):
        """All that an upgrade must leave as it is."""
        claims = self.cluster.api.get(namespaced(RESOURCE_API, "default", "resourceclaims"))["items"]
        return {
            "pods": {name: (pod["metadata"]["uid"], pod["status"]["phase"]) for name, pod in self.pods().items()},
            "allocations": {each["metadata"]["uid"]: each["status"]["allocation"] for each in claims},
            "containers": {name: access(each) for name, each in self.containers().items()},
            "hardware": self.cluster.hardware(),
            "instances": [self.machine.instance_ids(gpu) for gpu in (6, 7)],
            "MPS daemons": reports.mps_daemons(self.node),
            "supervisor": self.processes.pid("old-supervisor"),
        }

    def start_cuda_client(self, stack, pod, gpu):
        """A process with what that pod's container has."""
        directory = self.node.root / f"container-{pod}"
        directory.mkdir()
        environment = environment_for(directory, self.containers()[pod], self.machine.report()[gpu]["uuid"])
        command = [sys.executable, "-P", REPOSITORY / "tests/support/cuda_client.py"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = stack.enter_context(subprocess.Popen(command, env=environment, text=True, **pipes))
        stack.callback(process.kill)
        client = Client(process)
        assert client.start() is None
        return client

    def metric_names(self):
        token = json.loads(self.cluster.paths.kubeconfig.read_text())["users"][0]["user"]["token"]
        addresses = (f"127.0.0.1:{self.plugin_port}", f"{self.address}:{self.controller_port}")
        pages = [views.fetch(f"https://{address}/metrics", token).data.decode() for address in addresses]
        families = [family for page in pages for family in text_string_to_metric_families(page)]
        return {family.name + "_total" * (family.type == "counter") for family in families}


def offers_usable_memory(cluster):
    """Tells whose slices these are: the first release had no such capacity."""
    return "usableMemory" in cluster.offered(NODE).get("gpu-5", {}).get("capacity", ())


@pytest.fixture(scope="module")
def upgraded(released, tmp_path_factory):
    subprocess.run(
        ["make", "-s", "-C", released / "native/limiter", f"OUT={released}/dra_driver/gpu/limiter/built"], check=True
    )
    with Sandbox(tmp_path_factory.mktemp("upgrade"), []) as cluster, ExitStack() as stack:
        it = Installation(cluster)
        it.idle = cluster.hardware()
        it.start("old-supervisor", released, supervisor_command(it.node))
        it.install("old", released)
        cluster.set_pools(*POOLS)
        it.run(*WORKLOADS.values())
        eventually(lambda: it.tenants() == len(WORKLOADS))
        it.cuda = it.start_cuda_client(stack, "share", 2)
        assert it.cuda.take(3072) is None
        assert not offers_usable_memory(cluster)
        it.before = it.state()
        it.count_changing_calls()

        it.install("new", REPOSITORY)
        it.stop("old-plugin")
        eventually(lambda: offers_usable_memory(cluster))
        eventually(lambda: all(cluster.is_up_to_date(each["metadata"]["name"]) for each in POOLS))
        yield it


def test_the_first_release_set_up_every_mode(upgraded):
    gpus = upgraded.before["hardware"]
    assert gpus[1]["timeSlice"] == "Long"
    assert gpus[3]["computeMode"] == "EXCLUSIVE_PROCESS"
    assert [gpu["index"] for gpu in gpus if gpu["mpsDaemons"]] == [3, 4, 7]
    assert [each["profile"] for gpu in gpus for each in gpu["partitions"]] == ["2g.20gb", "3g.40gb"]
    assert (upgraded.idle[6]["migMode"], gpus[6]["migMode"]) == (False, True)


def test_the_pods_run_and_the_hardware_is_untouched(upgraded):
    assert upgraded.changing_calls() == {}
    assert upgraded.state() == upgraded.before
    assert upgraded.tenants() == len(WORKLOADS)


def test_a_running_process_keeps_its_memory_and_its_limit(upgraded):
    assert upgraded.cuda.take(1024) == OUT_OF_MEMORY
    assert upgraded.cuda.take(256) is None
    assert upgraded.machine.memory_used(2) >> 20 > 3072 + 256


def test_a_restarted_kubelet_has_the_old_claims_prepared_again_with_no_change(upgraded):
    upgraded.stop(upgraded.node.kubelet)
    starts = upgraded.log(upgraded.node.kubelet).count('"pod": "default/')
    upgraded.start_kubelet()
    eventually(lambda: upgraded.log(upgraded.node.kubelet).count('"pod": "default/') >= starts + len(WORKLOADS))
    assert upgraded.state() == upgraded.before
    assert upgraded.changing_calls() == {}


def test_new_pods_run_beside_the_old_ones_with_the_old_supervisor(upgraded):
    upgraded.run(
        workload("new-share", share("4Gi", 25, **on_gpu(2))),
        workload("new-share-of-mps", share("2Gi", 10, **on_gpu(4))),
        workload("new-mig", partition("1g.10gb", 6)),
        workload("new-mps", request(**on_gpu(5)), config=[opaque(mps(threads=20))]),
    )
    daemons = reports.mps_daemons(upgraded.node)
    assert upgraded.before["MPS daemons"].items() < daemons.items()
    assert len(daemons) == 4
    for pod, threads in {"mps": "50.0", "new-mps": "20.0"}.items():
        container = upgraded.containers()[pod]
        pipe = container["mounts"][container["env"]["CUDA_MPS_PIPE_DIRECTORY"]]["hostPath"]
        answer = nvidia.mps_control(upgraded.node.driver_root, pipe, "get_default_active_thread_percentage")
        assert answer.stdout.strip() == threads


def test_every_metric_of_the_first_releases_docs_is_served(upgraded, released):
    documented = set(re.findall(r"`((?:gpu|nvidia)_dra_\w+)`", (released / "docs/metrics.md").read_text()))
    assert len(documented) > 30
    upgraded.cluster.apply(*workload("waiting", share("20Gi", deviceClassName=f"enforced.pool.{DRIVER}")))
    uid = upgraded.pods()["share"]["metadata"]["uid"]
    with upgraded.machine.client(2, "workload", memory_mib=100, busy_percent=10, pod_uid=uid):
        wait_for(lambda: documented <= upgraded.metric_names(), 60, every=0.5)
        assert documented - upgraded.metric_names() == set()


def test_the_api_server_takes_the_first_releases_examples(upgraded, released):
    upgraded.cluster.kubectl("label", "namespace", "default", f"{TRANSLATE_LABEL}=true")
    for path in (released / "examples").rglob("*.yaml"):
        # Kueue and KEDA are not installed.
        objects = [each for each in yaml.safe_load_all(path.read_text()) if "kind" in each]
        objects = [each for each in objects if not re.search("kueue|keda", each["apiVersion"])]
        for each in objects:
            each["metadata"]["name"] += "-example"
        if objects:
            upgraded.cluster.kubectl("create", "--dry-run=server", "-f", "-", input=yaml.safe_dump_all(objects))


@pytest.mark.parametrize("major", [3, 4])
def test_going_back_is_refused_before_anything_changes(upgraded, released, major):
    cluster = upgraded.cluster
    cluster.kubectl("patch", "gpupool", "mps", "--type=merge", '-p={"spec":{"overrunPolicy":"Report"}}')
    cluster.apply(gpu_quota("other", {"compute": 100}))

    def history():
        return helm.helm("history", helm.NAME, "-ojson", cluster=cluster).stdout

    def refusal(*words):
        result = helm.helm(*words, cluster=cluster, major=major, check=False)
        assert result.returncode == 1
        return result.stderr

    before = history()
    eventually(lambda: "GPUQuotas: 1." in refusal("rollback", helm.NAME, "1"))
    for said in (refusal("rollback", helm.NAME, "1"), refusal("upgrade", helm.NAME, released / "charts" / helm.NAME)):
        assert "Pods that hold GPUs: 11. It cannot read their nodes' records" in said
        assert "Unallocated claims for shares: 1." in said
        assert "GPUPools with newer settings: 1. It would drop these. Remove overrunPolicy first." in said
    assert history() == before
    cluster.kubectl("delete", "gpuquota", "other")


def test_nothing_is_left_once_the_pods_have_ended(upgraded):
    cluster = upgraded.cluster
    upgraded.cuda.kill()
    cluster.kubectl("delete", "pods", "--all")
    eventually(lambda: not cluster.api.get(f"{RESOURCE_API}/resourceclaims")["items"])
    eventually(lambda: not cluster.leftovers() and not upgraded.tenants())
    assert cluster.hardware() == upgraded.idle
    assert reports.mps_daemons(upgraded.node) == {}
    # So the count above could have seen each kind of change.
    assert upgraded.changing_calls().keys() == set(CHANGING_CALLS) - {"nvmlDeviceCreateGpuInstance"}
    assert not any("Traceback" in upgraded.log(name) for name in ("new-plugin", "new-controller", "old-supervisor"))
