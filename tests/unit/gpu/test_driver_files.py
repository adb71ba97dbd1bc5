import os
import random
from contextlib import nullcontext
from pathlib import Path

import pytest

from dra_driver.gpu.driver.device_nodes import DeviceNodes
from dra_driver.gpu.driver.installation import Installation
from dra_driver.gpu.driver.root import DriverRoot, DriverRoots
from dra_driver.gpu.nvml.reader import Nvml
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.driver_files import DeviceNode, File
from dra_driver.sandbox.driver_root import install_driver
from dra_driver.sandbox.models import parse_gpus
from tests.support import dra_driver
from tests.support.driver_roots import MULTIARCH, driver_in, names, root_with
from tests.support.gpus import states


@pytest.mark.parametrize("directory", ["usr/lib64", MULTIARCH, "lib64"])
def test_finds_the_drivers_libraries_and_no_others(tmp_path, directory):
    root = root_with(
        tmp_path,
        *driver_in(directory),
        f"{directory}/libnvidia-glcore.so.570.1.02",
        f"{directory}/vdpau/libvdpau_nvidia.so.570.1.02",
        f"{directory}/libnvidia-egl-gbm.so.1.1.2",
        f"{directory}/libnvidia-egl-gbm.so.1 -> libnvidia-egl-gbm.so.1.1.2",
        f"{directory}/libnvidia-nvvm70.so.4",
        f"{directory}/libnvidia-ml.so -> libnvidia-ml.so.1",
        f"{directory}/libGLX_nvidia.so.570.1.02",
        f"{directory}/libGLX_indirect.so.0 -> libGLX_nvidia.so.570.1.02",
        *(f"{directory}/{name}" for name in ("libc.so.6", "libcuda.so.535.1", "libcudart.so.12")),
    )
    found = names(root)
    assert found["libcuda.so"] == found["libcuda.so.1"] == f"/host/{directory}/libcuda.so.570.1.02"
    assert set(found) == {
        *("libcuda.so", "libcuda.so.1", "libcuda.so.570.1.02", "libnvidia-ml.so.1", "libnvidia-ml.so.570.1.02"),
        *("libnvidia-glcore.so.570.1.02", "vdpau/libvdpau_nvidia.so.570.1.02"),
        *("libnvidia-egl-gbm.so.1", "libnvidia-egl-gbm.so.1.1.2"),
        *("libnvidia-nvvm70.so.4", "libnvidia-ml.so", "libGLX_nvidia.so.570.1.02"),
    }


def test_follows_debians_absolute_links_within_the_root(tmp_path):
    root = root_with(
        tmp_path,
        *driver_in(f"{MULTIARCH}/nvidia/current"),
        f"{MULTIARCH}/libnvidia-ml.so.1 -> /etc/alternatives/ml",
        f"etc/alternatives/ml -> /{MULTIARCH}/nvidia/current/libnvidia-ml.so.1",
        f"{MULTIARCH}/libnvidia-tls.so.570.1.02",
        "usr/bin/nvidia-smi -> ../../../../opt/smi",
        "usr/bin/nvidia-imex -> nvidia-imex",
        "opt/smi",
        "lib -> usr/lib",
        "usr/lib/firmware/nvidia/570.1.02/gsp_ga10x.bin",
    )
    assert {"libcuda.so.1", "libnvidia-tls.so.570.1.02"} < set(names(root))
    assert Installation(root).files().files == (
        File("/host/opt/smi", "/usr/bin/nvidia-smi"),
        File("/host/usr/lib/firmware/nvidia/570.1.02/gsp_ga10x.bin", "/lib/firmware/nvidia/570.1.02/gsp_ga10x.bin"),
    )


def test_notices_a_replaced_driver(tmp_path):
    installation = Installation(root_with(tmp_path, *driver_in("lib64")))
    installation.files()
    for path in (tmp_path / "lib64").iterdir():
        path.unlink()
    with pytest.raises(DriverError, match=r"libnvidia-ml\.so\.1 is not under the driver root /host"):
        installation.files()
    root_with(tmp_path, *driver_in("lib64", "580.2"))
    assert all(library.host_path.endswith(".580.2") for library in installation.files().libraries)


def test_a_missing_device_node_is_given_by_number_or_refused(tmp_path):
    install_driver(tmp_path, parse_gpus("l4"), seed="node")
    nodes = DeviceNodes(DriverRoot(tmp_path, tmp_path))
    (tmp_path / "dev/nvidia-uvm").unlink()
    assert DeviceNode("/dev/nvidia-uvm", numbers=(509, 0)) in nodes.control()
    (tmp_path / "proc/devices").write_text("195 nvidia-frontend\n")
    with pytest.raises(DriverError, match="nvidia-modprobe"):
        nodes.control()


