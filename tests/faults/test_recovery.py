"""Reboots, lost records, and claims that kubelet never brings up again."""

import json
import os
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pynvml
import pytest

from dra_driver.gpu.mps.protocol import MpsPaths
from dra_driver.sandbox import reports
from dra_driver.system.serving.sockets import socket_address
from tests.support import eventually
from tests.support.manifests import mps, time_slicing
from tests.support.node import booked
from tests.support.views import findings

SMALL, MEDIUM, LARGE = "gpu-0-mig-1g10gb-19-6", "gpu-0-mig-3g40gb-9-4", "gpu-0-mig-4g40gb-5-0"
SMALL_ID = 7
QUICK = "--poll-seconds=0.2"
THREADS = "get_default_active_thread_percentage"


def running(node):
    return node.hardware(), reports.mps_daemons(node.paths)


@pytest.fixture
def busy(make_node):
    """A node with a claim of each kind, and its hardware as it was before."""
    node = make_node("h100:2,l4:2", modes=["Whole", "Share", "MIG"], start=False)
    node.start_supervisor()
    node.start(QUICK)
    before = node.hardware()
    claims = [
        node.allocate(SMALL, config=[mps("MigDeviceConfig", threads=30)]),
        node.allocate("gpu-1", config=[time_slicing("Long")]),
        node.allocate("gpu-2", config=[mps(threads=20)]),
        node.allocate(booked("gpu-3", memory="4Gi")),
    ]
    return node, before, claims, [node.prepare(claim) for claim in claims]


def test_after_a_reboot_the_same_claims_prepare_again(busy):
    node, before, claims, containers = busy
    settings = [(gpu["migMode"], gpu["computeMode"], gpu["timeSlice"], gpu["mpsDaemons"]) for gpu in node.hardware()]
    node.power_off()
    assert (node.hardware(), node.paths.cdi.exists()) == (before, False)
    assert len(list(node.paths.state.glob("gpus/*"))) == 4
    node.power_on()
    assert [node.prepare(claim) for claim in claims] == containers
    assert [(it["migMode"], it["computeMode"], it["timeSlice"], it["mpsDaemons"]) for it in node.hardware()] == settings
    assert node.partitions() == [("1g.10gb", 6)]
    assert [node.ask_mps(containers[index], THREADS) for index in (0, 2)] == [["30.0"], ["20.0"]]
    node.unprepare(*claims)
    assert (node.hardware(), node.leftovers()) == (before, {})


def test_claims_that_do_not_come_back_after_a_reboot_leave_nothing(busy):
    node, before, *_ = busy
    node.reboot()
    eventually(lambda: not node.leftovers() and node.hardware() == before)


def spoil(files, damage):
    for path in list(files):
        whole = path.read_bytes()
        path.unlink() if damage == "missing" else path.write_bytes(DAMAGES[damage](whole))


