"""The chart and the image under real kubelet, containerd and runc. The tests share one machine, and run in order."""

import json
import re

import pytest
import yaml

from dra_driver.kube.api import DEVICES, NODES, SLICES, namespaced
from dra_driver.model.common.names import MEMORY_QUOTA, TRANSLATE_LABEL
from dra_driver.sandbox.machine import pci_bus
from tests.support import eventually, helm, images
from tests.support.guest import NODE, PATIENCE
from tests.support.manifests import DRIVER, claim, gpu_config, mps, opaque, request, share
from tests.support.release import is_ready, pod, restarts
from tests.support.views import device, values

CONTROL_NODES = {"/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"}
LIBRARIES = (
    "libcuda.so libcuda.so.1 libnvidia-ml.so.1 libnvidia-ptxjitcompiler.so.1 libnvidia-nvvm.so.4 "
    "libnvcuvid.so.1 libnvidia-encode.so.1 libEGL_nvidia.so.0 libGLX_nvidia.so.0"
)
LIMITS = "get_default_active_thread_percentage", "get_default_device_pinned_mem_limit 0"


def nodes_of_gpu(index):
    return {f"/dev/nvidia{index}", f"/dev/dri/card{index}", f"/dev/dri/renderD{128 + index}"}


def device_nodes(guest, running):
    """Each must open as far as it can with no kernel driver behind it: past its mode and the device cgroup."""
    found = guest.inside(
        running, "/tools/busybox find /dev -type c -path '*nvidia*' -o -type c -path '*/dri/*'"
    ).split()
    assert guest.inside(running, f"/tools/probe open {' '.join(found)}").split() == ["ENXIO"] * len(found)
    return set(found)


def uuids(guest, running):
    """What NVML shows, which NVIDIA's nvidia-smi must confirm."""
    found = guest.inside(running, "/tools/probe nvml").split()
    assert re.findall(r"UUID: ([^)]*)", guest.inside(running, "nvidia-smi -L")) == found
    return found


def ask_mps(guest, running, *commands):
    lines = "\\n".join(commands)
    return guest.inside(running, f"printf '{lines}\\n' | nvidia-cuda-mps-control").splitlines()


def mps_daemons(guest):
    """Their directories in /proc. Servers, and the program run as a client, have the same short name but no -f."""
    named = guest.shell("grep -l '^nvidia-cuda-mps' /proc/[0-9]*/comm", check=False).replace("comm", "cmdline").split()
    found = guest.shell(f"grep -lszx -e -f /dev/null {' '.join(named)}", check=False)
    return found.replace("cmdline", "").split()


def slice_versions(cluster):
    return {each["metadata"]["uid"]: each["metadata"]["resourceVersion"] for each in cluster.slices(NODE)}


