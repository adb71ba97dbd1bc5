"""The device nodes that give a container one GPU or one partition, and no other."""

import os
import re
import stat
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.driver_files import DeviceNode
from dra_driver.model.hardware.gpu import Gpu

# Name, the name of its major in /proc/devices, and minor.
CONTROL_NODES = (("nvidiactl", "nvidia", 255), ("nvidia-uvm", "nvidia-uvm", 0), ("nvidia-uvm-tools", "nvidia-uvm", 1))


class DeviceNodes:
    def __init__(self, root: DriverRoot) -> None:
        self._root = root
        self._root_dev = str(root.local("dev"))
        self._root_dev_on_host = root.on_host("dev")
        self._host_dev = str(root.host / "dev")

    def control(self) -> list[DeviceNode]:
        return [*(self._needed(*node) for node in CONTROL_NODES), *filter(None, [self._existing("nvidia-modeset")])]

    def of_gpu(self, gpu: Gpu) -> list[DeviceNode]:
        drm = f"{self._pci_devices}/{gpu.pci_bus_id}/drm"
        nodes = [self._needed(f"nvidia{gpu.minor}", "nvidia", gpu.minor)]
        for name in sorted(os.listdir(drm) if os.path.isdir(drm) else ()):
            if node := self._existing(f"dri/{name}"):
                nodes.append(node)
                # udev's link becomes a second node, since only a hook could make a link.
                link = f"dri/by-path/pci-{gpu.pci_bus_id}-{name.rstrip('D0123456789')}"
                if self._existing(link):
                    nodes.append(replace(node, path=f"/dev/{link}"))
        return nodes

    def of_partition(self, gpu: Gpu, instance_id: int, compute_id: int) -> list[DeviceNode]:
        """What a partition needs beside its GPU's nodes."""
        instance = f"gpu{gpu.minor}/gi{instance_id}"
        return [self._capability(f"{instance}/access"), self._capability(f"{instance}/ci{compute_id}/access")]

    def mig_monitor(self) -> DeviceNode:
        """Lets its holder see every partition, and change none."""
        return self._capability("monitor")

    def of_every_gpu(self, *, partitions: bool) -> dict[str, tuple[int, int]]:
        """What CUDA opens for any of the node's GPUs: each node's major and minor, by its name under /dev."""
        majors = self._majors()
        nodes = {name: (_major(majors, major, name), minor) for name, major, minor in CONTROL_NODES}
        for information in self._root.kernel_file("/proc/driver/nvidia/gpus").glob("*/information"):
            for minor in map(int, re.findall(r"^Device Minor:\s*([0-9]+)$", information.read_text(), re.MULTILINE)):
                nodes[f"nvidia{minor}"] = (majors["nvidia"], minor)
        for key, minor in self._capability_minors.items() if partitions else ():
            if key.partition("/")[0].replace("gpu", "nvidia") in nodes:
                name = f"nvidia-caps/nvidia-cap{minor}"
                nodes[name] = (_major(majors, "nvidia-caps", name), minor)
        return nodes

    def make_missing(self, *, partitions: bool) -> None:
        """Makes the nodes of `of_every_gpu` that the driver root's /dev lacks."""
        for name, numbers in self.of_every_gpu(partitions=partitions).items():
            path = self._root.local(f"dev/{name}")
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                os.mknod(path, stat.S_IFCHR | 0o600, os.makedev(*numbers))

    def check_uvm(self) -> None:
        """NVML works without that module, and CUDA does not. A container cannot load it."""
        majors = self._majors()
        # A device node outlasts its module, so it counts only where the kernel lists no NVIDIA device, as in gVisor.
        if not ("nvidia-uvm" in majors if "nvidia" in majors else self._existing("nvidia-uvm")):
            raise DriverError(
                "the kernel module nvidia-uvm is not loaded, so CUDA would not start; "
                "run nvidia-modprobe -u -c 0 on the node, and list nvidia-uvm in /etc/modules-load.d for its next boot"
            )

    def _existing(self, name: str) -> DeviceNode | None:
        path = f"/dev/{name}"
        if os.access(f"{self._root_dev}/nvidiactl", os.F_OK):
            exists = os.access(f"{self._root_dev}/{name}", os.F_OK)
            return DeviceNode(path, f"{self._root_dev_on_host}/{name}") if exists else None
        # The host's, since NVML makes nodes in a container's own /dev that the runtime would not find.
        return DeviceNode(path, path) if os.access(f"{self._host_dev}/{name}", os.F_OK) else None

    def _needed(self, name: str, major: str, minor: int) -> DeviceNode:
        """The driver makes some nodes only on first use, so a missing one is given by its numbers."""
        return self._existing(name) or DeviceNode(f"/dev/{name}", numbers=(_major(self._majors(), major, name), minor))

    def _capability(self, key: str) -> DeviceNode:
        if key not in self._capability_minors:
            raise DriverError(f"the kernel driver lists no MIG capability {key}; update the NVIDIA driver")
        name = f"nvidia-caps/nvidia-cap{self._capability_minors[key]}"
        major = _major(self._majors(), "nvidia-caps", name)
        return DeviceNode(f"/dev/{name}", numbers=(major, self._capability_minors[key]))

    @cached_property
    def _pci_devices(self) -> str:
        return str(self._root.kernel_file("/sys/bus/pci/devices"))

    @cached_property
    def _capability_minors(self) -> dict[str, int]:
        lines = self._root.kernel_file("/proc/driver/nvidia-caps/mig-minors").read_text().splitlines()
        return {key: int(minor) for key, minor in map(str.split, lines)}

    def _majors(self) -> dict[str, int]:
        devices = self._root.kernel_file("/proc/devices").read_text()
        found = re.findall(r"^ *([0-9]+) (nvidia.*?)(?:-frontend)?$", devices, re.MULTILINE)
        return {name: int(major) for major, name in found}


def _major(majors: dict[str, int], name: str, node: str) -> int:
    if major := majors.get(name):
        return major
    raise DriverError(
        f"/dev/{node} does not exist, and the kernel has no device {name}; "
        "load NVIDIA's kernel modules, for example with nvidia-modprobe -u -c 0"
    )


def make_missing_nodes(root: DriverRoot, *, partitions: bool) -> None:
    """A container has only the device nodes that the host had when it started. If this fails, CUDA says so.

    A machine's own /dev is left alone, since a node that only root may open would keep its other users from CUDA.
    """
    own = DriverRoot(Path("/"), Path("/"))
    with suppress(DriverError, OSError):
        if root.is_seen_from_a_container():
            DeviceNodes(own).make_missing(partitions=partitions)
