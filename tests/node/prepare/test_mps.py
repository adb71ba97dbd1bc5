import os
import shutil
import signal
import stat
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from dra_driver.kube.api import RESOURCE_API, SLICES, namespaced
from dra_driver.sandbox.kubelet.daemons import supervisor_command
from dra_driver.sandbox.reports import mps_daemons
from tests.support import eventually, nvidia
from tests.support.manifests import mps
from tests.support.node import booked

THREADS, LIMIT = "get_default_active_thread_percentage", "get_default_device_pinned_mem_limit"


@pytest.fixture
def mps_node(make_node):
    def make(*arguments, **options):
        node = make_node(*arguments, **options)
        node.start_supervisor()
        return node

    return make


def client_directory(container):
    return Path(container["mounts"]["/tmp/nvidia-mps"]["hostPath"])


def test_the_daemon_reports_the_limits_and_all_is_undone_across_a_restart(mps_node, tools):
    node = mps_node("h100:1", tools=tools)
    before, claim = node.hardware(), node.allocate("gpu-0", config=[mps(threads=50, limit="10Gi")])
    container = node.prepare(claim)
    assert node.hardware() == [before[0] | {"computeMode": "EXCLUSIVE_PROCESS", "mpsDaemons": 1}]
    daemons = mps_daemons(node.paths)
    assert list(daemons.values()) == [{before[0]["uuid"]}]

    node.restart()
    assert node.prepare(claim) == container
    assert mps_daemons(node.paths) == daemons
    assert node.ask_mps(container, THREADS, f"{LIMIT} 0") == ["50.0", "10G"]

    node.unprepare(claim)
    assert before[0]["computeMode"] == "DEFAULT"
    assert (node.hardware(), node.leftovers(), mps_daemons(node.paths)) == (before, {}, {})


def test_limits_by_uuid_hold_although_the_daemon_ignores_uuids(mps_node, tools):
    node = mps_node("l4:3", tools=tools)
    uuids = sorted(gpu["uuid"] for gpu in node.hardware())
    config = mps(limit="2Gi", limits={uuids[2]: "512Mi", "1": "1G"})
    container = node.prepare(node.allocate("gpu-0", "gpu-1", "gpu-2", config=[config]))
    (pid,) = mps_daemons(node.paths)
    assert psutil.Process(pid).environ()["CUDA_VISIBLE_DEVICES"] == ",".join(uuids)
    assert node.ask_mps(container, *(f"{LIMIT} {ordinal}" for ordinal in range(3))) == ["2G", "953M", "512M"]


def test_runs_on_partitions_that_are_made_for_it(mps_node, tools):
    node = mps_node("h100:2", tools=tools, modes=["MIG"])
    before = node.hardware()
    devices = [("one", "gpu-0-mig-1g10gb-19-6"), ("two", "gpu-0-mig-4g40gb-5-0"), ("two", "gpu-1-mig-2g20gb-14-4")]
    claim = node.allocate(*devices, config=[mps("MigDeviceConfig", threads=30, limit="4Gi", limits={"2": "1Gi"})])
    container = node.prepare(claim)
    large, small, other = (each["uuid"] for gpu in node.hardware() for each in gpu["partitions"])
    assert sorted(mps_daemons(node.paths).values(), key=len) == [{small}, {large, other}]
    assert node.ask_mps(container, THREADS, f"{LIMIT} 0", f"{LIMIT} 1") == ["30.0", "4G", "1G"]
    node.unprepare(claim)
    assert (node.hardware(), node.leftovers(), mps_daemons(node.paths)) == (before, {}, {})


