"""The device nodes that give a container one GPU or one partition, and no other."""

import os
import re
from functools import cached_property

from dra_driver.gpu.driver_root import DriverRoot
from dra_driver.model.driver_files import DeviceNode
from dra_driver.model.errors import DriverError
from dra_driver.model.gpu import Gpu

# Name, the name of its major in /proc/devices, and minor.
CONTROL_NODES = (("nvidiactl", "nvidia", 255), ("nvidia-uvm", "nvidia-uvm", 0), ("nvidia-uvm-tools", "nvidia-uvm", 1))


class DeviceNodes:
    def __init__(self, root: DriverRoot) -> None:
        self._root = root
        self._own, self._own_on_host, self._hosts = str(root.local("dev")), root.on_host("dev"), str(root.host / "dev")

    def control(self) -> list[DeviceNode]:
        return [*(self._needed(*node) for node in CONTROL_NODES), *filter(None, [self._existing("nvidia-modeset")])]

    def of_gpu(self, gpu: Gpu) -> list[DeviceNode]:
        drm = f"{self._pci_devices}/{gpu.pci_bus_id}/drm"
        graphics = (self._existing(f"dri/{name}") for name in sorted(os.listdir(drm) if os.path.isdir(drm) else ()))
        return [self._needed(f"nvidia{gpu.minor}", "nvidia", gpu.minor), *filter(None, graphics)]

    def of_partition(self, gpu: Gpu, instance_id: int, compute_id: int) -> list[DeviceNode]:
        """What a partition needs beside its GPU's nodes."""
        instance = f"gpu{gpu.minor}/gi{instance_id}"
        return [self._capability(f"{instance}/access"), self._capability(f"{instance}/ci{compute_id}/access")]

    def mig_monitor(self) -> DeviceNode:
        """Lets its holder see every partition, and change none."""
        return self._capability("monitor")

    def _existing(self, name: str) -> DeviceNode | None:
        path = f"/dev/{name}"
        if os.access(f"{self._own}/nvidiactl", os.F_OK):
            return (
                DeviceNode(path, f"{self._own_on_host}/{name}") if os.access(f"{self._own}/{name}", os.F_OK) else None
            )
        # The host's, since NVML makes nodes in a container's own /dev that the runtime would not find.
        return DeviceNode(path, path) if os.access(f"{self._hosts}/{name}", os.F_OK) else None

    def _needed(self, name: str, major: str, minor: int) -> DeviceNode:
        """The driver makes some nodes only on first use, so a missing one is given by its numbers."""
        return self._existing(name) or DeviceNode(f"/dev/{name}", numbers=(self._major(major, name), minor))

    def _capability(self, key: str) -> DeviceNode:
        if key not in self._capability_minors:
            raise DriverError(f"the kernel driver lists no MIG capability {key}; update the NVIDIA driver")
        name = f"nvidia-caps/nvidia-cap{self._capability_minors[key]}"
        return DeviceNode(f"/dev/{name}", numbers=(self._major("nvidia-caps", name), self._capability_minors[key]))

    @cached_property
    def _pci_devices(self) -> str:
        return str(self._root.kernel_file("/sys/bus/pci/devices"))

    @cached_property
    def _capability_minors(self) -> dict[str, int]:
        lines = self._root.kernel_file("/proc/driver/nvidia-caps/mig-minors").read_text().splitlines()
        return {key: int(minor) for key, minor in map(str.split, lines)}

    def _major(self, name: str, node: str) -> int:
        devices = self._root.kernel_file("/proc/devices").read_text()
        if match := re.search(rf"^ *([0-9]+) {name}(-frontend)?$", devices, re.MULTILINE):
            return int(match[1])
        raise DriverError(
            f"/dev/{node} does not exist, and the kernel has no device {name}; "
            "load NVIDIA's kernel modules, for example with nvidia-modprobe -u -c 0"
        )
