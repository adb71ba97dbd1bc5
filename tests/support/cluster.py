"""A sandbox, driven through the commands that users have."""

import json
import subprocess
import uuid

import psutil

from dra_driver.kube.api import POOLS, Api, ApiError, namespaced
from dra_driver.model.kube.cluster import parse_gates
from dra_driver.sandbox import reports
from dra_driver.sandbox.binaries import control_plane_binaries
from dra_driver.sandbox.cluster import starting
from dra_driver.sandbox.control_plane import start_control_plane
from dra_driver.sandbox.paths import SandboxPaths
from dra_driver.sandbox.processes import Processes
from tests.support import dra_driver, eventually, gpus


class Sandbox:
    def __init__(self, directory, nodes, gates="all", aliases=()):
        """Without nodes it is a bare control plane, with nothing of the driver's in it."""
        self.paths = SandboxPaths(directory)
        self._nodes = nodes
        self.gates = gates
        self._aliases = aliases

    def __enter__(self):
        if self._nodes:
            nodes = (f"--node={node}" for node in self._nodes)
            dra_driver("sandbox", "up", "--dir", self.paths.root, f"--gates={self.gates}", *nodes)
        else:
            with starting(self.paths) as processes:
                gates = parse_gates(self.gates)
                start_control_plane(self.paths, processes, control_plane_binaries(), gates, aliases=self._aliases)
        self.api = Api(self.paths.kubeconfig)
        return self

    def __exit__(self, *_):
        dra_driver("sandbox", "down", "--dir", self.paths.root)

    def kubectl(self, *arguments, check=True, **options):
        command = [self.paths.kubectl, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120, **options)
        assert not check or result.returncode == 0, result.stderr
        return result

    def kubeconfig_for(self, token):
        config = json.loads(self.paths.kubeconfig.read_text())
        config["users"][0]["user"]["token"] = token.strip()
        path = self.paths.control_plane / f"{uuid.uuid4()}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def api_as(self, token):
        return Api(self.kubeconfig_for(token))

    def apply(self, *objects, namespace="default", check=True):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return self.kubectl("apply", "-n", namespace, "-f", "-", input=listed, check=check)

    def conditions(self, pool):
        """By type. Empty until they are about the pool's present spec."""
        found = self.api.get(f"{POOLS}/{pool}")
        conditions = found.get("status", {}).get("conditions", ())
        return {
            each["type"]: each for each in conditions if each["observedGeneration"] == found["metadata"]["generation"]
        }

    def is_up_to_date(self, pool):
        conditions = self.conditions(pool)
        return conditions and conditions["Ready"]["reason"] != "NoGPUs" and conditions["Updating"]["status"] == "False"

    def set_pools(self, *pools):
        """Returns once their GPUs, which must be idle, are offered as they say."""
        self.apply(*pools)
        eventually(lambda: all(self.is_up_to_date(each["metadata"]["name"]) for each in pools))

    def restart_api_server(self, gate, enabled):
        self.restart_api_server_with(f"--feature-gates={gate}={str(enabled).lower()}")

    def restart_api_server_with(self, flag):
        processes = Processes(self.paths)
        server = psutil.Process(processes.pid("kube-apiserver"))
        command = [*server.cmdline(), flag]
        server.kill()
        eventually(lambda: not processes.pid("kube-apiserver"))

        def is_ready():
            # One that finds the port still taken ends at once.
            if not processes.pid("kube-apiserver"):
                processes.start("kube-apiserver", command, cwd=self.paths.control_plane)
            return self.kubectl("get", "--raw=/readyz", check=False).returncode == 0

        eventually(is_ready)

    def stop_controller(self, name="controller"):
        """By SIGKILL. Gives its command."""
        command = self.controller_command(name)
        Processes(self.paths).kill(name)
        return command

    def controller_command(self, name="controller"):
        return psutil.Process(Processes(self.paths).pid(name)).cmdline()

    def start_controller(self, command, name="controller"):
        Processes(self.paths).start(name, command, cwd=self.paths.control_plane)

    def pods(self):
        return self.api.get("/api/v1/pods")["items"]

    def hardware(self):
        return reports.hardware(self.paths)

    def slices(self, node):
        return self.api.get("/apis/resource.k8s.io/v1/resourceslices", fieldSelector=f"spec.nodeName={node}")["items"]

    def offered(self, node):
        """The node's devices by name, once its slices agree with each other."""

        def complete():
            found = self.slices(node)
            described = {json.dumps(each["spec"]["pool"]) for each in found}
            return len(described) == 1 and len(found) == found[0]["spec"]["pool"]["resourceSliceCount"] and found

        return gpus.devices(eventually(complete))

    def running(self, count):
        """Waits for that many running pods, and gives what each container got by pod and container name."""
        eventually(lambda: sum(pod["status"]["phase"] == "Running" for pod in self.pods()) == count)
        return {(each["pod"], each["container"]): each for each in reports.containers(self.paths)}

    def unschedulable(self, name, namespace="default", reason="Unschedulable"):
        """Waits for the scheduler's verdict that the pod fits nowhere, and gives its words."""

        def verdict():
            conditions = self.api.get(namespaced("/api/v1", namespace, "pods", name))["status"].get("conditions", ())
            return next((each for each in conditions if each["status"] == "False"), None)

        condition = eventually(verdict)
        assert reason in (None, condition["reason"]), condition
        return condition["message"]

    def refusal(self, name, saying=""):
        selector = f"involvedObject.name={name},reason=FailedPrepareDynamicResources"

        def messages():
            events = self.api.get("/api/v1/events", fieldSelector=selector)["items"]
            return [event["message"] for event in events if saying in event["message"]]

        return eventually(messages)[0]

    def clear(self):
        """Deletes all workloads, and waits until the scheduler has every device back."""
        kinds = "deployments,statefulsets,jobs,resourcequotas,pods,resourceclaimtemplates,resourceclaims"
        self.kubectl("delete", kinds, "--all", "--all-namespaces", "--wait=false")

        def gone():
            for pod in self.pods():
                if "deletionTimestamp" not in pod["metadata"]:
                    self.kubectl("delete", "pods", "--all", "--all-namespaces", "--wait=false")
                return False
            return not self.api.get("/apis/resource.k8s.io/v1/resourceclaims")["items"]

        eventually(gone)

    def leftovers(self):
        return [path for node in self.paths.nodes() for path in leftovers(node)]


def refusal(api, *request):
    try:
        api.request(*request)
    except ApiError as error:
        return str(error)
    return None


def leftovers(node):
    return [
        *node.cdi.glob("*"),
        *node.state.glob("gpus/*"),
        *node.cdi.parent.glob("gpu-dra-driver/*/*"),
        *node.state.glob("mps/*"),
        *node.state.glob("limiter/*/*"),
    ]