def reserve(node, *containers):
    """For a new pod. Each container is a list of pairs: a claim, and the request that it names or None."""
    names = sorted({claim.name for uses in containers for claim, _ in uses})
    spec = {
        "nodeName": node.name,
        "resourceClaims": [{"name": name, "resourceClaimName": name} for name in names],
        "containers": [
            {
                "name": f"c{number}",
                "image": "none",
                "resources": {"claims": [{"name": claim.name, "request": request} for claim, request in uses]},
            }
            for number, uses in enumerate(containers)
        ],
    }
    pods = namespaced("/api/v1", "default", "pods")
    pod = node.api.request("POST", pods, {"metadata": {"generateName": "mps-"}, "spec": spec})["metadata"]
    status = {"reservedFor": [{"resource": "pods", "name": pod["name"], "uid": pod["uid"]}]}
    for name in names:
        path = namespaced(RESOURCE_API, "default", "resourceclaims", name)
        node.api.request("PATCH", f"{path}/status", {"status": status})
    return f"{pods}/{pod['name']}"


def test_no_container_gets_one_daemon_or_one_claims_limits_in_the_place_of_two(mps_node, request):
    node = mps_node("l4:4,h100+mig:1", start=False)
    node.set_pool(None, gpus={"indices": [3]}, share={"strategy": "MPS"})
    node.start()

    def pod(*containers):
        path = reserve(node, *containers)
        request.addfinalizer(lambda: node.api.request("DELETE", path, query={"gracePeriodSeconds": "0"}))

    def errors(*claims):
        answers = node.kubelet.prepare(node.driver, claims)
        found = [answer.error for answer in answers.values() if answer.error]
        assert all("container c0 of pod mps-" in error and "can reach only one daemon" in error for error in found)
        assert len(list(node.paths.cdi.iterdir())) == len(claims) - len(found)
        node.unprepare(*claims)
        return found

    own = [node.allocate(f"gpu-{index}", config=[mps(threads=10 + index)]) for index in (0, 1)]
    pod([(claim, None) for claim in own])
    assert errors(*own)
    pooled = [node.allocate(booked("gpu-3", memory=amount)) for amount in ("2Gi", "8Gi")]
    pod([(claim, None) for claim in pooled])
    assert errors(*pooled)
    partitions = ("gpu-4-mig-1g10gb-19-0", "gpu-4-mig-1g10gb-19-1")
    both = node.allocate(*partitions, config=[mps("MigDeviceConfig")])
    pod([(both, None)])
    assert errors(both)

    apart = node.allocate(*partitions, config=[mps("MigDeviceConfig")])
    two_gpus = node.allocate("gpu-0", "gpu-1", config=[mps()])
    plain = node.allocate("gpu-2")
    pod([(apart, "r0")], [(apart, "r1")], [(two_gpus, None), (plain, None)])
    assert not errors(apart, two_gpus, plain)
    assert (node.leftovers(), mps_daemons(node.paths)) == ({}, {})


def test_a_container_cannot_change_its_limits(mps_node, tools):
    node = mps_node("l4:1", tools=tools)
    container = node.prepare(node.allocate("gpu-0", config=[mps(threads=10)]))
    assert [path.name for path in client_directory(container).iterdir()] == ["control"]
    assert "Insufficient privileges" in node.ask_mps(container, "set_default_active_thread_percentage 100")[0]
    assert node.ask_mps(container, THREADS) == ["10.0"]


def test_nvidias_libcuda_reaches_the_daemon_which_starts_nvidias_server(mps_node, nvidia_tools, workspace):
    node = mps_node("l4:1", tools=nvidia_tools)
    node.paths.plugins.chmod(0o750)  # as kubelet makes it
    container = node.prepare(node.allocate("gpu-0", config=[mps()]))
    source = '#include <stdio.h>\nint cuInit(unsigned); int main(void) { printf("%d", cuInit(0)); }'
    library = container["mounts"]["/usr/lib64/libcuda.so.1"]["hostPath"]
    subprocess.run(["cc", "-xc", "-", "-xnone", library, "-o", workspace / "client"], input=source.encode(), check=True)
    environment = {"CUDA_MPS_PIPE_DIRECTORY": ".", "LD_LIBRARY_PATH": Path(library).parent}
    status = subprocess.check_output(
        [*nvidia.unprivileged(), workspace / "client"], env=environment, cwd=client_directory(container), timeout=60
    )
    # 805 is the daemon's answer when its server finds no GPU. A client that misses the daemon gets 100.
    assert status == b"805"
    assert "Initializing server process" in (client_directory(container).parent / "log/control.log").read_text()