@pytest.mark.parametrize(
    ("devices", "has_node", "is_loaded"),
    [
        ("195 nvidia-frontend\n509 nvidia-uvm\n", False, True),
        ("195 nvidia-frontend\n", True, False),
        ("195 nvidia\n510 nvidia-uvm-other\n", False, False),
        ("  1 mem\n", True, True),
        ("  1 mem\n", False, False),
    ],
)
def test_nvidia_uvm_is_loaded_if_the_kernel_says_so(tmp_path, devices, has_node, is_loaded):
    root = root_with(tmp_path, "proc/devices", "dev/nvidiactl", *["dev/nvidia-uvm"] * has_node)
    root.local("proc/devices").write_text(devices)
    with nullcontext() if is_loaded else pytest.raises(DriverError, match="nvidia-uvm is not loaded"):
        DeviceNodes(root).check_uvm()


def test_a_gpus_drm_nodes_also_have_the_names_that_udev_gives_them(tmp_path):
    install_driver(tmp_path, parse_gpus("l4:2"), seed="node")
    gpu = states("l4:2")[0].gpu
    name = f"dev/dri/by-path/pci-{gpu.pci_bus_id}"
    root = root_with(tmp_path, f"{name}-card -> ../card0", f"{name}-render -> ../renderD128")
    assert {node.path: node.host_path for node in DeviceNodes(root).of_gpu(gpu) if "by-path" in node.path} == {
        f"/{name}-card": "/host/dev/dri/card0",
        f"/{name}-render": "/host/dev/dri/renderD128",
    }


def test_says_so_when_the_kernel_driver_is_not_loaded(tmp_path):
    install_driver(tmp_path, parse_gpus("l4"), seed="node").path.unlink()
    with pytest.raises(DriverError, match="Driver Not Loaded"):
        Nvml(DriverRoot(tmp_path, tmp_path))


@pytest.mark.parametrize(
    ("installed", "expected"),
    [
        ([MULTIARCH], "/"),
        (["run/nvidia/driver/usr/lib64"], "/run/nvidia/driver"),
        (["home/kubernetes/bin/nvidia/lib64"], "/home/kubernetes/bin/nvidia"),
        (["run/nvidia/driver/usr/share", "usr/lib64"], "/"),
        (["run/nvidia/driver/usr/lib64", "usr/lib64"], "/run/nvidia/driver"),
    ],
)
def test_finds_the_driver_root_of_each_platform(tmp_path, installed, expected):
    roots = DriverRoots.on_host(tmp_path, None)
    with pytest.raises(DriverError, match="nvidiaDriverRoot"):
        roots.find()
    root_with(tmp_path, *(entry for directory in installed for entry in driver_in(directory)))
    assert roots.find().host_path == Path(expected)
    assert all(path.startswith(expected) for path in names(roots.find()).values())


def test_a_chosen_root_is_the_only_one_and_its_links_stay_on_the_host(tmp_path):
    root_with(tmp_path, *driver_in("run/mine/lib64"), *driver_in("usr/lib64"), "var/run -> /run")
    assert DriverRoots.on_host(tmp_path, Path("/var/run/mine")).find().path == tmp_path / "run/mine"
    with pytest.raises(DriverError, match="under the driver root /opt/none;"):
        DriverRoots.on_host(tmp_path, Path("/opt/none")).find()


def test_a_root_without_dev_takes_the_hosts_nodes(tmp_path):
    root_with(tmp_path, "dev/nvidiactl", "dev/nvidia-uvm", *driver_in("gke/lib64"))
    root_with(tmp_path, "gke/proc/devices").local("gke/proc/devices").write_text("509 nvidia-uvm\n")
    assert DeviceNodes(DriverRoots.on_host(tmp_path, Path("/gke")).find()).control() == [
        DeviceNode("/dev/nvidiactl", "/dev/nvidiactl"),
        DeviceNode("/dev/nvidia-uvm", "/dev/nvidia-uvm"),
        DeviceNode("/dev/nvidia-uvm-tools", numbers=(509, 1)),
    ]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to make device nodes")
def test_simulated_gpus_on_a_node_are_kept_until_others_are_asked_for(tmp_path):
    def simulate(gpus, root=tmp_path / "root"):
        return dra_driver("simulate-gpus", gpus, "--driver-root", root, "--node-name=n", check=False)

    assert [simulate(gpus).stdout.split()[0] for gpus in ("h100:2", "h100:2", "l4")] == ["Made", "Kept", "Made"]
    assert [path.is_char_device() for path in tmp_path.glob("root/dev/nvidia[0-9]")] == [True]
    assert "is not empty" in simulate("l4", tmp_path).stderr
    assert (tmp_path / "root/simulator.state").exists()


@pytest.mark.parametrize("seed", range(10))
def test_relative_links_lead_where_the_kernel_takes_them(tmp_path, seed):
    chance = random.Random(seed)

    def some_path():
        return "/".join(chance.choices(["a", "b", "l", "m", ".", "..", "a/"], k=chance.randint(1, 4)))

    deep = "/".join("d" * 50)  # so that no .. leaves the root
    places = [f"{deep}/{each}" for each in ("", "a/", "b/", "a/a/")]
    root = root_with(tmp_path, *(f"{place}{name} -> {some_path()}" for place in places for name in "lm"))
    paths = [f"{deep}/{some_path()}" for _ in range(100)]
    found = {path: os.path.realpath(tmp_path / path) for path in paths if (tmp_path / path).exists()}
    assert found
    assert {path: str(root.local(root.resolve(f"/{path}"))) for path in found} == found
