"""A driver root with simulated GPUs. To the plugin it is a driver root like any other."""

import hashlib
import json
import os
import shutil
import stat
import uuid
from collections.abc import Sequence
from pathlib import Path

from dra_driver.gpu.driver.device_nodes import CONTROL_NODES
from dra_driver.model.common.errors import DriverError
from dra_driver.sandbox.machine import BOOT_ID, DRIVER_VERSION, Machine, pci_bus
from dra_driver.sandbox.models import MOST_GPUS, SimulatedGpu
from dra_driver.sandbox.paths import asset

_DEVICES = "Character devices:\n195 nvidia\n195 nvidia-modeset\n195 nvidiactl\n509 nvidia-uvm\n511 nvidia-caps\n"
# From the range kept for local use, so that on a node with real GPUs these nodes lead to none of them.
_MAJORS_ON_A_NODE = {"nvidia": 120, "nvidia-uvm": 121, "nvidia-caps": 122, "drm": 123}


def install_driver(root: Path, gpus: Sequence[SimulatedGpu], *, seed: str) -> Machine:
    """Device nodes are empty files, since making real ones needs root."""
    shutil.copytree(asset("bin"), root / "usr/bin")
    install_libraries(root, DRIVER_VERSION)
    files = {
        "usr/share/glvnd/egl_vendor.d/10_nvidia.json": _vendor_file("libEGL_nvidia.so.0"),
        "usr/share/vulkan/icd.d/nvidia_icd.json": _vendor_file("libGLX_nvidia.so.0"),
        "proc/devices": _DEVICES,
        # A simulated GPU's memory is no larger on the host when it is suspended, so the host's is simulated too.
        "proc/meminfo": "MemTotal: 1073741824 kB\nMemFree: 805306368 kB\nInactive(file): 0 kB\n",
        "proc/driver/nvidia-caps/mig-minors": _mig_minors(),
        BOOT_ID: f"{uuid.uuid4()}\n",
        **{f"dev/{name}": "" for name in ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset", "kmsg")},
    }
    if any(gpu.links == "nvswitch" for gpu in gpus):
        files["proc/driver/nvidia-nvswitch/devices/0000:c0:00.0/information"] = ""
    (root / "sys/bus/pci/devices").mkdir(parents=True)
    for index in range(len(gpus)):
        # Two GPUs share a PCIe root, and each half of the machine is a NUMA node.
        bus_id = f"0000:{pci_bus(index):02x}:00.0"
        device = f"devices/pci0000:{pci_bus(index & ~1) - 1:02x}/{bus_id}"
        (root / "sys/bus/pci/devices" / bus_id).symlink_to(f"../../../{device}")
        files[f"sys/{device}/numa_node"] = f"{2 * index // len(gpus)}\n"
        files[f"dev/nvidia{index}"] = ""
        files[f"proc/driver/nvidia/gpus/{bus_id}/information"] = (
            f"Bus Location: \t {bus_id}\nDevice Minor: \t {index}\n"
        )
        for name in (f"card{index}", f"renderD{128 + index}"):
            files[f"sys/{device}/drm/{name}"] = files[f"dev/dri/{name}"] = ""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)

    machine = Machine(root)
    machine.create(gpus, seed=seed)
    return machine


def install_libraries(root: Path, version: str) -> None:
    """In place of any other version's."""
    libraries = root / "usr/lib64"
    shutil.rmtree(libraries, ignore_errors=True)
    libraries.mkdir()
    for library in asset("lib").iterdir():
        versioned = f"{library.name.partition('.so')[0]}.so.{version}"
        shutil.copy(library, libraries / versioned)
        (libraries / library.name).symlink_to(versioned)


def install_on_node(root: Path, gpus: Sequence[SimulatedGpu], *, seed: str) -> bool:
    """For real containers. False if these GPUs are there already: they keep their state until the node reboots."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    stamp = root / "simulator.stamp"
    wanted = f"{gpus} {seed} {boot} {asset('machine.h').read_text()}"
    wanted = hashlib.sha256(wanted.encode()).hexdigest()
    if stamp.exists():
        if stamp.read_text() == wanted:
            return False
        shutil.rmtree(root)
    elif any(root.glob("*")):
        raise DriverError(f"{root} is not empty and holds no simulated GPUs; choose another directory")
    root.mkdir(parents=True, exist_ok=True)
    stamp.touch()
    machine = install_driver(root, gpus, seed=seed)

    firmware = root / f"lib/firmware/nvidia/{DRIVER_VERSION}/gsp_simulator.bin"
    # A container is given these two, the second writable, and the simulated libraries look for their state there.
    for link, state in ((firmware, machine.path), (root / "run/nvidia-persistenced/socket", machine.cuda_path)):
        link.parent.mkdir(parents=True)
        link.hardlink_to(state)
    lines = (f"{major} {name}\n" for name, major in _MAJORS_ON_A_NODE.items())
    (root / "proc/devices").write_text("Character devices:\n" + "".join(lines))
    nodes = {name: (major, minor) for name, major, minor in (*CONTROL_NODES, ("nvidia-modeset", "nvidia", 254))}
    for index in range(len(gpus)):
        nodes[f"nvidia{index}"] = ("nvidia", index)
        nodes |= {f"dri/card{index}": ("drm", index), f"dri/renderD{128 + index}": ("drm", 128 + index)}
    for name, (major, minor) in nodes.items():
        path = root / "dev" / name
        path.unlink()
        os.mknod(path, stat.S_IFCHR, os.makedev(_MAJORS_ON_A_NODE[major], minor))
        path.chmod(0o666)
    stamp.write_text(wanted)
    return True


def _vendor_file(library: str) -> str:
    return json.dumps({"file_format_version": "1.0.0", "ICD": {"library_path": library}})


def _mig_minors() -> str:
    keys = ["config", "monitor"]
    for instance in (f"gpu{gpu}/gi{number}" for gpu in range(MOST_GPUS) for number in range(15)):
        keys += [f"{instance}/access", *(f"{instance}/ci{number}/access" for number in range(8))]
    return "".join(f"{key} {minor}\n" for minor, key in enumerate(keys, start=1))