DAMAGES = {
    "missing": None,
    "empty": lambda whole: b"",
    "cut short": lambda whole: whole[: len(whole) // 2],
    "zeroed": lambda whole: bytes(len(whole)),
    "other JSON": lambda whole: b"[]",
    "one value": lambda whole: whole.replace(b'"released": false', b'"released": true'),
    "from a backup": lambda whole: b'{"format": 3, "boot_id": "earlier", "found": {"time_slice": 1}}',
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_record_is_restored_whole_from_its_spare(busy, damage):
    node, before, claims, _ = busy
    hardware, files = running(node), node.leftovers()
    node.kill()
    spoil(node.paths.state.glob("gpus/*"), damage)
    node.start()
    eventually(lambda: len(node.reported("GPURecordRestored")) == 4)
    assert (running(node), node.leftovers()) == (hardware, files)
    node.unprepare(*claims)
    assert (node.hardware(), node.leftovers()) == (before, {})


@pytest.mark.parametrize("damage", ["missing", "cut short"])
@pytest.mark.parametrize("is_restarted", [True, False])
def test_a_record_that_is_lost_with_its_spare_is_rebuilt_and_nothing_in_use_is_touched(busy, damage, is_restarted):
    node, before, claims, containers = busy
    hardware = running(node)
    if is_restarted:
        node.kill()
    # A plugin that runs would otherwise renew a spare before its record is gone too.
    with node.locked_gpus():
        spoil([*node.paths.cdi.parent.glob("gpu-dra-driver/*/*"), *node.paths.state.glob("gpus/*")], damage)
    if is_restarted:
        node.start(QUICK)
    for device in (MEDIUM, "gpu-1", "gpu-2", "gpu-3"):
        assert "is not free" in node.try_prepare(node.allocate(device)).error
    eventually(lambda: len(node.reported("GPURecordRebuilt")) == 4)
    eventually(lambda: len(node.events("completed a rebuilt record")) == 4)
    assert ([node.prepare(claim) for claim in claims], running(node)) == (containers, hardware)

    node.unprepare(*claims)
    assert (node.hardware()[1:], node.leftovers(), reports.mps_daemons(node.paths)) == (before[1:], {}, {})
    # Nothing shows any more that the partition was not an administrator's.
    assert node.partitions() == [("1g.10gb", 6)]
    eventually(lambda: SMALL in node.offered())
    node.prepare(node.allocate(SMALL))


def lose_records(node):
    node.kill()
    spoil([*node.paths.cdi.parent.glob("gpu-dra-driver/*/*"), *node.paths.state.glob("gpus/*")], "missing")


def test_claims_of_which_little_is_known_keep_their_daemons_and_take_them_along(make_node):
    node = make_node("l4:2", share={"strategy": "MPS"})
    node.start_supervisor()
    before = node.hardware()
    known, unknown = (node.allocate(booked("gpu-0", memory="2Gi")) for _ in range(2))
    whole = node.allocate("gpu-1", config=[mps()])
    for claim in (known, unknown, whole):
        node.prepare(claim)
    state = running(node)
    lose_records(node)
    node.delete(unknown)
    node.delete(whole)
    with node.machine.client(0, "mps"), node.machine.client(1, "mps"):
        node.start("--poll-seconds=5")
        eventually(lambda: len(node.reported("GPURecordRebuilt")) == 2)
        node.prepare(known)
        node.unprepare(known)
        assert running(node) == state
    node.unprepare(unknown, whole)
    assert (node.hardware(), reports.mps_daemons(node.paths)) == (before, {})


def test_a_rebuilt_record_restarts_no_daemon_of_several_partitions(make_node):
    node = make_node("h100+mig:1")
    node.start_supervisor()
    devices = (("gpu", f"gpu-0-mig-1g10gb-19-{start}") for start in range(7))
    claim = node.allocate(*devices, config=[mps("MigDeviceConfig", limits={"0": "1Gi", "3": "2Gi"})])
    container, state = node.prepare(claim), running(node)
    uuids = [each["uuid"] for each in state[0][0]["partitions"]]
    assert uuids != sorted(uuids)
    lose_records(node)
    node.start(QUICK)
    eventually(lambda: node.events("completed a rebuilt record"))
    assert (node.prepare(claim), running(node)) == (container, state)


def test_what_an_allocated_claim_may_use_stays_though_its_spec_is_lost_too(busy):
    node, _, claims, _ = busy
    state, limiter = running(node), list(node.paths.state.glob("limiter/shares/*"))
    lose_records(node)
    shutil.rmtree(node.paths.cdi)
    node.delete(claims[2])
    node.start(QUICK)
    eventually(lambda: node.reported("GPULeftoverRemoved"))
    assert (node.hardware()[0], [path.exists() for path in limiter]) == (state[0][0], [True])
    assert node.hardware()[2]["mpsDaemons"] == 0


def test_a_loss_of_power_that_spoils_the_supervisors_files_stops_nothing(busy):
    node, _, claims, containers = busy
    node.power_off()
    spoil([*node.paths.state.glob("mps/*/pids"), *node.paths.state.glob("mps/*/spec.json")], "zeroed")
    node.power_on()
    assert [node.prepare(claim) for claim in claims] == containers


def test_a_removal_that_nobody_waits_for_any_more_spares_the_daemon(make_node):
    node = make_node("l4:1")
    node.start_supervisor()
    node.prepare(node.allocate("gpu-0", config=[mps()]))
    paths, daemons = MpsPaths(node.paths.state), reports.mps_daemons(node.paths)
    (daemon_id,) = paths.daemon_ids()
    node.supervisor.send_signal(signal.SIGSTOP)
    with socket.socket(socket.AF_UNIX) as impatient, socket_address(paths.socket) as address:
        impatient.connect(address)
        impatient.sendall(json.dumps({"id": daemon_id}).encode() + b"\n")
    node.supervisor.send_signal(signal.SIGCONT)
    eventually(lambda: node.events("dropped a late removal"))
    assert reports.mps_daemons(node.paths) == daemons


def test_a_record_from_a_newer_release_is_reported_and_left_as_it_is(busy):
    node, _, claims, _ = busy
    node.kill()
    for path in node.paths.state.glob("gpus/*"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99, "more": 1}))
    for claim in claims:
        node.delete(claim)
    hardware, files = running(node), node.leftovers()
    node.start(QUICK)
    eventually(lambda: len(node.reported("GPURecordUnreadable")) == 4 and node.events("cannot clear leftovers"))
    assert (running(node), node.leftovers()) == (hardware, files)


