"""The plugin's part of a repair and of a drain."""

import json
import shlex

import pytest

from dra_driver.kube.api import DEVICES, NODES
from tests.support import eventually
from tests.support.maintenance import change_pool, pool_status
from tests.support.views import device

ON = {"enabled": True, "reset": True, "maxUnavailable": 2}
UNKNOWN = 999  # an error of NVML
DRAINED = {"Administrator": {"detach": True}}


def set_cordons(node, index, cordons):
    path = f"{DEVICES}/{node.name}-gpu-{index}"
    eventually(lambda: node.api.find(path))
    node.api.request("PATCH", path, {"spec": {"cordons": cordons}})


def status(node, index):
    return device(node.sandbox, f"{node.name}-gpu-{index}")


def outcome(node, index):
    found = node.api.find(f"{DEVICES}/{node.name}-gpu-{index}") or {"status": {}}
    reset = found["status"].get("reset", {})
    return reset.get("result") not in (None, "Running") and reset


def kill_after_each_new_command(node):
    """From now on, nvidia-smi kills the plugin the first time that it has carried out each change for it."""
    (program,) = (each for each in node.paths.driver_root.rglob("nvidia-smi") if each.is_file())
    real = program.parent / "real/nvidia-smi"
    real.parent.mkdir()
    program.rename(real)
    seen, pid = (node.paths.root / name for name in ("commands", "plugin-pid"))
    seen.touch()
    real_path, seen_path, pid_path = (shlex.quote(str(each)) for each in (real, seen, pid))
    program.write_text(f"""#!/bin/sh
{real_path} "$@" || exit
case "$*" in *--query-gpu*) exit;; esac
read -r plugin <{pid_path}
[ "$PPID" = "$plugin" ] || exit 0
while read -r line; do [ "$line" = "$*" ] && exit; done <{seen_path}
echo "$*" >>{seen_path}
kill -9 "$plugin"
""")
    program.chmod(0o755)
    return seen, pid


@pytest.mark.parametrize(
    ("gpus", "setting", "field", "last"),
    [("l4:2", "-c EXCLUSIVE_PROCESS", "compute_mode", "-c"), ("h100:2", "-mig 1", "mig_mode", "-mig")],
)
def test_a_kill_after_any_step_of_a_reset_loses_none_of_the_gpus_settings(make_node, gpus, setting, field, last):
    node = make_node(gpus, start=False, remediation=ON)
    for arguments in (setting, "-pm 1"):
        node.smi(f"-i 1 {arguments}")
    before = node.field(field, 1)
    seen, pid = kill_after_each_new_command(node)
    node.start()
    pid.write_text(f"{node.plugin.pid}\n")
    neighbour = node.allocate("gpu-0")
    container = node.prepare(neighbour)
    node.machine.xid(1, 119)

    def is_done():
        if node.plugin.poll() is not None:
            node.launch()
            pid.write_text(f"{node.plugin.pid}\n")
        return outcome(node, 1)

    assert eventually(is_done, 120)["result"] == "Passed"
    assert [line.split()[2] for line in seen.read_text().splitlines()] == ["-pm", "--gpu-reset", "-pm", last]
    assert (node.field(field, 1), node.field("persistence_mode", 1), node.field("resets", 0)) == (before, 1, 0)
    eventually(lambda: status(node, 1)["state"] == "Healthy" and status(node, 1)["offers"])
    node.restart()
    assert node.prepare(neighbour) == container


def test_no_reset_destroys_partitions_that_the_driver_did_not_make(make_node):
    node = make_node("h100+mig:1", start=False, remediation=ON)
    node.smi("mig -i 0 -cgi 1g.10gb -C")
    before = node.partitions()
    node.start()
    node.machine.xid(0, 119)
    reset = eventually(lambda: outcome(node, 0))
    assert (reset["result"], "did not make" in reset["message"]) == ("Refused", True)
    assert (node.partitions(), len(before), node.field("resets")) == (before, 1, 0)


def test_no_reset_begins_while_a_claim_is_prepared(make_node):
    """Its pod has been deleted by force, so the controller sees none."""
    node = make_node("l4:2", remediation=ON)
    claim = node.allocate("gpu-0")
    node.prepare(claim)
    for index in (0, 1):
        node.machine.xid(index, 119)
    eventually(lambda: outcome(node, 1))
    assert (node.field("resets", 0), "reset" in status(node, 0)) == (0, False)
    assert node.api.get(f"{DEVICES}/{node.name}-gpu-0")["spec"]["cordons"]["Remediation"]["reset"]
    node.unprepare(claim)
    assert eventually(lambda: outcome(node, 0))["result"] == "Passed"