def test_starts_from_a_driver_root_with_only_nvidias_files(mps_node):
    node = mps_node("l4:1")
    programs = {path.name for path in node.paths.driver_root.rglob("*bin/*")}
    assert programs == {"nvidia-smi", "nvidia-cuda-mps-control"}
    assert node.ask_mps(node.prepare(node.allocate("gpu-0", config=[mps(threads=75)])), THREADS) == ["75.0"]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to act as two users")
@pytest.mark.parametrize(("multi_user", "second"), [(True, "attached"), (False, "waiting for another user's server")])
def test_two_users_connect_in_multi_user_mode_only(mps_node, multi_user, second):
    node = mps_node("t4:1")
    container = node.prepare(node.allocate("gpu-0", config=[mps(multi_user=multi_user)]))
    program = container["mounts"]["/usr/bin/nvidia-cuda-mps-control"]["hostPath"]
    place = {"cwd": client_directory(container), "env": {"CUDA_MPS_PIPE_DIRECTORY": "."}}
    replies = []
    with ExitStack() as clients:
        for uid in (1001, 1002):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            client = clients.enter_context(subprocess.Popen([*nvidia.as_user(uid), program], **place, **pipes))
            print("attach", file=client.stdin, flush=True)
            replies.append(client.stdout.readline().strip())
    assert replies == ["attached", second]


def test_multi_user_is_refused_before_any_change_on_an_old_gpu(mps_node):
    node = mps_node("p4:1")
    error = node.refuse(node.allocate("gpu-0", config=[mps(multi_user=True)]))
    assert "sharing.mpsConfig.multiUser: needs compute capability 7.0 or later, but gpu-0 (Tesla P4" in error
    assert not node.events("changed GPU")


def test_multi_user_gets_a_clear_error_from_a_daemon_that_lacks_it(mps_node, nvidia_tools):
    node = mps_node("h100:1", tools=nvidia_tools)
    error = node.refuse(node.allocate("gpu-0", config=[mps(multi_user=True)]))
    assert "mpsConfig.multiUser needs NVIDIA driver 570 or later" in error


def test_a_limit_for_a_device_outside_the_claim_is_refused(mps_node):
    node = mps_node("l4:2")
    error = node.refuse(node.allocate("gpu-1", config=[mps(limits={"1": "1Gi"})]))
    assert 'parameters.sharing.mpsConfig.defaultPerDevicePinnedMemoryLimit["1"]: invalid device' in error


def test_a_setting_that_the_daemon_drops_in_silence_fails_the_claim(mps_node):
    node = mps_node("l4:1")
    program = node.paths.driver_root / "usr/bin/nvidia-cuda-mps-control"
    original = program.rename(program.with_name("original-nvidia-cuda-mps-control"))
    deaf = f'[ "$1" ] && exec {original} "$@"\n{shutil.which("grep")} -v ^set_default_device | {original}'
    program.write_text(f"#!/bin/sh\n{deaf}\n")
    program.chmod(0o755)
    error = node.refuse(node.allocate("gpu-0", config=[mps(threads=50, limit="1Gi")]))
    assert "did not accept set_default_device_pinned_mem_limit 0 1024M" in error


def test_without_a_supervisor_the_claim_is_refused_and_its_partition_removed(make_node):
    node = make_node("h100:1", modes=["MIG"])
    error = node.refuse(node.allocate("gpu-0-mig-1g10gb-19-6", config=[mps("MigDeviceConfig")]))
    assert "check that `dra-driver mps-supervisor` runs" in error


