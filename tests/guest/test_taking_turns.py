"""Suspending under real kubelet, containerd and cgroups, on a GPU so small that its tenants fill it with real data."""

from dra_driver.gpu.limiter.layout import offset_of
from dra_driver.kube.api import DEVICES, RESOURCE_API, namespaced
from dra_driver.model.api.device import PASSED
from dra_driver.model.state.tenant import ProcessState
from tests.support import eventually, helm
from tests.support.guest import PATIENCE
from tests.support.manifests import claim, pool, share
from tests.support.release import pod, restarts

GPU_MIB = 512
CONTEXT_MIB = 16
SHARE_MIB = GPU_MIB * 3 // 8
POOL = pool(
    ["Share"],
    name="turns",
    share={"oversubscription": {"memory": 300}, "contextMiB": CONTEXT_MIB},
    idle=[{"suspendAfter": "5s"}],
    turnLength="2s",
)
UNPRIVILEGED = {"runAsUser": 1000, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}}


def tenant(name, gpu_mib, host_memory):
    resources = {"claims": [{"name": name}], "requests": {"memory": "16Mi"}, "limits": {"memory": host_memory}}
    return claim(name, [share(f"{gpu_mib}Mi")]), pod(name, name, resources=resources, securityContext=UNPRIVILEGED)


def serve_small_gpu(guest, release):
    with guest.machine() as machine, machine.locked() as state:
        state.gpus[0].memory_mib, state.gpus[0].reserved_mib, state.gpus[0].context_mib = GPU_MIB, 0, CONTEXT_MIB
    guest.shell("cp /proc/meminfo /mnt/small/proc/meminfo")
    release.clear()
    release.install()
    guest.cluster.apply(POOL)

    def may_suspend():
        gpus = [each.get("status", {}) for each in guest.cluster.api.get(DEVICES)["items"]]
        small = (each for each in gpus if each.get("capacity", {}).get("memoryMiB") == GPU_MIB)
        return any(each.get("suspendCheck", {}).get("result") == PASSED for each in small)

    eventually(may_suspend, PATIENCE, every=1)


def test_six_tenants_of_three_eighths_take_turns_and_find_their_data_intact(guest, release):
    names = [f"tenant-{number}" for number in range(6)]
    guest.mount_driver("small")
    with guest.simulated_cuda():
        serve_small_gpu(guest, release)
        objects = [each for name in names for each in tenant(name, SHARE_MIB, "1Gi")]
        pods = release.run(*objects, *tenant("tight", 64, "128Mi"))
    uids = {
        name: guest.cluster.api.get(namespaced(RESOURCE_API, "default", "resourceclaims", name))["metadata"]["uid"]
        for name in pods
    }

    def said(name):
        return guest.inside(pods[name], "/tools/busybox cat /dev/shm/said").split()

    def word(name, offset):
        path = f"/var/lib/kubelet/plugins/*/limiter/ledgers/{uids[name]}*/ledger"
        return int(guest.shell(f"od -An -tu4 -j{offset} -N4 {path}"))

    def suspensions(name):
        return word(name, offset_of("share_ledger", "suspensions"))

    def is_suspended(name):
        return word(name, offset_of("share_ledger", "reports")) == ProcessState.SUSPENDED

    for name, running in pods.items():
        mib = SHARE_MIB - CONTEXT_MIB if name in names else 16
        guest.inside(running, f"/tools/probe use {mib} >/dev/shm/said 2>&1 &")
    eventually(lambda: min(map(suspensions, names)) >= 2, PATIENCE, every=2)
    for running in pods.values():
        guest.inside(running, "/tools/busybox touch /dev/shm/rest")
    for name in pods:
        assert eventually(lambda name=name: (found := said(name))[1:] and found, PATIENCE) == ["written", "intact"]

    # All are idle now, but one has no room for a copy under its container's memory limit.
    eventually(lambda: all(map(is_suspended, names)), PATIENCE, every=2)
    assert suspensions("tight") == 0

    helm.helm("uninstall", helm.NAME, "--no-hooks", cluster=guest.cluster)
    eventually(lambda: not release.pods("plugin"), PATIENCE)
    for running in pods.values():
        guest.inside(running, "/tools/busybox touch /dev/shm/wake")
    for name in pods:
        assert eventually(lambda name=name: said(name)[2:], PATIENCE) == ["intact"]
    assert [restarts(release.workload(name)) for name in pods] == [0] * len(pods)