def test_waits_for_other_drivers_and_for_their_pods(guest, release):
    cluster = guest.cluster
    other = pod("other", command=["/opt/gpu-dra-driver/bin/python", "/tools/other_driver.py"])
    for name, path in {"kubelet": "/var/lib/kubelet", "cdi": "/var/run/cdi"}.items():
        other["spec"]["volumes"].append({"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}})
        other["spec"]["containers"][0]["volumeMounts"].append({"name": name, "mountPath": path})
    release.run(other)
    eventually(lambda: cluster.api.get(f"{NODES}/{NODE}")["status"]["allocatable"].get("nvidia.com/gpu"), PATIENCE)
    pool = {"name": NODE, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": NODE, "pool": pool, "devices": [{"name": "gpu-0"}]}
    cluster.api.request("POST", SLICES, {"metadata": {"name": "theirs"}, "spec": spec})
    held = release.run(
        {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "theirs"}, "spec": {}},
        claim("theirs", [request(deviceClassName="theirs")]),
        pod("by-claim", "theirs"),
        pod("by-resource", resources={"limits": {"nvidia.com/gpu": 1}}),
    )
    assert guest.inside(held["by-claim"], "echo $PREPARED_BY") == "other"
    theirs = slice_versions(cluster)

    release.install()
    said = release.standing_by("NVIDIA's DRA plugin serves this node")
    assert "a GPU device plugin serves this node (nvidia.com/gpu)" in said
    assert slice_versions(cluster) == theirs
    assert guest.shell("ls /var/lib/kubelet/plugins_registry") == "gpu.nvidia.com-reg.sock"

    cluster.kubectl("delete", "pod", "other")
    said = release.standing_by("stands by: pods hold GPUs that NVIDIA's DRA plugin prepared")
    assert "pods hold GPUs that a device plugin gave them" in said
    assert "default/" not in said
    eventually(lambda: not cluster.slices(NODE), PATIENCE)
    assert all(is_ready(release.workload(name)) for name in held)

    # Only our plugin is left to let them go.
    release.clear()
    cluster.kubectl("delete", "deviceclass", "theirs")
    assert guest.shell("ls /run/cdi") == ""


def test_waits_for_the_kernel_driver_and_finds_the_gpu_operators_root(guest, release):
    release.install_if_absent()
    release.standing_by("is not under the driver root /run/nvidia/driver or /home/kubernetes/bin/nvidia or /;")
    guest.shell("mv /mnt/driver/simulator.state /mnt/driver/unloaded")
    guest.mount_driver()
    release.standing_by("Driver Not Loaded")
    eventually(lambda: list(map(is_ready, release.pods("plugin"))) == [False], PATIENCE)
    assert guest.cluster.slices(NODE) == []

    guest.shell("mv /mnt/driver/unloaded /mnt/driver/simulator.state")
    plugin = release.only("plugin")
    assert restarts(plugin) == 0
    assert '"driver_root": "/run/nvidia/driver"' in guest.log(plugin)
    offered = guest.cluster.offered(NODE)
    assert [offered[f"gpu-{index}"]["attributes"]["uuid"]["string"] for index in range(4)] == guest.uuids[:4]
    assert "simulated" not in offered["gpu-0"]["attributes"]


def test_a_tenant_cannot_read_metrics_or_usage_and_a_reader_can(guest, installed):
    installed.install("--wait", controller=True)
    manifest = pod("tenant")
    manifest["spec"]["automountServiceAccountToken"] = True
    tenant = installed.run(manifest)["tenant"]
    plugin, controller = (f"https://{installed.pods(it)[0]['status']['podIP']}:8080" for it in ("plugin", "controller"))
    urls = [f"{plugin}/metrics", f"{plugin}/usage", *(f"{controller}/{it}" for it in ("metrics", "usage", "history"))]
    own = "$(/tools/busybox cat /var/run/secrets/kubernetes.io/serviceaccount/token)"
    reader = installed.reader_token()

    def statuses(urls, token):
        return {status for status, _ in guest.get(tenant, urls, token)}

    def gathered():
        ((_, page),) = guest.get(tenant, [f"{controller}/usage"], reader)
        return set(json.loads(page).get("gpus", ()))

    assert [statuses(urls, token) for token in ("", own, reader)] == [{401}, {403}, {200}]
    assert statuses([url.replace("https:", "http:") for url in urls], reader) == {400}
    # So the controller, with the chart's rights, got past the plugin's check.
    eventually(lambda: gathered() == set(guest.uuids), PATIENCE)


def test_both_controllers_refuse_bad_parameters_and_translate_without_privileges(guest, installed):
    installed.install("--wait", controller=True)
    assert list(map(is_ready, installed.pods("controller"))) == [True, True]
    service = installed.api.get(namespaced("/api/v1", helm.NAMESPACE, "services", f"{helm.NAME}-webhook"))
    bad = json.dumps(claim("bad", [request()], [opaque(gpu_config({"strategy": "mps"}))]))

    def is_refused():
        result = guest.cluster.kubectl("create", "--dry-run=server", "-f", "-", input=bad, check=False)
        return 'did you mean "MPS"?' in result.stderr

    for controller in installed.pods("controller"):
        with guest.routing(service, controller):
            eventually(is_refused)
        identity = controller["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
        status = guest.shell(f"cd /proc/$(cat /run/containerd/*/k8s.io/{identity}/init.pid) && cat status mounts")
        assert re.search(r"^Uid:\s+65532\b.*^CapBnd:\s+0+$.*^overlay / overlay ro,", status, re.DOTALL | re.MULTILINE)
        assert not is_refused()
    guest.cluster.kubectl("label", "namespace", "default", f"{TRANSLATE_LABEL}=true")
    with guest.routing(service, controller), guest.simulated_cuda():
        eventually(is_refused)
        running = installed.run(pod("hami", resources={"limits": {"nvidia.com/gpumem": 4096}}))["hami"]
    guest.cluster.kubectl("label", "namespace", "default", f"{TRANSLATE_LABEL}-")
    assert running["spec"]["containers"][0]["resources"]["limits"] == {MEMORY_QUOTA: "4Gi"}
    assert [guest.inside(running, f"/tools/probe take {gib}") for gib in (5, 3)] == ["2 4096", "0 4096"]
    old = slice_versions(guest.cluster)
    guest.shell("kill $(cat /run/kubelet.pid)")  # which admits its pods again, by what the Node lists
    eventually(lambda: (new := slice_versions(guest.cluster)) and not new.keys() & old.keys(), PATIENCE)
    assert (installed.workload("hami")["status"]["phase"], restarts(installed.workload("hami"))) == ("Running", 0)
    installed.install()


def test_the_plugin_can_tell_that_its_dev_is_not_the_hosts(guest, installed):
    (plugin,) = guest.shell("grep -lsz -e ^--registry-dir= /proc/[0-9]*/cmdline", check=False).split()
    program = (
        "from pathlib import Path; from dra_driver.gpu.driver.root import DriverRoot; "
        'print(DriverRoot(*[Path("/host")] * 3).is_seen_from_a_container())'
    )
    root = plugin.replace("cmdline", "root")
    assert guest.shell(f"chroot {root} /opt/gpu-dra-driver/bin/python -c '{program}'") == "True"


def test_containers_have_their_own_devices_and_no_others(guest, installed):
    users = {"root": {}, "user": {"user": 1000, "image": images.RED_HAT}}
    asks = {"whole": request(), "part": request("2g.20gb")}
    pods = installed.run(
        *(claim(f"{what}-{who}", [ask]) for what, ask in asks.items() for who in users),
        *(pod(f"{what}-{who}", f"{what}-{who}", **options) for what in asks for who, options in users.items()),
        pod("none"),
    )
    assert guest.inside(pods["whole-user"], "/tools/busybox id -u") == "1000"
    assert device_nodes(guest, pods["none"]) == set()
    for name in ("whole-root", "whole-user"):
        gpu = installed.allocated(name)
        assert device_nodes(guest, pods[name]) == CONTROL_NODES | nodes_of_gpu(gpu["index"])
        assert uuids(guest, pods[name]) == [gpu["uuid"]]
        assert "NVIDIA L4" in guest.inside(pods[name], "nvidia-smi")

    capabilities, partitions = set(), set()
    for name in ("part-root", "part-user"):
        own = device_nodes(guest, pods[name]) - CONTROL_NODES - nodes_of_gpu(4)
        assert [path.rstrip("0123456789") for path in own] == ["/dev/nvidia-caps/nvidia-cap"] * 2
        parent, partition = uuids(guest, pods[name])
        assert parent == guest.uuids[4]
        capabilities |= own
        partitions.add(partition)
    assert len(capabilities) == 4
    assert partitions == {each["uuid"] for each in guest.hardware()[4]["partitions"]}

    # Root can make a node for a neighbour's GPU, but the device cgroup keeps it shut. Nor can it change its own.
    neighbour = installed.allocated("whole-user")["index"]
    forged = f"/tools/busybox mknod /dev/forged c 120 {neighbour} && /tools/probe open /dev/forged"
    assert guest.inside(pods["whole-root"], forged) == "EPERM"
    assert "Insufficient Permissions" in guest.inside(pods["whole-root"], "nvidia-smi -c PROHIBITED", check=False)


def test_libraries_load_on_both_layouts_and_claims_combine(guest, installed):
    # In this order: kubelet 1.34.3 never starts a pod whose first claim is prepared already and whose second is not.
    pods = installed.run(
        claim("shared", [request()]), claim("part", [request("1g.10gb")]), pod("debian", "shared", "part")
    )
    pods |= installed.run(pod("red-hat", "shared", image=images.RED_HAT))
    for name, directory in {"debian": "/usr/lib/x86_64-linux-gnu", "red-hat": "/usr/lib64"}.items():
        assert guest.inside(pods[name], f"/tools/probe load {LIBRARIES}").splitlines() == ["loaded"] * 9
        searched = re.findall(r"(\S+) \(system search", guest.inside(pods[name], "/lib64/ld-linux-x86-64.so.2 --help"))
        assert set(searched) & {"/usr/lib/x86_64-linux-gnu", "/usr/lib64"} == {directory}

    shared, (partition,) = installed.allocated("shared")["uuid"], guest.hardware()[4]["partitions"]
    assert uuids(guest, pods["debian"]) == [shared, guest.uuids[4], partition["uuid"]]
    guest.cluster.kubectl("delete", "pod", "debian")
    assert guest.hardware()[4]["partitions"] == []
    assert uuids(guest, pods["red-hat"]) == [shared]
    assert len(guest.shell("ls /run/cdi").split()) == 1


@pytest.mark.parametrize("user", [0, 1000])
def test_an_mps_client_reaches_its_daemon_and_cannot_change_its_limits(guest, installed, user):
    config = [opaque(mps(threads=25, limit="2Gi"))]
    client = installed.run(claim("mps", [request()], config), pod("client", "mps", user=user))["client"]
    # NVIDIA's libcuda: 805 is the daemon's answer when its server finds no GPU, and 100 means that it was missed.
    assert guest.inside(client, "/tools/probe cuda") == "805"
    assert guest.inside(client, "CUDA_MPS_PIPE_DIRECTORY=/nowhere /tools/probe cuda") != "805"
    assert "Initializing server process" in guest.shell("cat /var/lib/kubelet/plugins/*/mps/*/log/control.log")
    for command in ("set_default_active_thread_percentage 100", "set_default_device_pinned_mem_limit 0 20G", "quit"):
        assert re.match("Insufficient privileges|Not enough privilege", ask_mps(guest, client, command)[0])
    assert ask_mps(guest, client, *LIMITS) == ["25.0", "2G"]

    guest.inside(client, "echo shared >/dev/shm/note")
    (daemon,) = mps_daemons(guest)
    assert guest.shell(f"cat {daemon}root/dev/shm/note") == "shared"


def test_tenants_of_a_pool_reach_one_daemon_with_their_own_limits(guest, installed):
    cluster, pooled = (
        guest.cluster,
        {"selectors": [{"cel": {"expression": f"device.attributes['{DRIVER}'].pool == 'pool'"}}]},
    )
    pods = installed.run(
        *(claim("one", [share("4Gi", 25, **pooled)]), pod("one", "one")),
        *(claim("two", [share("1Gi", 10, count=2, **pooled)]), pod("two", "two", user=1000)),
    )
    for name, limits in {"one": "0=4096M 25", "two": "0=2048M 20"}.items():
        assert (
            guest.inside(pods[name], "echo $CUDA_MPS_PINNED_DEVICE_MEM_LIMIT $CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")
            == limits
        )
        assert device_nodes(guest, pods[name]) == CONTROL_NODES | nodes_of_gpu(3)
    daemons = mps_daemons(guest)
    cluster.kubectl("delete", "pod", "one")
    assert (mps_daemons(guest), len(daemons)) == (daemons, 1)
    assert guest.inside(pods["two"], "/tools/probe cuda") == "805"


def test_a_4gi_share_cannot_take_5gi_while_its_neighbour_carries_on(guest, installed):
    first = {"selectors": [{"cel": {"expression": f"device.attributes['{DRIVER}'].index == 0"}}]}
    locked_down = {"image": images.PRELOADING, "securityContext": {"runAsUser": 1000, "readOnlyRootFilesystem": True}}
    with guest.simulated_cuda():
        pods = installed.run(
            *(claim("small", [share("4Gi", **first)]), claim("large", [share("16Gi", **first)])),
            *(pod("root", "small"), pod("user", "small", **locked_down), pod("neighbour", "large")),
        )

    def take(name, gib, prefix=""):
        return guest.inside(pods[name], f"{prefix} /tools/probe take {gib}")

    def keep(name, gib):
        """Its result, and the command that kills it."""
        process = guest.inside(pods[name], f"/tools/probe take {gib} keep >/dev/shm/kept 2>&1 & echo $!")
        return eventually(lambda: guest.inside(pods[name], "/tools/busybox cat /dev/shm/kept")), f"kill -9 {process}"

    assert keep("neighbour", 12)[0] == "0 16384"
    for name in ("root", "user"):
        assert [take(name, 5), take(name, 5, "/tools/busybox env -i"), take(name, 3)] == ["2 4096", "2 4096", "0 4096"]
    result, kill = keep("root", 3)
    assert [result, take("root", 3), take("user", 3, "/tools/busybox env -i")] == ["0 4096", "2 4096", "2 4096"]
    assert take("neighbour", 3) == "0 16384"
    query = "nvidia-smi --query-gpu=memory.used,memory.total --format=csv,noheader"
    assert guest.inside(pods["neighbour"], query) == "12608 MiB, 16384 MiB"
    guest.inside(pods["root"], kill)
    eventually(lambda: take("user", 3) == "0 4096")

    # Of two images with one claim, only the one that preloads a library of its own has it.
    users = [guest.inside(pods[name], "/tools/busybox env -i /tools/probe user") for name in ("root", "user")]
    assert users == ["0", "4242"]
    assert guest.inside(pods["root"], "/tools/busybox cmp /etc/ld.so.preload /etc/ld-nix.so.preload") == ""
    assert guest.shell("find /var/lib/kubelet/plugins/*/limiter -name '.preload-*'") == ""

    for path in ("/etc/ld.so.preload", "/usr/lib/gpu-dra-driver/shares/*/limits", "/usr/lib/gpu-dra-driver/*.so"):
        assert "Read-only file system" in guest.inside(pods["root"], f"/tools/busybox touch {path}", check=False)
    grow = "for ledger in /usr/lib/gpu-dra-driver/shares/*/ledger; do /tools/busybox fallocate -l 1048576 $ledger; done"
    assert "No space left on device" in guest.inside(pods["root"], grow, check=False)
    assert [restarts(installed.workload(name)) for name in pods] == [0, 0, 0]


def test_helm_test_passes_in_every_mode(guest, installed):
    with guest.simulated_cuda():
        result = helm.helm("test", helm.NAME, "--timeout=10m", cluster=guest.cluster, check=False)
    path = namespaced("/api/v1", helm.NAMESPACE, "pods", f"{helm.NAME}-selftest")
    log = guest.log(guest.cluster.api.get(path))
    guest.cluster.api.request("DELETE", path)
    assert result.returncode == 0, log + result.stderr
    assert re.findall(r"^(\w+) +passed ", log, re.MULTILINE) == ["node", "whole", "share", "mig", "cleanup"], log


def test_a_kubelet_restart_brings_the_slices_back(guest, installed):
    installed.run(claim("before", [request("1g.10gb")]), pod("before", "before"))
    offered, old = guest.cluster.offered(NODE), slice_versions(guest.cluster)
    guest.shell("kill $(cat /run/kubelet.pid)")
    eventually(lambda: (new := slice_versions(guest.cluster)) and not new.keys() & old.keys(), PATIENCE)
    assert guest.cluster.offered(NODE) == offered
    installed.run(claim("after", [request("1g.10gb")]), pod("after", "after"))
    assert len(guest.hardware()[4]["partitions"]) == 2
    assert (restarts(installed.workload("before")), restarts(installed.only("plugin"))) == (0, 0)


@pytest.fixture
def health_in_pods(guest, installed):
    """For one test only: with this gate, kubelet 1.34.3 cannot report pods of one claim that start together."""

    def restart_kubelet(edit):
        old = slice_versions(guest.cluster)
        guest.shell(f"sed -i '{edit}' /etc/kubelet.yaml && kill $(cat /run/kubelet.pid)")
        eventually(lambda: (new := slice_versions(guest.cluster)) and not new.keys() & old.keys(), PATIENCE)

    restart_kubelet("$a featureGates: {ResourceHealthStatus: true}")
    yield
    restart_kubelet("/^featureGates/d")


@pytest.mark.usefixtures("health_in_pods")
def test_a_sick_gpu_shows_in_its_pods_status_alone_until_it_recovers(guest, installed):
    pods = installed.run(*(each for name in ("sick", "well") for each in (claim(name, [request()]), pod(name, name))))

    def health():
        statuses = (installed.workload(name)["status"]["containerStatuses"][0] for name in pods)
        claims = (each for status in statuses for each in status.get("allocatedResourcesStatus", ()))
        return [device["health"] for each in claims for device in each.get("resources", ())]

    eventually(lambda: health() == ["Healthy", "Healthy"], PATIENCE)
    index = installed.allocated("sick")["index"]

    # A tenant's bug. The simulator's log stands in for the kernel's, which no process can write as the kernel.
    other = installed.allocated("well")["index"]
    pid = guest.shell(f"cat /sys/fs/cgroup/kubepods/*/pod{pods['well']['metadata']['uid']}/*/cgroup.procs").split()[0]
    record = f"4,0,0,-;NVRM: Xid (PCI:0000:{pci_bus(other):02x}:00): 31, pid={pid}, name=probe, Ch 8"
    guest.shell(f"echo '{record}' >>/mnt/driver/dev/kmsg")
    with guest.machine() as machine:
        machine.xid(other, 31)
    eventually(lambda: "a process of this pod" in guest.cluster.kubectl("describe", "pod", "well").stdout, PATIENCE)

    with guest.machine() as machine:
        machine.xid(index, 119)
    eventually(lambda: health() == ["Unhealthy", "Healthy"], PATIENCE)
    eventually(lambda: guest.cluster.offered(NODE)[f"gpu-{index}"].get("taints"), PATIENCE)
    eventually(lambda: "XID 119" in guest.cluster.kubectl("describe", "node", NODE).stdout, PATIENCE)
    with guest.machine() as machine:
        machine.recover(index)
    eventually(lambda: health() == ["Healthy", "Healthy"], PATIENCE)
    assert [restarts(installed.workload(name)) for name in pods] == [0, 0]


def test_the_plugins_container_resets_a_gpu_and_runs_the_self_test(guest, installed):
    """The test plays the controller. NVIDIA's nvidia-smi can reset no simulated GPU, so the stand-in does."""
    cluster, name = guest.cluster, f"{NODE}-gpu-1"
    before = restarts(installed.only("plugin"))

    def outcome():
        reset = device(cluster, name).get("reset", {})
        return reset.get("result") not in (None, "Running") and reset

    with guest.simulated_cuda(), guest.simulated_smi():
        cordon = {"since": "2026-01-01T00:00:00Z", "reset": True}
        cluster.api.request("PATCH", f"{DEVICES}/{name}", {"spec": {"cordons": {"Remediation": cordon}}})
        reset = eventually(outcome, PATIENCE)
    cluster.api.request("PATCH", f"{DEVICES}/{name}", {"spec": None})
    assert reset["result"] == "Passed", reset
    eventually(lambda: "gpu-1" in cluster.offered(NODE), PATIENCE)
    assert restarts(installed.only("plugin")) == before


def test_a_process_is_put_down_to_its_pod_and_share_and_the_claim_is_told_its_setup(guest, installed):
    with guest.simulated_cuda():
        running = installed.run(claim("part", [share("4Gi")]), pod("tenant", "part"))["tenant"]
    identity, index = (
        running["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2],
        installed.allocated("part")["index"],
    )
    pid = int(guest.shell(f"cat /run/containerd/*/k8s.io/{identity}/init.pid"))
    address = eventually(lambda: device(guest.cluster, f"{NODE}-gpu-{index}")["host"]["usageAddress"])
    token = installed.reader_token()

    def play(**client):
        with guest.machine() as machine, machine.locked() as state:
            state.gpus[index].clients[0] = client

    def used():
        ((_, page),) = guest.get(running, [f"https://{address}/metrics"], token)
        return values(page, "gpu_dra_pod_memory_used_bytes", pod="tenant")

    play(kind=1, pid=pid, instance=-1, memory_mib=777)
    eventually(lambda: used() == [777 << 20], PATIENCE, every=1)
    # The container asks for that figure through a FIFO on a read-only mount.
    play(kind=1, pid=pid, instance=-1, memory_mib=2048)
    eventually(lambda: guest.inside(running, "/tools/probe take 3") == "2 4096", PATIENCE)
    play(kind=0, pid=0, instance=0, memory_mib=0)
    assert guest.inside(running, "/tools/probe take 3") == "0 4096"
    told = eventually(
        lambda: guest.cluster.kubectl("get", "resourceclaim/part", "-ojsonpath={.status.devices[0].data}").stdout
    )
    assert json.loads(told)["limits"] == {"memory": "4Gi"}
    assert device(guest.cluster, f"{NODE}-gpu-{index}")["internalIP"] == "10.0.2.15"


def test_a_record_that_is_lost_while_the_plugin_is_away_comes_back_from_the_nodes_run_directory(guest, installed):
    running = installed.run(claim("part", [request("1g.10gb")]), pod("part", "part"))["part"]
    seen, records = uuids(guest, running), "/var/lib/kubelet/plugins/gpu.nvidia.com/gpus/*.json"
    record, old = guest.shell(f"cat {records}"), installed.only("plugin")
    identity = old["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
    guest.shell(f"kill -9 $(cat /run/containerd/*/k8s.io/{identity}/init.pid) && rm {records}")
    eventually(lambda: "restored from its spare" in guest.cluster.kubectl("describe", "node", NODE).stdout, PATIENCE)
    assert (guest.shell(f"cat {records}"), uuids(guest, running)) == (record, seen)


def test_an_upgrade_interrupts_no_pod_and_leaves_no_gap(guest, installed):
    pods = installed.run(
        claim("mps", [request("3g.40gb")], [opaque(mps("MigDeviceConfig", threads=50, limit="8Gi"))]),
        claim("whole", [request()]),
        pod("mps", "mps"),
        claim("share", [share("1Gi")]),
        pod("whole", "whole"),
        pod("share", "share"),
    )

    def state():
        now = {name: installed.workload(name)["status"]["containerStatuses"] for name in pods}
        ledgers = guest.shell("grep ^gpu-ledger /proc/mounts")
        return now, guest.hardware(), mps_daemons(guest), ledgers, slice_versions(guest.cluster)

    before, supervisor = state(), installed.only("mps-supervisor")
    installed.install("--wait", tag="2")
    installed.only("plugin", tag="2")
    # The new plugin does the work now, and with the old supervisor.
    installed.run(claim("later", [request()], [opaque(mps())]), pod("later", "later"))
    assert len(mps_daemons(guest)) == 2
    guest.cluster.kubectl("delete", "pod", "later")

    assert state() == before
    assert installed.only("mps-supervisor")["status"]["containerStatuses"] == supervisor["status"]["containerStatuses"]
    assert ask_mps(guest, pods["mps"], *LIMITS) == ["50.0", "8G"]

    guest.cluster.kubectl("delete", "pod", "mps")
    installed.only("mps-supervisor", tag="2")


def test_a_pause_lets_the_driver_root_be_unmounted_and_restarts_no_container(guest, installed):
    def label(value):
        guest.cluster.kubectl("label", "--overwrite", "node", NODE, f"nvidia.com/gpu.deploy.dcgm={value}")

    installed.run(claim("mps", [request()], [opaque(mps())]), pod("mps", "mps"))
    before = [restarts(each) for each in installed.pods("plugin")]
    label("paused-for-driver-upgrade")
    eventually(lambda: not guest.cluster.offered(NODE), PATIENCE)
    installed.clear()
    installed.standing_by("has paused its GPU clients")
    eventually(lambda: guest.shell("grep -l libnvidia /proc/[0-9]*/maps 2>/dev/null || true") == "", PATIENCE)
    guest.shell("umount /run/nvidia/driver")

    guest.mount_driver()
    label("true")
    installed.run(claim("next", [request()]), pod("next", "next"))
    assert [restarts(each) for each in installed.pods("plugin")] == before


def test_uninstall_leaves_no_slices(guest, release):
    guest.mount_driver()
    release.install_if_absent()
    release.wait_until_serving()
    helm.helm("uninstall", helm.NAME, cluster=guest.cluster)
    eventually(lambda: not guest.cluster.pods() and not guest.cluster.slices(NODE), PATIENCE)
    sockets = guest.shell("find /var/lib/kubelet/plugins /var/lib/kubelet/plugins_registry -type s -printf '%f '")
    assert set(sockets.split()) <= {"dra.sock", "gpu.nvidia.com-reg.sock"}  # left by the other driver


def test_the_notes_lead_to_a_first_pod_on_simulated_gpus(guest, release):
    guest.shell("umount /run/nvidia/driver", check=False)
    notes = release.install("--wait", "--set=simulate.gpus=h100:4", labelled=False)
    assert "SIMULATED" in notes
    # One has the UUID of the GPU that was in a pool, and so must first leave it.
    eventually(lambda: len(guest.cluster.offered(NODE)) == 4, PATIENCE)
    offered = guest.cluster.offered(NODE)
    assert [(name, each["attributes"]["simulated"]) for name, each in offered.items()] == [
        (f"gpu-{index}", {"bool": True}) for index in range(4)
    ]
    manifests = re.search(r"<<END\n(.*)\nEND\n", notes, re.DOTALL)[1]
    guest.cluster.apply(*yaml.safe_load_all(re.sub(r"image: \S+", f"image: {images.RED_HAT}", manifests)))
    eventually(lambda: release.workload("first-gpu-pod")["status"]["phase"] in ("Succeeded", "Failed"), PATIENCE)
    uuid = offered["gpu-0"]["attributes"]["uuid"]["string"]
    assert guest.log(release.workload("first-gpu-pod")) == f"GPU 0: NVIDIA H100 80GB HBM3 (UUID: {uuid})"