def test_daemons_survive_their_supervisor_and_are_restarted_with_their_limits(mps_node, tools):
    node = mps_node("l4:1", tools=tools)
    claim = node.allocate("gpu-0", config=[mps(threads=20, limit="3Gi")])
    container = node.prepare(claim)
    (first,) = mps_daemons(node.paths)
    node.supervisor.kill()
    node.supervisor.wait()
    node.start_supervisor()
    node.prepare(claim)
    assert list(mps_daemons(node.paths)) == [first]

    os.kill(first, signal.SIGKILL)
    eventually(lambda: node.events("restarted MPS daemon"))
    assert node.ask_mps(container, THREADS, f"{LIMIT} 0") == ["20.0", "3G"]
    node.unprepare(claim)
    assert (mps_daemons(node.paths), node.leftovers()) == ({}, {})


def test_the_server_of_a_daemon_that_died_runs_on_until_the_claim_ends(mps_node):
    node = mps_node("l4:1")
    program = node.paths.driver_root / "usr/bin/nvidia-cuda-mps-control"
    (node.paths.driver_root / "usr/original").mkdir()
    original = program.rename(node.paths.driver_root / "usr/original" / program.name)
    program.write_text(f'#!/bin/sh\nif [ "$1" ]; then {shutil.which("sleep")} 300 & fi\nexec {original} "$@"\n')
    program.chmod(0o755)
    claim = node.allocate("gpu-0", config=[mps()])
    node.prepare(claim)
    (daemon,) = map(psutil.Process, mps_daemons(node.paths))
    (server,) = daemon.children()

    def server_runs():
        return server.is_running() and server.status() != psutil.STATUS_ZOMBIE

    daemon.kill()
    eventually(lambda: node.events("restarted MPS daemon"))
    assert server_runs()
    node.unprepare(claim)
    assert not server_runs()


def start_supervisor_that_mounts(node):
    unshare = ["unshare", "--mount", *(["--user", "--map-root-user"] if os.geteuid() else [])]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("needs a mount namespace")
    node.start_supervisor([*unshare, *supervisor_command(node.paths), "--private-shm"])


def test_a_daemons_logs_cannot_fill_the_disk(make_node, tools):
    if tools and os.geteuid():
        pytest.skip("NVIDIA's daemon does not start in a user namespace")
    node = make_node("l4:1", tools=tools)
    start_supervisor_that_mounts(node)
    claim = node.allocate("gpu-0", config=[mps(threads=10)])
    container = node.prepare(claim)
    directory = Path(f"/proc/{node.supervisor.pid}/root{client_directory(container).parent}/log")
    with pytest.raises(OSError, match="No space left"):
        (directory / "filler").write_bytes(bytes(1 << 24))
    assert node.ask_mps(container, *[THREADS] * 100) == ["10.0"] * 100
    (directory / "filler").rename(directory / "server.log")
    eventually(lambda: not (directory / "server.log").stat().st_size)
    node.unprepare(claim)
    assert not node.leftovers()


def test_a_daemon_shares_its_own_dev_shm_with_its_clients_alone(make_node):
    node = make_node("l4:2")
    start_supervisor_that_mounts(node)
    claims = [node.allocate(f"gpu-{index}", config=[mps()]) for index in (0, 1)]
    given = [node.prepare(claim)["mounts"]["/dev/shm"]["hostPath"] for claim in claims]
    as_supervisor = {os.stat(f"/proc/{node.supervisor.pid}/root{path}").st_dev for path in given}
    as_daemons = {os.stat(f"/proc/{pid}/root/dev/shm").st_dev for pid in mps_daemons(node.paths)}
    assert as_supervisor == as_daemons
    assert len(as_daemons - {os.stat(f"/proc/{node.supervisor.pid}/root/dev/shm").st_dev}) == 2
    node.unprepare(*claims)
    assert not node.leftovers()
    assert str(node.paths.state) not in Path(f"/proc/{node.supervisor.pid}/mounts").read_text()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to make device nodes")