def test_a_drained_gpu_whose_index_has_shifted_is_found_again(make_node):
    node = make_node("l4:3")
    set_cordons(node, 2, DRAINED)
    eventually(lambda: status(node, 2)["state"] == "Detached")
    node.kill()
    (path,) = node.paths.state.glob("detached/*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"index": 1}))
    node.launch()
    eventually(lambda: json.loads(path.read_text())["index"] == 2)
    eventually(lambda: "successfully reset" in node.smi("-i 2 --gpu-reset", check=False))
    eventually(lambda: set(node.offered()) == {"gpu-0", "gpu-1"})


def test_an_administrators_reset_clears_a_fault_on_a_driver_that_cannot_say_so(make_node):
    node = make_node("l4:1", start=False)
    node.machine.load("550.54.15")
    node.start()
    node.offered()
    node.machine.xid(0, 119)
    eventually(lambda: status(node, 0)["state"] == "Unhealthy")
    set_cordons(node, 0, DRAINED)
    eventually(lambda: status(node, 0)["state"] == "Detached")
    node.smi("-i 0 --gpu-reset")
    set_cordons(node, 0, None)
    eventually(lambda: status(node, 0)["state"] == "Healthy" and status(node, 0)["offers"])


def reboot_requests(node):
    conditions = node.api.get(f"{NODES}/{node.name}")["status"].get("conditions", ())
    sentinels = node.paths.cdi.parent.glob("gpu-dra-driver/*/reboot-required")
    return [each["message"] for each in conditions if each["type"] == "GPURebootRequired"], len([*sentinels])


def test_a_neighbour_that_hangs_turns_a_reset_into_a_reboot_and_a_plugin_that_stops_withdraws_that(make_node):
    node = make_node("l4:2", start=False, remediation=ON | {"maxUnavailable": 1})
    with node.machine.hang(1):
        node.start("--hang-seconds=1", "--poll-seconds=0.2")
        eventually(lambda: "gpu-0" in node.offered())
        node.machine.xid(0, 119)
        reset = eventually(lambda: outcome(node, 0))
        assert (reset["result"], "hangs" in reset["message"]) == ("Refused", True)
        eventually(lambda: reboot_requests(node)[0])
        assert ("letting go" in node.log, reboot_requests(node)[1]) == (False, 1)
        node.plugin.terminate()
        node.plugin.wait()
    assert reboot_requests(node) == ([], 0)


def test_a_neighbour_that_only_gives_errors_holds_up_no_drain(make_node):
    node = make_node("l4:2")
    node.offered()
    node.machine.inject("nvmlDeviceGetComputeMode", code=UNKNOWN, gpu=1, times=10**6)
    eventually(lambda: node.api.find(f"{DEVICES}/{node.name}-gpu-1") and status(node, 1)["state"] == "Unhealthy")
    set_cordons(node, 0, DRAINED)
    eventually(lambda: status(node, 0)["state"] == "Detached")


def test_a_partition_that_a_faulty_gpu_does_not_give_up_keeps_no_pod_and_goes_with_the_reset(make_node):
    node = make_node("h100+mig:1", remediation=ON)
    claim = node.allocate("gpu-0-mig-1g10gb-19-6")
    node.prepare(claim)
    node.machine.inject("nvmlGpuInstanceDestroy", code=UNKNOWN, times=10**6)
    assert node.try_unprepare(claim)
    with node.machine.client(0, "monitor"):  # delays the reset until destroying works again
        node.machine.xid(0, 119)
        eventually(lambda: not node.try_unprepare(claim))
        eventually(lambda: status(node, 0)["state"] == "Detached")
        with node.machine.locked() as machine:
            machine.faults[0].times = 0
        assert len(node.partitions()) == 1
    assert eventually(lambda: outcome(node, 0))["result"] == "Passed"
    eventually(lambda: status(node, 0)["offers"] and not (node.partitions() or node.leftovers()))


def test_a_gpu_whose_mig_mode_cannot_be_restored_stays_out_of_service(make_node):
    node = make_node("h100+mig:1", remediation=ON)
    node.offered()
    node.machine.inject("nvmlDeviceSetMigMode", code=UNKNOWN, times=10**6)
    node.machine.xid(0, 119)
    reset = eventually(lambda: outcome(node, 0))
    assert (reset["result"], "-mig fails" in reset["message"]) == ("Failed", True)
    eventually(lambda: "Failing" in node.api.get(f"{DEVICES}/{node.name}-gpu-0")["spec"]["cordons"])


def test_a_drained_gpu_keeps_its_pool_and_gets_the_address_of_a_new_plugin(make_node):
    node = make_node("l4:1", modes=["Whole"])
    eventually(lambda: node.sandbox.is_up_to_date(node.name))
    set_cordons(node, 0, DRAINED)
    eventually(lambda: status(node, 0)["state"] == "Detached")
    address = status(node, 0)["host"]["usageAddress"]
    node.restart()
    eventually(lambda: status(node, 0)["host"]["usageAddress"] != address)
    change_pool(node.sandbox, node.name, tflops=100)
    eventually(lambda: node.sandbox.is_up_to_date(node.name))
    assert pool_status(node.sandbox, node.name)["phase"] == "Degraded"


def test_the_pods_that_a_drain_has_left_start_again_after_a_reboot(make_node):
    node = make_node("l4:3")
    left = node.allocate("gpu-0")
    monitor = node.allocate("gpu-1", "gpu-2", admin=True)
    for claim in (left, monitor):
        node.prepare(claim)
    for index in (0, 1):
        set_cordons(node, index, DRAINED)
    eventually(lambda: status(node, 1)["state"] == "Detached")
    boot = status(node, 1)["host"]["bootID"]
    node.reboot()
    eventually(lambda: (it := status(node, 1))["state"] == "Detached" and it["host"]["bootID"] != boot)
    eventually(lambda: node.kubelet.discover() or not node.try_prepare(left).error)
    node.prepare(left)
    assert [each.device_name for each in node.try_prepare(monitor).devices] == ["gpu-2"]
    assert "gpu-1 is drained" in node.refuse(node.allocate("gpu-1"))