def test_claims_that_vanished_meanwhile_are_released_once_nothing_uses_their_devices(busy):
    node, before, claims, _ = busy
    node.kill()
    for claim in claims[:3]:
        node.delete(claim)
    with node.machine.client(0, "workload", instance=SMALL_ID):
        node.start(QUICK)
        released = eventually(lambda: len(found := node.reported("GPUClaimReleased")) == 2 and found)
        assert {message.split()[1] for message in released} == {"gpu-1:", "gpu-2:"}
        assert {message.split()[3] for message in released} <= {claim.uid for claim in claims}
        assert node.hardware()[1:] == before[1:]
        assert (node.partitions(), node.hardware()[0]["mpsDaemons"]) == ([("1g.10gb", 6)], 1)
    eventually(lambda: node.hardware() == before)
    eventually(lambda: [path.name.endswith(f"{claims[3].uid}.json") for path in node.paths.cdi.iterdir()] == [True])
    node.unprepare(*claims)
    assert not node.leftovers()


def test_a_vanished_claim_keeps_all_its_gpus_while_it_uses_one(make_node):
    node = make_node("l4:3")
    node.start_supervisor()
    before = node.hardware()
    pair, witness = node.allocate("gpu-0", "gpu-1", config=[mps()]), node.allocate("gpu-2")
    node.prepare(pair)
    state = running(node)
    node.prepare(witness)
    node.kill()
    node.delete(pair)
    node.delete(witness)
    with node.machine.client(1, "mps"):
        node.start(QUICK)
        assert "released gpu-2:" in eventually(lambda: node.reported("GPUClaimReleased"))[0]
        assert running(node) == state
    eventually(lambda: node.hardware() == before and not node.leftovers())


@pytest.mark.parametrize(("device", "instance"), [(SMALL, SMALL_ID), ("gpu-1", -1)])
def test_a_force_deleted_pods_successor_waits_and_the_late_clean_up_spares_it(make_node, device, instance):
    node = make_node("h100+mig:1,l4:1", start=False)
    node.start_supervisor()
    node.start(QUICK)
    before, kind = node.hardware(), "GpuConfig" if instance < 0 else "MigDeviceConfig"
    old, new = (node.allocate(device, config=[mps(kind, threads=threads)]) for threads in (10, 60))
    container = node.prepare(old)
    node.delete(old)
    with node.machine.client(int(device[4]), "workload", instance=instance):
        for _ in range(12):  # longer than the grace of a vanished claim
            assert f"is in use by claim default/{old.name}" in node.refuse(new)
        assert node.ask_mps(container, THREADS) == ["10.0"]
    eventually(lambda: not node.try_prepare(new).error)
    container, state = node.prepare(new), (running(node), node.leftovers())
    node.unprepare(old)
    assert (running(node), node.leftovers()) == state
    assert node.ask_mps(container, THREADS) == ["60.0"]
    node.unprepare(new)
    assert (node.hardware(), node.leftovers()) == (before, {})


def test_a_partition_that_is_slow_to_go_only_delays_the_claim_that_overlaps_it(make_node):
    node = make_node("h100+mig:1", start=False)
    node.start("--poll-seconds=10")
    old, new = node.allocate(SMALL), node.allocate(MEDIUM)
    node.prepare(old)
    node.machine.inject("nvmlGpuInstanceDestroy", code=pynvml.NVML_ERROR_IN_USE, delay_ms=2000)
    with ThreadPoolExecutor() as threads:
        ending = threads.submit(node.try_unprepare, old)
        eventually(lambda: not node.hardware()[0]["partitions"][0]["uuid"])
        node.prepare(new)
    assert "In use" in ending.result()
    node.unprepare(old)
    assert node.partitions() == [("3g.40gb", 4)]


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("unshare"), reason="needs a mount namespace")
def test_on_a_disk_that_is_really_full_pods_can_end_and_later_start(make_node):
    node = make_node("h100+mig:1,l4:1", start=False)
    records = node.paths.state / "gpus"
    records.mkdir(parents=True)
    small_disk = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=64k none "$0" && exec "$@"', records]
    if subprocess.run([*small_disk, "true"], check=False).returncode:
        pytest.skip("needs a mount namespace")
    launch = node.launcher
    node.launcher = lambda command, log: launch([*small_disk, *command], log)
    node.start()
    first, old, new = node.allocate(LARGE), node.allocate(SMALL), node.allocate("gpu-1")
    node.prepare(first)
    node.prepare(old)
    filler = Path(f"/proc/{node.plugin.pid}/root{records}/filler")
    with pytest.raises(OSError, match="No space left"):
        filler.write_bytes(bytes(1 << 20))
    assert "No space left on device" in node.refuse(new)
    assert "No space left on device" in node.try_unprepare(first)
    eventually(lambda: not node.sandbox.offered(node.name))
    ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    node.sandbox.api.request("PATCH", f"/api/v1/nodes/{node.name}/status", ready)
    said = eventually(lambda: [it for it in findings(node.sandbox, "Plugins") if "cannot write its state" in it])
    assert (said[0].startswith("fail"), "No space left on device" in said[0]) == (True, True)
    node.unprepare(old, first)
    assert (node.partitions(), node.leftovers(), list(filler.parent.iterdir())) == ([], {}, [filler])
    eventually(lambda: node.sandbox.offered(node.name))
    node.prepare(new)