def test_a_server_of_any_user_has_the_device_nodes_that_the_supervisor_started_without(make_node):
    node = make_node("l4:1,h100+mig:1")
    start_supervisor_that_mounts(node)
    before = sorted(os.listdir("/dev"))
    config = [mps("MigDeviceConfig")]
    given = node.prepare(node.allocate("gpu-1-mig-1g10gb-19-6", config=config))["deviceNodes"]
    (daemon,) = mps_daemons(node.paths)

    def found(path):
        status = os.stat(f"/proc/{daemon}/root{path}")
        return os.major(status.st_rdev), os.minor(status.st_rdev), stat.filemode(status.st_mode)

    capabilities = {path: (511, each["minor"], "cr--r--r--") for path, each in given.items() if "caps" in path}
    numbers = {"nvidia1": (195, 1), "nvidiactl": (195, 255), "nvidia-uvm": (509, 0), "nvidia-uvm-tools": (509, 1)}
    expected = {f"/dev/{name}": (*each, "crw-rw-rw-") for name, each in numbers.items()} | capabilities
    assert len(capabilities) == 2
    assert {path: found(path) for path in expected} == expected
    assert not os.path.exists(f"/proc/{daemon}/root/dev/nvidia-caps/nvidia-cap1")  # which would let it change MIG
    assert sorted(os.listdir("/dev")) == before


def test_mps_needs_no_right_to_create_workloads_and_a_failed_daemon_is_rolled_back(mps_node):
    node = mps_node("h100:1", modes=["MIG"])
    for kind in ("pods", "deployments", "daemonsets", "jobs"):
        answer = node.sandbox.kubectl("auth", "can-i", "create", kind, "--as=gpu-dra-driver", check=False)
        assert answer.stdout == "no\n"
    program = node.paths.driver_root / "usr/bin/nvidia-cuda-mps-control"
    original = program.read_bytes()
    program.write_text("#!/bin/sh\necho no luck today\nexit 7\n")
    claim = node.allocate("gpu-0-mig-1g10gb-19-6", config=[mps("MigDeviceConfig", threads=50)])
    assert 'the MPS daemon did not start: it exited with 7, saying "no luck today"' in node.refuse(claim)
    program.write_bytes(original)
    assert node.ask_mps(node.prepare(claim), THREADS) == ["50.0"]


@pytest.mark.parametrize("end", ["its last claim ends", "it breaks"])
def test_an_outdated_supervisors_pod_is_deleted_once_it_runs_no_daemon(make_node, end):
    node = make_node("l4:1", start=False)
    cluster = node.sandbox
    cluster.kubectl("create", "role", node.name, "--resource=pods", "--verb=list,delete")
    cluster.kubectl("create", "rolebinding", node.name, f"--role={node.name}", "--user=gpu-dra-driver")
    pods = namespaced("/api/v1", "default", "pods")

    def create(revision):
        labels = {"gpu.dra-driver.dev/supervisor-revision": revision, "gpu.dra-driver.dev/driver": node.driver}
        spec = {"nodeName": node.name, "containers": [{"name": "c", "image": "none"}]}
        created = node.api.request("POST", pods, {"metadata": {"generateName": "s-", "labels": labels}, "spec": spec})
        return lambda: "deletionTimestamp" in node.api.get(f"{pods}/{created['metadata']['name']}")["metadata"]

    def polled():
        """A withdrawn slice is restored in the same pass that looks at the supervisor."""
        for _ in range(2):
            node.api.request("DELETE", SLICES, query={"fieldSelector": f"spec.nodeName={node.name}"})
            node.offered()

    node.start_supervisor()
    node.start()
    claim = node.allocate("gpu-0", config=[mps()])
    node.prepare(claim)
    node.kill()
    is_deleted = create("old")
    node.start("--supervisor", "default", "new")
    polled()
    assert not is_deleted()
    if end == "its last claim ends":
        node.unprepare(claim)
        eventually(is_deleted)
    node.supervisor.terminate()
    eventually(is_deleted)

    # The DaemonSet makes the same again, so it is the plugin that is behind.
    is_deleted = create("old")
    polled()
    assert not is_deleted()
