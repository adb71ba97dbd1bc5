"""The guest's kernel enforces a small policy of this project's. No policy can be unloaded, so this test comes last."""

import shutil
import subprocess

import pytest

from tests.support.manifests import claim, mps, opaque, request, share
from tests.support.qemu import SOURCES
from tests.support.release import pod

pytestmark = pytest.mark.skipif(not shutil.which("secilc"), reason="needs secilc, SELinux's policy compiler")

STATE = "/var/lib/kubelet/plugins/gpu.nvidia.com"
AS_KUBELETS = f"find {STATE} -type d,f,s -exec chcon system_u:object_r:container_var_lib_t:s0 {{}} +"


def test_a_confined_container_reaches_its_mps_daemon_and_is_held_to_its_share(guest, installed, tmp_path):
    subprocess.run(["secilc", "-o", tmp_path / "policy", "-f", "/dev/null", SOURCES / "policy.cil"], check=True)
    guest.write("/run/policy", (tmp_path / "policy").read_bytes())
    guest.shell("mount -t selinuxfs selinuxfs /sys/fs/selinux && dd if=/run/policy of=/sys/fs/selinux/load bs=1M")
    guest.shell(f"rm -rf {STATE}/limiter && {AS_KUBELETS} && echo 1 >/sys/fs/selinux/enforce")
    client = installed.run(claim("mps", [request()], [opaque(mps())]), pod("client", "mps", user=1000))["client"]
    with guest.simulated_cuda():
        tenant = installed.run(claim("small", [share("4Gi")]), pod("tenant", "small", user=1000))["tenant"]

    def confined(running, script):
        enter = "printf system_u:system_r:container_t:s0 >/proc/self/attr/current"
        return guest.inside(running, f"{enter} && {script}", check=False)

    def results():
        return [
            confined(client, "/tools/probe cuda") == "805",
            confined(client, "echo shared >/dev/shm/note && /tools/busybox cat /dev/shm/note") == "shared",
            confined(tenant, "/tools/probe take 5") == "2 4096",
        ]

    assert confined(tenant, "/tools/probe take 3") == "0 4096"
    assert results() == [True] * 3
    guest.shell(AS_KUBELETS)  # as they would be without the driver's labels
    assert results() == [False] * 3
