"""Faults for a node of a running sandbox. Each checks its arguments first, and says in one line what it did."""

import re
import shutil
from contextlib import AbstractContextManager, suppress
from typing import Literal, cast, get_args

import psutil

from dra_driver.kube.api import Api
from dra_driver.model.common.errors import DriverError, quote, suggest
from dra_driver.sandbox import cluster, reports
from dra_driver.sandbox.driver_root import install_libraries
from dra_driver.sandbox.kubelet.daemons import runs
from dra_driver.sandbox.kubelet.pods import forget_containers
from dra_driver.sandbox.machine import FabricState, Machine
from dra_driver.sandbox.paths import SandboxPaths
from dra_driver.sandbox.processes import Processes
from dra_driver.system.concurrency.locks import Locks
from dra_driver.system.concurrency.waiting import wait_for

_RESTART_SECONDS = 5
_POLL_SECONDS = 0.05


class NodeFaults:
    """A GPU is given by its index, as `gpu-N`, or by its UUID."""

    def __init__(self, paths: SandboxPaths, name: str) -> None:
        nodes = {node.name: node for node in paths.nodes()}
        self._paths = paths
        self._processes = Processes(paths)
        if "kube-apiserver" not in self._processes.names() or not self._processes.pid("kube-apiserver"):
            raise DriverError(f"the sandbox in {paths.root} is not running; start it with `dra-driver sandbox up`")
        if name not in nodes:
            raise DriverError(f"there is no node {quote(name)}; the sandbox has {', '.join(nodes)}")
        self.node = nodes[name]
        self.machine = Machine(self.node.driver_root)

    def process(self, command: Literal["node", "mps-supervisor"]) -> psutil.Process | None:
        """The plugin or the supervisor, sought only among what this node's kubelet started."""
        found = []
        for process in self._processes.members(self.node.kubelet):
            with suppress(psutil.Error):
                if runs(process.cmdline(), command):
                    found.append(process)
        # A child has its parent's command line until it executes its own program.
        return min(found, key=lambda process: process.create_time(), default=None)

    def kill_driver(self) -> str:
        with self._fault_lock():
            wait_for(lambda: self.process("node"), _RESTART_SECONDS, every=_POLL_SECONDS)
            if not (plugin := self.process("node")):
                raise DriverError(f"no plugin runs on {self.node.name}; see {self._paths.logs}, or reboot the node")
            with suppress(psutil.NoSuchProcess):
                plugin.kill()
            wait_for(lambda: self.process("node") != plugin, _RESTART_SECONDS, every=_POLL_SECONDS)
        return f"Killed the plugin of {self.node.name}, process {plugin.pid}."

    def reboot(self) -> str:
        """Returns once the node serves again. Its pods may not be prepared yet."""
        api = Api(self._paths.kubeconfig)
        node = self.node
        with self._fault_lock():
            self._processes.kill(node.kubelet)
            forget_containers(node)
            if node.run.exists():
                shutil.rmtree(node.run)
            self.machine.reboot()
            stale = cluster.slices_of(api, node)
            cluster.start_kubelet(self._paths, self._processes, node)
            cluster.wait_until_serving(api, self._processes, node, stale=stale)
        return f"Rebooted {node.name}."

    def xid(self, gpu: str, number: int, instance: int | None = None) -> str:
        index = self._index(gpu)
        place = self._name(index)
        if instance is not None:
            ids = self.machine.instance_ids(index)
            if instance not in ids:
                raise DriverError(
                    f"{place} has no GPU instance {instance}; it has {', '.join(map(str, ids)) or 'none'}"
                )
            place = f"GPU instance {instance} of {place}"
        self.machine.xid(index, number, instance=-1 if instance is None else instance)
        return f"Raised XID {number} on {place}. The GPU's health is {self.machine.report()[index]['health']}."

    def lose(self, gpu: str) -> str:
        index = self._index(gpu)
        self.machine.lose(index)
        return f"{self._name(index)} is lost."

    def recover(self, gpu: str) -> str:
        index = self._index(gpu)
        self.machine.recover(index)
        return f"{self._name(index)} has recovered."

    def fabric(self, state: str) -> str:
        if state not in get_args(FabricState):
            raise DriverError(f"there is no state {quote(state)}; {suggest(state, get_args(FabricState))}")
        self.machine.set_fabric(cast(FabricState, state))
        return f"The fabric of {self.node.name} is {state}. Only GPUs with +nvswitch heed it."

    def unload(self) -> str:
        if reports.mps_daemons(self.node):
            raise DriverError("the module nvidia is in use: an MPS daemon runs")
        self.machine.unload()
        return f"Unloaded NVIDIA's driver from {self.node.name}."

    def load(self, version: str) -> str:
        if not re.fullmatch(r"[0-9]{3}(\.[0-9]{1,3}){1,2}", version):
            raise DriverError(f"{quote(version)} is not a version of NVIDIA's driver; write it like 590.44.01")
        if self.machine.is_loaded:
            raise DriverError(f"{self.node.name} has a driver loaded; unload it first")
        install_libraries(self.node.driver_root, version)
        self.machine.load(version)
        return f"Loaded NVIDIA's driver {version} on {self.node.name}."

    def _index(self, gpu: str) -> int:
        gpus = self.machine.report()
        for index, each in enumerate(gpus):
            if gpu in (str(index), f"gpu-{index}", each["uuid"]):
                return index
        indices = ", ".join(str(each["index"]) for each in gpus)
        raise DriverError(f"{self.node.name} has no GPU {quote(gpu)}; give an index ({indices}), gpu-N or a UUID")

    def _name(self, index: int) -> str:
        return f"GPU {index} of {self.node.name}"

    def _fault_lock(self) -> AbstractContextManager[None]:
        """Two reboots at once could start two kubelets, or each take the other's for one that failed."""
        return Locks(self._paths.marker).hold(["fault"])
