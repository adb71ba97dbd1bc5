"""A container gets what NVIDIA's container toolkit would give it, with the toolkit's hooks or without."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path, PurePosixPath

import pytest

from dra_driver.gpu.driver.device_nodes import DeviceNodes
from dra_driver.gpu.driver.installation import Installation
from dra_driver.gpu.driver.root import DriverRoot, DriverRoots
from dra_driver.model.common.errors import DriverError
from dra_driver.model.kube.claim import Result
from dra_driver.planning.prepare.cdi import ContainerDevice, cdi_spec
from dra_driver.sandbox.driver_root import install_on_node
from dra_driver.sandbox.machine import DRIVER_VERSION
from dra_driver.sandbox.models import parse_gpus
from tests.support.driver_roots import MULTIARCH, driver_in, install_hook, root_with
from tests.support.gpus import states

OPERATOR_HOOK = "usr/local/nvidia/toolkit/nvidia-cdi-hook"
COMPAT = "enable-cuda-compat"
CACHE = "update-ldcache"
PARAMS = "disable-device-node-modification"
PROFILE = "update-application-profile"
# What a full installation has beside the libraries, and where each goes in a container.
FILES = {
    **{
        f"usr/share/{name}": f"/usr/share/{name}"
        for name in (
            *(f"egl/egl_external_platform.d/{each}.json" for each in ("09_nvidia_wayland2", "10_nvidia_wayland")),
            *(f"egl/egl_external_platform.d/{each}.json" for each in ("15_nvidia_gbm", "20_nvidia_xcb")),
            "egl/egl_external_platform.d/20_nvidia_xlib.json",
            "glvnd/egl_vendor.d/10_nvidia.json",
            "nvidia/nvoptix.bin",
            "X11/xorg.conf.d/nvidia-drm-outputclass.conf",
        )
    },
    **{
        f"usr/share/vulkan/{name}": f"/etc/vulkan/{name}"
        for name in ("icd.d/nvidia_icd.json", "icd.d/nvidia_layers.json", "implicit_layer.d/nvidia_layers.json")
    },
    "etc/OpenCL/vendors/nvidia.icd": "/etc/OpenCL/vendors/nvidia.icd",
    "usr/lib64/xorg/modules/drivers/nvidia_drv.so": "/usr/lib64/xorg/modules/drivers/nvidia_drv.so",
}


def spec_of(root, *, brand="Nvidia", hook=None, control=(), nodes=()):
    gpu = replace(states("l4")[0].gpu, brand=brand)
    grant = ContainerDevice(Result(request="r", driver="gpu.nvidia.com", pool="p", device="gpu-0"), gpu, tuple(nodes))
    return cdi_spec("gpu.nvidia.com", "uid", [grant], control, Installation(root, hook).files())


def hooks_of(root, **options):
    return spec_of(root, **options)["containerEdits"].get("hooks", [])


@pytest.fixture
def operator(tmp_path):
    """The GPU Operator's driver root, on a host that has ldconfig."""
    root_with(tmp_path, *driver_in("run/nvidia/driver/usr/lib64"), "usr/sbin/ldconfig")
    return DriverRoots.on_host(tmp_path, None).find()


def test_the_files_of_opencl_egl_vulkan_and_xorg_go_where_their_loaders_look(tmp_path):
    files = Installation(root_with(tmp_path, *driver_in("usr/lib64"), *FILES)).files().files
    assert {file.host_path.removeprefix("/host/"): file.container_path for file in files} == FILES


def test_without_a_hook_triton_is_told_where_libcuda_is(operator):
    edits = spec_of(operator)["containerEdits"]
    directory = dict(each.split("=") for each in edits["env"])["TRITON_LIBCUDA_PATH"]
    assert {f"{directory}/libcuda.so", f"{directory}/libcuda.so.1"} < {it["containerPath"] for it in edits["mounts"]}
    assert "hooks" not in edits


def test_the_gpu_operators_hook_is_found_on_the_host_behind_its_wrapper(tmp_path, operator):
    without = spec_of(operator)["containerEdits"]
    install_hook(tmp_path / f"{OPERATOR_HOOK}.real", "1.20.0")
    (tmp_path / OPERATOR_HOOK).write_text(f'#! /bin/sh\n/{OPERATOR_HOOK}.real "$@"\n')
    root_with(tmp_path, "usr/sbin/ldconfig.real")
    commands = [
        [COMPAT, "--host-driver-version=570.1.02"],
        [CACHE, "--ldconfig-path", "/usr/sbin/ldconfig.real", "--folder", f"/{MULTIARCH}", "--folder", "/usr/lib64"],
        [PARAMS],
        [PROFILE],
    ]
    # With no `env`, runc 1.2 gives a hook the container's.
    common = {"hookName": "createContainer", "path": f"/{OPERATOR_HOOK}", "env": ["NVIDIA_CTK_DEBUG=false"]}
    hooks = [common | {"args": ["nvidia-cdi-hook", *command]} for command in commands]
    assert spec_of(operator)["containerEdits"] == without | {"hooks": hooks}


@pytest.mark.parametrize(
    ("version", "used"),
    [
        ("1.17.7", []),
        ("1.17.8", [CACHE]),
        ("1.19.0", [CACHE, PARAMS]),
        ("1.19.1-rc.1", [CACHE, PARAMS]),
        ("1.19.1", [COMPAT, CACHE, PARAMS]),
        ("2.0.0", [COMPAT, CACHE, PARAMS, PROFILE]),
        ("unknown", []),
    ],
)
def test_no_hook_runs_that_the_toolkit_lacks_or_that_lets_an_image_reach_the_host(tmp_path, operator, version, used):
    install_hook(tmp_path / "usr/bin/nvidia-ctk", version)
    assert [hook["args"][:3] for hook in hooks_of(operator)] == [["nvidia-ctk", "hook", name] for name in used]


