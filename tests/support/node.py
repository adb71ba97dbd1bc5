"""The real plugin and supervisor on simulated GPUs. The test plays scheduler and kubelet."""

import hashlib
import json
import shutil
import socket
import subprocess
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from dra_driver.kube.api import NODES, POOLS, RESOURCE_API, ApiError, namespaced
from dra_driver.node.protocol import dra_pb2
from dra_driver.sandbox import reports
from dra_driver.sandbox.driver_root import install_driver
from dra_driver.sandbox.kubelet.daemons import plugin_command, supervisor_command
from dra_driver.sandbox.kubelet.plugins import Plugins
from dra_driver.sandbox.kubelet.runtime import resolve_cdi
from dra_driver.sandbox.models import parse_gpus
from dra_driver.sandbox.paths import NodePaths
from dra_driver.system.concurrency.locks import Locks
from dra_driver.system.serving.sockets import socket_address
from tests.support import cluster, eventually, manifests, nvidia


def booked(device, **amounts):
    """What the scheduler writes for a share of `device`."""
    consumed = {"usableMemory": "0", "compute": "0", "shares": "1"} | amounts
    return {"device": device, "consumedCapacity": consumed, "shareID": str(uuid.uuid4())}


@contextmanager
def listening(path):
    """The file stays afterwards, as that of a killed plugin does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as server, socket_address(path) as address:
        server.bind(address)
        server.listen(4096)
        yield


def _popen(command, log):
    with log.open("ab") as output:
        return subprocess.Popen(command, stdout=output, stderr=output)


class _OneSocket(NamedTuple):
    registry: Path
    mark: str

    def glob(self, pattern):
        return (path for path in self.registry.glob(pattern) if self.mark in path.name)


class Node:
    def __init__(self, sandbox, workspace, gpus, *, quiet=False):
        self.sandbox = sandbox
        self.api = sandbox.api
        self._quiet = quiet
        self.name = f"n{uuid.uuid4().hex[:8]}"
        self.paths = NodePaths(workspace / self.name)
        self.machine = install_driver(self.paths.driver_root, parse_gpus(gpus), seed="node")
        self.driver = manifests.DRIVER
        self.plugin = self.supervisor = None
        self.launcher = _popen
        self.checks_limiter = False
        """Off, since it would change what a context costs at a moment that no test chooses."""
        self._processes = []

    def __enter__(self):
        labels = {"kubernetes.io/hostname": self.name}
        self.api.request("POST", NODES, {"metadata": {"name": self.name, "labels": labels}})
        return self

    def __exit__(self, error, *_):
        self._kill_all()
        self.set_pool(None)
        # Beyond one page of claims, later tests' plugins would find only those that have pods.
        claims = namespaced(RESOURCE_API, "default", "resourceclaims")
        self.api.request("DELETE", claims, query={"labelSelector": f"node={self.name}"})
        self.api.request("DELETE", f"{NODES}/{self.name}")
        if error or not self._quiet:
            print(self.log)

    def _kill_all(self):
        for process in self._processes:
            process.kill()
            process.wait()
        for pid in reports.mps_daemons(self.paths):
            with suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()

    def spawn(self, command):
        self._processes = [process for process in self._processes if process.poll() is None]
        self._processes.append(self.launcher(command, self.paths.root / "log"))
        return self._processes[-1]

    def launch(self, *arguments):
        self._arguments = arguments
        command = plugin_command(self.paths, str(self.sandbox.paths.plugin_kubeconfig))
        self.plugin = self.spawn([*command, *([] if self.checks_limiter else ["--no-check-limiter"]), *arguments])

    def start(self, *arguments):
        """Returns once the plugin has registered."""
        self.launch(*arguments)
        self.kubelet = Plugins(self.paths.registry)
        eventually(lambda: self.kubelet.discover() or self.kubelet.has(self.driver) or self.plugin.poll() is not None)
        assert self.plugin.poll() is None, self.log

    def start_instance(self, name, *arguments):
        """One of several plugins: its process, and a kubelet that calls no other."""
        self.launch(f"--instance={name}", *arguments)
        kubelet = Plugins(_OneSocket(self.paths.registry, hashlib.sha256(name.encode()).hexdigest()[:8]))
        eventually(lambda: kubelet.discover() or kubelet.has(self.driver))
        return self.plugin, kubelet

    def start_supervisor(self, command=None):
        starts = self.log.count("supervising MPS daemons")
        self.supervisor = self.spawn(command or supervisor_command(self.paths))
        eventually(lambda: self.log.count("supervising MPS daemons") > starts)

    def kill(self):
        self.plugin.kill()
        self.plugin.wait()

    def restart(self):
        self.kill()
        self.start()

    def power_off(self):
        self._kill_all()
        eventually(lambda: not reports.mps_daemons(self.paths))
        self.machine.reboot()
        shutil.rmtree(self.paths.cdi.parent, ignore_errors=True)

    def power_on(self):
        if self.supervisor:
            self.start_supervisor()
        self.start(*self._arguments)

    def reboot(self):
        self.power_off()
        self.power_on()

    @property
    def socket(self):
        return self.paths.state / "dra.sock"

    @property
    def log(self):
        path = self.paths.root / "log"
        return path.read_text() if path.exists() else ""

    def events(self, name):
        entries = (json.loads(line) for line in self.log.splitlines())
        return [entry for entry in entries if entry["event"] == name]

    def set_pool(self, modes, **spec):
        with suppress(ApiError):
            self.api.request("DELETE", f"{POOLS}/{self.name}")
        if modes or spec:
            self.api.request("POST", POOLS, manifests.pool(modes, name=self.name, node=self.name, **spec))

    def offered(self):
        return self.sandbox.offered(self.name)

    def taints(self):
        """Their values by key, for each device that has any."""
        tainted = {name: device["taints"] for name, device in self.offered().items() if device.get("taints")}
        return {name: {taint["key"]: taint.get("value") for taint in taints} for name, taints in tainted.items()}

    def reported(self, reason):
        """The messages of the node's Events."""
        selector = f"involvedObject.name={self.name},reason={reason}"
        return sorted(each["message"] for each in self.api.get("/api/v1/events", fieldSelector=selector)["items"])

    def allocate(self, *devices, config=(), admin=False, pool=None):
        """A claim that has `devices`: names or shares, each for a request r0, r1..., or pairs of request and name."""
        pairs = [each if isinstance(each, tuple) else (f"r{number}", each) for number, each in enumerate(devices)]
        requests = {}
        for name, _ in pairs:
            parent, _, child = name.partition("/")
            fields = {"firstAvailable": [{"name": child, **manifests.ask()}]} if child else {"exactly": manifests.ask()}
            requests[parent] = {"name": parent, **fields}
        config = [each if "opaque" in each else manifests.opaque(each, driver=self.driver) for each in config]
        own = [each for each in config if "source" not in each]
        if admin:
            labels = {"resource.kubernetes.io/admin-access": "true"}
            self.api.request("PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": labels}})
        path = namespaced(RESOURCE_API, "default", "resourceclaims")
        claim = manifests.claim(f"c{uuid.uuid4().hex[:8]}", requests.values(), own)
        claim["metadata"]["labels"] = {"node": self.name}
        claim = self.api.request("POST", path, claim)
        place = {"driver": self.driver, "pool": pool or f"{self.name}/{self.driver}"} | (
            {"adminAccess": True} if admin else {}
        )
        results = [{"request": name, **({"device": it} if isinstance(it, str) else it), **place} for name, it in pairs]
        allocation = {"devices": {"results": results, "config": [{"source": "FromClaim"} | each for each in config]}}
        metadata = claim["metadata"]
        self.api.request("PUT", f"{path}/{metadata['name']}/status", claim | {"status": {"allocation": allocation}})
        return dra_pb2.Claim(namespace="default", name=metadata["name"], uid=metadata["uid"])

    def delete(self, claim):
        self.api.request("DELETE", namespaced(RESOURCE_API, "default", "resourceclaims", claim.name))

    def try_prepare(self, claim):
        return self.kubelet.prepare(self.driver, [claim])[claim.uid]

    def prepare(self, claim):
        """What a container that uses the whole claim gets."""
        answer = self.try_prepare(claim)
        assert not answer.error
        return resolve_cdi(self.paths.cdi, (each for device in answer.devices for each in device.cdi_device_ids))

    def refuse(self, claim):
        """The error of a prepare that must fail, and must leave everything as it was."""
        before = self.hardware(), self.leftovers()
        answer = self.try_prepare(claim)
        assert answer.error
        assert not answer.devices
        assert (self.hardware(), self.leftovers()) == before
        return answer.error

    def try_unprepare(self, claim):
        return self.kubelet.unprepare(self.driver, [claim])[claim.uid].error

    def unprepare(self, *claims):
        for claim in claims:
            assert not self.try_unprepare(claim)

    def hardware(self):
        return reports.node_hardware(self.paths)

    def locked_gpus(self):
        """For changing a record by hand: a running plugin holds these locks from reading one until it has saved it."""
        return Locks(self.paths.state / "locks").hold(f"gpu/{gpu['uuid']}" for gpu in self.hardware())

    def partitions(self, gpu=0):
        return [(each["profile"], each["start"]) for each in self.hardware()[gpu]["partitions"]]

    def field(self, name, gpu=0):
        with self.machine.locked() as machine:
            return getattr(machine.gpus[gpu], name)

    def leftovers(self):
        found = {}
        for path in cluster.leftovers(self.paths):
            with suppress(FileNotFoundError):
                found[path] = path.read_text() if path.is_file() else None
        return found

    def smi(self, arguments="", **options):
        return nvidia.smi(self.paths.driver_root, arguments, **options).stdout

    def ask_mps(self, container, *commands):
        """Through the directory that the container has."""
        pipe = Path(container["mounts"][container["env"]["CUDA_MPS_PIPE_DIRECTORY"]]["hostPath"])
        return nvidia.mps_control(self.paths.driver_root, pipe, *commands).stdout.splitlines()
