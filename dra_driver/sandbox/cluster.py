"""Starting and stopping a sandbox."""

import platform
import shutil
import sys
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from dra_driver.gpu.mps.protocol import MpsPaths
from dra_driver.kube.api import DEVICES, NODES, POOLS, PROFILES, QUOTAS, SLICES, Api
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.names import HOSTNAME_LABEL
from dra_driver.model.common.objects import Object
from dra_driver.sandbox import objects
from dra_driver.sandbox.control_plane import can_get, start_control_plane
from dra_driver.sandbox.driver_root import install_driver
from dra_driver.sandbox.models import SimulatedGpu
from dra_driver.sandbox.paths import NodePaths, SandboxPaths
from dra_driver.sandbox.processes import Processes
from dra_driver.system.serving.sockets import is_listening

_NODE_SIZE = {"cpu": "256", "memory": "2Ti", "ephemeral-storage": "10Ti", "pods": "1000"}


def up(paths: SandboxPaths, nodes: Sequence[Sequence[SimulatedGpu]], gates: Set[str], binaries: Path) -> None:
    """Returns once every node has published its ResourceSlices and pods can be made."""
    with starting(paths) as processes:
        api = start_control_plane(paths, processes, binaries, gates)
        objects.install(api, paths, processes)
        processes.wait_until(
            partial(can_get, api, POOLS, DEVICES, PROFILES, QUOTAS), "the driver's kinds", log="kube-apiserver"
        )
        for number, gpus in enumerate(nodes):
            node = paths.node(f"node-{number}")
            install_driver(node.driver_root, gpus, seed=node.name)
            register_node(api, node)
            start_kubelet(paths, processes, node)
        for node in paths.nodes():
            wait_until_serving(api, processes, node)
        processes.wait_until(partial(objects.webhook_answers, api), "the webhook", log="controller")
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        processes.wait_until(partial(can_get, api, account), "the controller manager", log="kube-controller-manager")


@contextmanager
def starting(paths: SandboxPaths) -> Iterator[Processes]:
    """An empty sandbox to start processes in. A failure leaves the logs and no process."""
    processes = Processes(paths)
    _prepare_directory(paths, processes)
    try:
        yield processes
    except BaseException:
        down(paths)
        raise


def down(paths: SandboxPaths) -> None:
    """Keeps the files, so that logs and hardware can still be read."""
    paths.require()
    Processes(paths).stop()


def start_kubelet(paths: SandboxPaths, processes: Processes, node: NodePaths) -> None:
    command = [sys.executable, "-m", "dra_driver.sandbox.kubelet", str(paths.root), node.name]
    # For its plugin: a sandbox's scheduler has the API server's version.
    version = Api(paths.kubeconfig).get("/version")["gitVersion"]
    processes.start(node.kubelet, ["env", f"SCHEDULER_VERSION={version}", *command], cwd=node.root)


def slices_of(api: Api, node: NodePaths) -> list[Object]:
    return list(api.get(SLICES, fieldSelector=f"spec.nodeName={node.name}")["items"])


def wait_until_serving(api: Api, processes: Processes, node: NodePaths, *, stale: Sequence[Object] = ()) -> None:
    """The slices in `stale`, and the sockets of killed processes, do not count."""
    old = {each["metadata"]["uid"] for each in stale}

    def serves() -> bool:
        slices = [each for each in slices_of(api, node) if each["metadata"]["uid"] not in old]
        complete = bool(slices) and len(slices) == slices[0]["spec"]["pool"]["resourceSliceCount"]
        return (
            complete
            and bool(api.get(DEVICES, fieldSelector=f"status.nodeName={node.name}")["items"])
            and is_listening(MpsPaths(node.state).socket)
            and any(map(is_listening, node.registry.glob("*.sock")))
        )

    processes.wait_until(serves, node.name, log=f"{node.name}-plugin")


def _prepare_directory(paths: SandboxPaths, processes: Processes) -> None:
    present = [entry for entry in paths.entries if entry.exists() or entry.is_symlink()]
    if present and not paths.marker.exists():
        raise DriverError(f"{present[0]} exists and is not a sandbox's; choose another directory")
    if any(map(processes.pid, processes.names())):
        raise DriverError(f"a sandbox already runs in {paths.root}; stop it with `dra-driver sandbox down`")
    if present:
        down(paths)
    for entry in present:
        if entry.is_dir():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    paths.root.mkdir(parents=True, exist_ok=True)
    paths.marker.touch()
    paths.logs.mkdir()
    paths.processes.mkdir()


def register_node(api: Api, node: NodePaths) -> None:
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    labels = {HOSTNAME_LABEL: node.name, "kubernetes.io/os": "linux", "kubernetes.io/arch": architecture}
    ready = {"type": "Ready", "status": "True", "reason": "StandIn", "message": "a stand-in kubelet runs no containers"}
    status = {
        "capacity": _NODE_SIZE,
        "allocatable": _NODE_SIZE,
        "conditions": [ready],
        "nodeInfo": {"kubeletVersion": "stand-in", "containerRuntimeVersion": "none://runs-no-containers"},
    }
    api.request("POST", NODES, {"metadata": {"name": node.name, "labels": labels}, "status": status})
    # A new node is tainted as not ready, and the controller that would lift that is off.
    api.request("PATCH", f"{NODES}/{node.name}", {"spec": {"taints": None}})