def test_the_newest_toolkit_is_used_unless_one_is_named(tmp_path, operator):
    for path, version in {"usr/bin": "1.19.1", "run/nvidia/driver/bin": "1.18.0", "opt": "1.17.8"}.items():
        install_hook(tmp_path / path / "nvidia-cdi-hook", version)
    root_with(tmp_path, OPERATOR_HOOK)  # which cannot be run
    assert {hook["path"] for hook in hooks_of(operator)} == {"/usr/bin/nvidia-cdi-hook"}
    assert {hook["path"] for hook in hooks_of(operator, hook="/opt/nvidia-cdi-hook")} == {"/opt/nvidia-cdi-hook"}
    assert hooks_of(operator, hook="/nowhere/nvidia-cdi-hook") == []


def test_a_hook_that_would_keep_cuda_or_the_container_from_starting_is_left_out(tmp_path, operator):
    install_hook(tmp_path / OPERATOR_HOOK, "1.19.1")
    assert [hook["args"][1] for hook in hooks_of(operator, brand="GeForceRTX")] == [CACHE, PARAMS]
    (tmp_path / "usr/sbin/ldconfig").unlink()
    assert [hook["args"][1] for hook in hooks_of(operator)] == [PARAMS]


def test_a_hook_that_was_slow_once_is_asked_again(tmp_path, operator, monkeypatch):
    install_hook(tmp_path / OPERATOR_HOOK, "1.20.0")
    installation = Installation(operator)
    with monkeypatch.context() as patch:
        patch.setattr("dra_driver.gpu.driver.toolkit._TIMEOUT_SECONDS", 0)
        with pytest.raises(DriverError, match="does not tell its version in time"):
            installation.files()
    assert installation.files().toolkit.version == (1, 20, 0)


def full_installation(directory):
    install_on_node(directory, parse_gpus("l4"), seed="node")
    names = ("libnvidia-allocator", "libnvidia-opencl", "libnvidia-opticalflow")
    libraries = {f"{name}.so.{DRIVER_VERSION}": f"{name}.so.1" for name in names}
    libraries |= {"libnvidia-egl-xcb.so.1.0.1": "libnvidia-egl-xcb.so.1", "libnvidia-nvvm70.so.4": None}
    libraries |= {f"vdpau/libvdpau_nvidia.so.{DRIVER_VERSION}": "vdpau/libvdpau_nvidia.so.1"}
    libraries |= {f"xorg/modules/extensions/libglxserver_nvidia.so.{DRIVER_VERSION}": None}
    links = [f"usr/lib64/{soname} -> {Path(name).name}" for name, soname in libraries.items() if soname]
    links += [f"usr/lib64/{name}.so -> {name}.so.1" for name in ("libnvcuvid", "libnvidia-ml")]
    root_with(directory, *FILES, *links, *(f"usr/lib64/{name}" for name in libraries))
    for name, soname in libraries.items():
        command = ["cc", "-shared", "-xc", "/dev/null", f"-Wl,-soname,{Path(soname or name).name}"]
        subprocess.run([*command, "-o", directory / "usr/lib64" / name], check=True)


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("nvidia-ctk"), reason="needs root, and NVIDIA's nvidia-ctk")
def test_a_container_gets_each_file_link_device_and_hook_of_the_spec_that_nvidia_ctk_generates(tmp_path):
    full_installation(tmp_path)
    command = ["nvidia-ctk", "cdi", "generate", "--mode=nvml", "--format=json", f"--driver-root={tmp_path}"]
    generated = json.loads(subprocess.check_output(command))
    theirs = [generated["containerEdits"], generated["devices"][0]["containerEdits"]]
    root = DriverRoot(tmp_path, tmp_path)
    nodes = DeviceNodes(root)
    hook = shutil.which("nvidia-ctk")
    spec = spec_of(root, hook=hook, control=nodes.control(), nodes=nodes.of_gpu(states("l4")[0].gpu))
    ours = [spec["containerEdits"], spec["devices"][0]["containerEdits"]]

    def each(edits, key):
        return [entry for part in edits for entry in part.get(key, ())]

    def mounts(edits):
        return {mount["containerPath"]: mount["hostPath"] for mount in each(edits, "mounts")}

    def hooks(edits):
        names = (next(word for word in hook["args"][1:] if word != "hook") for hook in each(edits, "hooks"))
        return [name for name in names if name != "create-symlinks"]

    links = (word.split("::") for hook in each(theirs, "hooks") for word in hook["args"] if "::" in word)
    wanted = mounts(theirs)
    pending = {link: os.path.normpath(PurePosixPath(link).parent / target) for target, link in links}
    for link, target in pending.items():
        wanted[link] = wanted.get(pending.get(target, target))
    assert len(wanted) > 40
    del wanted["/usr/lib64/libGLX_indirect.so.0"]  # a mount would cover the library of an image's Mesa
    assert {path: mounts(ours).get(path) for path in wanted} == wanted
    assert {node["path"] for node in each(theirs, "deviceNodes")} <= {
        node["path"] for node in each(ours, "deviceNodes")
    }
    assert hooks(ours) == hooks(theirs)
