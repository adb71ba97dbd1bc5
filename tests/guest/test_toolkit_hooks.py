"""NVIDIA's own hooks, run by runc on the specs that the plugin writes."""

import shutil
import subprocess

import pytest

from tests.support import images
from tests.support.manifests import claim, request, share
from tests.support.release import pod

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-cdi-hook"), reason="needs NVIDIA's nvidia-cdi-hook")

TOOLKIT, COMPAT = "/usr/local/nvidia/toolkit", "/usr/local/cuda/compat"
OF_THE_IMAGE = "4242"


@pytest.fixture
def toolkit(guest):
    """Where the GPU Operator installs it, and after the plugin has started."""
    guest.shell(f"mkdir -p {TOOLKIT} && cp /mnt/tools/nvidia-cdi-hook {TOOLKIT}")
    yield
    guest.shell(f"rm -r {TOOLKIT}")


def with_compat(manifest, version):
    """As if its image had the forward-compatibility library of that driver."""
    manifest["spec"]["volumes"].append({"name": "compat", "hostPath": {"path": f"/mnt/compat/{version}"}})
    manifest["spec"]["containers"][0]["volumeMounts"].append({"name": "compat", "mountPath": COMPAT})
    return manifest


@pytest.mark.usefixtures("installed", "toolkit")
def test_the_cache_lists_libcuda_and_an_images_own_is_used_only_if_it_is_newer(guest, installed, tmp_path):
    source = f"int cuInit(unsigned flags) {{ return {OF_THE_IMAGE}; }}"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-Wl,-soname,libcuda.so.1", "-o", tmp_path / "libcuda"]
    subprocess.run(command, input=source.encode(), check=True)
    for version in ("999.1.1", "470.1.1"):
        guest.shell(f"mkdir -p /mnt/compat/{version} && ln -sf libcuda.so.{version} /mnt/compat/{version}/libcuda.so.1")
        guest.write(f"/mnt/compat/{version}/libcuda.so.{version}", (tmp_path / "libcuda").read_bytes())
    locked_down = {"securityContext": {"runAsUser": 1000, "readOnlyRootFilesystem": True}, "image": images.RED_HAT}
    with guest.simulated_cuda():
        pods = installed.run(
            *(claim(name, [request()]) for name in ("newer", "whole")),
            *(claim("older", [share("4Gi")]), claim("part", [request("1g.10gb")])),
            with_compat(pod("newer", "newer"), "999.1.1"),
            with_compat(pod("older", "older"), "470.1.1"),
            with_compat(pod("two-claims", "whole", "part", **locked_down), "999.1.1"),
        )

    found = {name: guest.inside(running, "/tools/probe cuda") for name, running in pods.items()}
    assert found == {"newer": OF_THE_IMAGE, "older": "0", "two-claims": OF_THE_IMAGE}
    assert guest.inside(pods["older"], "/tools/probe take 5") == "2 4096"
    assert "libcuda.so.1 (libc6,x86-64)" in guest.inside(pods["older"], "/sbin/ldconfig -p")
    assert "EGLVisibleDGPUDevices" in guest.inside(pods["newer"], "cat /etc/nvidia/nvidia-application-profiles-rc.d/*")
