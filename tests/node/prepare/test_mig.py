import re
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import pynvml
import pytest

from dra_driver.model.state.record import FORMAT
from dra_driver.sandbox.kubelet.runtime import resolve_cdi
from dra_driver.sandbox.models import models
from dra_driver.system.files import replace_file
from tests.support import eventually
from tests.support.gpus import MIG_MODELS
from tests.support.manifests import time_slicing

SMALL, LARGE = "gpu-0-mig-1g10gb-19-6", "gpu-0-mig-4g40gb-5-0"
BOTH = ["Whole", "MIG"]


def wait_for_the_slow_call(node):
    def has_begun():
        with node.machine.locked() as machine:
            return not any(fault.times for fault in machine.faults)

    eventually(has_begun)


def capabilities(container):
    return sorted(node["minor"] for path, node in container["deviceNodes"].items() if "nvidia-caps" in path)


def test_every_profile_of_every_model_is_made_exactly_and_removed(make_node):
    node = make_node(",".join(f"{model}+mig" for model in MIG_MODELS))
    devices = node.offered()
    for index, model in enumerate(MIG_MODELS):
        for name, _, profile_id, *_, starts in models()[model]["profiles"]:
            (device,) = (each for each in devices if re.fullmatch(rf"gpu-{index}-.*-{profile_id}-{starts[-1]}", each))
            assert devices[device]["attributes"]["profile"] == {"string": name}
            claim = node.allocate(device)
            node.prepare(claim)
            assert node.partitions(index) == [(name, starts[-1])]
            node.unprepare(claim)
            assert node.partitions(index) == []


def test_nvidias_tool_shows_the_partition_that_the_container_may_open(make_node, nvidia_tools):
    node = make_node("l4:1,h100:1", tools=nvidia_tools, modes=BOTH)
    claim = node.allocate("gpu-1-mig-2g20gb-14-4")
    container = node.prepare(claim)
    instance = int(re.search(r"1 +MIG 2g\.20gb +14 +(\d+) +4:2", node.smi("mig -lgi"))[1])
    assert f"MIG 2g.20gb     Device  0: (UUID: {node.hardware()[1]['partitions'][0]['uuid']})" in node.smi("-L")
    assert re.search(rf"\| +1 +{instance} +0 +0 +\| +0MiB / 20096MiB +\| 32 ", node.smi())
    assert capabilities(container) == [3 + 135 + 9 * instance, 4 + 135 + 9 * instance]
    node.unprepare(claim)
    assert (
        node.smi("-i 1 --query-gpu=mig.mode.current,mig.mode.pending --format=csv,noheader") == "Disabled, Disabled\n"
    )


def test_the_mode_is_switched_for_the_first_partition_and_back_after_the_last(make_node):
    node = make_node("h100:1", modes=BOTH)
    claims = [node.allocate(f"gpu-0-mig-1g10gb-19-{start}") for start in range(7)]
    with ThreadPoolExecutor(7) as threads:
        assert len({tuple(capabilities(each)) for each in threads.map(node.prepare, claims)}) == 7
    node.unprepare(*claims[1:])
    assert (node.hardware()[0]["migMode"], node.partitions()) == (True, [("1g.10gb", 0)])
    node.unprepare(claims[0])
    assert (node.hardware()[0]["migMode"], node.field("mig_mode_calls"), node.leftovers()) == (False, 2, {})


def test_a_gpu_found_in_mig_mode_can_be_lent_whole(make_node):
    node = make_node("h100+mig:1", modes=BOTH)
    before, claim = node.hardware(), node.allocate("gpu-0", config=[time_slicing("Long")])
    node.prepare(claim)
    assert node.hardware() == [before[0] | {"migMode": False, "timeSlice": "Long"}]
    node.unprepare(claim)
    assert node.hardware() == before


@pytest.mark.parametrize("modes", [None, ["Whole"]])
def test_the_mode_is_never_switched_without_a_pool_that_lists_mig(make_node, modes):
    node = make_node("h100:1,h100+mig:1", modes=modes)
    for device in (SMALL, "gpu-1"):
        assert "no GPUPool that lists MIG" in node.refuse(node.allocate(device))
    assert node.field("mig_mode_calls", 0) == node.field("mig_mode_calls", 1) == 0


def test_an_a100_keeps_its_mode_through_start_prepare_and_unprepare(make_node):
    node = make_node("a100-40+mig:1", modes=BOTH)
    assert "gpu-0" not in node.offered()
    claim = node.allocate("gpu-0-mig-1g5gb-19-6")
    node.prepare(claim)
    node.unprepare(claim)
    node.restart()
    assert "needs a reset" in node.refuse(node.allocate("gpu-0"))
    assert (node.field("mig_mode"), node.field("mig_pending"), node.field("mig_mode_calls")) == (1, 1, 0)


def test_a_switch_that_stays_pending_is_taken_back_and_the_offers_withdrawn(make_node):
    node = make_node("h100:2", modes=BOTH)
    claim = node.allocate(SMALL)

    def offered_of_gpu_0():
        return [name for name in node.offered() if name.startswith("gpu-0")]

    with node.machine.client(0, "monitor"):
        assert "stayed pending (In use by another client) and was taken back" in node.refuse(claim)
        assert node.field("mig_pending") == 0
        eventually(lambda: offered_of_gpu_0() == [])
        node.unprepare(claim)
        eventually(lambda: offered_of_gpu_0() == ["gpu-0"])
    assert len(node.offered()) == 1 + 26
    assert "monitoring client" in node.events("offers are limited")[-1]["reason"]
    node.prepare(claim)
    eventually(lambda: len(offered_of_gpu_0()) == 26)


def test_setting_the_mode_by_hand_as_the_error_says_brings_the_offers_back(make_node):
    node = make_node("h100:1", modes=BOTH)
    claim = node.allocate(SMALL)
    with node.machine.client(0, "monitor"):
        assert "set the mode yourself" in node.refuse(claim)
    eventually(lambda: not node.offered())
    node.smi("-i 0 -mig 1")
    node.prepare(claim)
    eventually(lambda: LARGE in node.offered())


def test_the_spec_has_the_minor_number_that_the_gpu_has_now(make_node):
    node = make_node("h100:1", modes=BOTH)
    with node.machine.locked() as machine:
        machine.gpus[0].minor = 2
    container = node.prepare(node.allocate(SMALL))
    assert ("/dev/nvidia2" in container["deviceNodes"], "/dev/nvidia0" in container["deviceNodes"]) == (True, False)
    assert capabilities(container)[0] == 3 + 135 * 2 + 9 * 7


def test_an_instance_that_someone_makes_during_a_prepare_is_theirs(make_node):
    node = make_node("h100+mig:1")
    claim = node.allocate(SMALL)
    node.machine.inject("nvmlDeviceCreateGpuInstanceWithPlacement", delay_ms=3000)
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(node.try_prepare, claim)
        wait_for_the_slow_call(node)
        node.plugin.send_signal(signal.SIGSTOP)
        node.smi("mig -i 0 -cgi 1g.10gb:6 -C")
        node.plugin.send_signal(signal.SIGCONT)
    assert "someone else just did" in answer.result().error
    node.prepare(claim)
    node.unprepare(claim)
    assert (node.partitions(), node.leftovers()) == ([("1g.10gb", 6)], {})


def test_partitions_that_are_made_again_get_their_specs_corrected(make_node):
    node = make_node("h100+mig:1")
    first, second, third = (node.allocate(f"gpu-0-mig-1g10gb-19-{start}") for start in (4, 5, 6))
    node.prepare(first)
    device_ids = node.try_prepare(second).devices[0].cdi_device_ids
    before = capabilities(resolve_cdi(node.paths.cdi, device_ids))
    node.unprepare(first)
    for command in ("-dci", "-dgi"):
        node.smi(f"mig -i 0 {command}")
    assert capabilities(node.prepare(third)) == before
    assert capabilities(resolve_cdi(node.paths.cdi, device_ids)) == [3 + 9 * 7, 4 + 9 * 7]


def test_a_claim_unprepared_while_its_gpu_is_missing_is_cleaned_up_when_it_returns(make_node):
    node = make_node("h100+mig:1")
    claim = node.allocate(SMALL)
    node.prepare(claim)
    node.kill()
    node.machine.lose(0)
    node.start()
    node.unprepare(claim)
    assert node.partitions()
    node.machine.recover(0)
    eventually(lambda: not node.partitions() and not node.leftovers())


def test_a_claim_in_a_newer_record_is_not_reported_as_unprepared(make_node):
    node = make_node("h100+mig:1")
    claim = node.allocate(SMALL)
    node.prepare(claim)
    with node.locked_gpus():
        (record,) = node.paths.state.glob("gpus/*")
        replace_file(record, record.read_text().replace(f'"format": {FORMAT}', '"format": 99'))
    assert "newer release" in node.try_unprepare(claim)


def test_a_mode_that_cannot_be_restored_holds_up_no_pod_and_is_restored_later(make_node):
    node = make_node("h100:1", modes=BOTH)
    claim = node.allocate(SMALL)
    node.prepare(claim)
    with node.machine.client(0, "monitor"):
        node.unprepare(claim)
        eventually(lambda: "gpu-0" not in node.offered())
        assert (node.partitions(), node.field("mig_mode")) == ([], 1)
    eventually(lambda: "gpu-0" in node.offered())
    assert (node.field("mig_mode"), node.field("mig_pending"), node.leftovers()) == (0, 0, {})


def test_an_administrators_instances_are_offered_and_never_destroyed(make_node, tools):
    node = make_node("h100+mig:1", tools=tools, modes=BOTH, start=False)
    node.smi("mig -i 0 -cgi 4g.40gb:0 -C")
    node.smi("mig -i 0 -cgi 1g.10gb:4")
    before = node.hardware()
    node.start()
    offered = node.offered()
    assert offered[LARGE]["attributes"]["uuid"] == {"string": before[0]["partitions"][0]["uuid"]}
    assert {name.removeprefix("gpu-0-mig-") for name in offered} == {
        *("4g40gb-5-0", "1g10gb-19-5", "1g10gb-19-6", "1g10gb-me-20-5", "1g10gb-me-20-6", "1g20gb-15-6")
    }
    claim = node.allocate(LARGE, SMALL)
    assert len(capabilities(node.prepare(claim))) == 4
    for device in ("gpu-0-mig-1g10gb-19-4", "gpu-0-mig-2g20gb-14-4"):
        assert "the driver did not make it" in node.refuse(node.allocate(device))
    node.restart()
    node.unprepare(claim)
    assert node.hardware() == before


def test_each_compute_instance_of_a_split_instance_is_a_device(make_node, nvidia_tools):
    node = make_node("a100-40+mig:1", tools=nvidia_tools, start=False)
    node.smi("mig -i 0 -cgi 7g.40gb")
    node.smi("mig -i 0 -gi 0 -cci 2,3")
    node.start()
    profiles = {name: device["attributes"]["profile"]["string"] for name, device in node.offered().items()}
    assert profiles == {"gpu-0-mig-7g40gb-0-0-ci0": "3c.7g.40gb", "gpu-0-mig-7g40gb-0-0-ci1": "4c.7g.40gb"}
    assert [capabilities(node.prepare(node.allocate(name))) for name in profiles] == [[3, 4], [3, 5]]


def test_an_instance_made_while_the_mode_was_borrowed_keeps_the_mode_on(make_node):
    node = make_node("h100:1", modes=BOTH)
    claim = node.allocate(SMALL)
    node.prepare(claim)
    node.smi("mig -i 0 -cgi 4g.40gb:0 -C")
    node.unprepare(claim)
    assert (node.partitions(), node.field("mig_pending"), node.leftovers()) == ([("4g.40gb", 0)], 1, {})


@pytest.mark.parametrize(
    "call",
    [
        "nvmlDeviceSetMigMode",
        "nvmlDeviceCreateGpuInstanceWithPlacement",
        "nvmlGpuInstanceGetComputeInstanceProfileInfo",
        "nvmlGpuInstanceCreateComputeInstance",
    ],
)
def test_a_failed_step_leaves_nothing_behind_on_any_gpu(make_node, call):
    node = make_node("h100:2", modes=BOTH)
    claim = node.allocate(SMALL, "gpu-1-mig-4g40gb-5-0")
    for gpu in (0, 1):
        suffix = "V" if call.endswith("ProfileInfo") else ""
        node.machine.inject(call + suffix, code=pynvml.NVML_ERROR_UNKNOWN, gpu=gpu)
        assert f"gpu-{gpu} (NVIDIA H100" in node.refuse(claim)
    node.prepare(claim)
    assert [node.partitions(0), node.partitions(1)] == [[("1g.10gb", 6)], [("4g.40gb", 0)]]


def test_a_prepare_cut_short_by_a_kill_is_finished_or_undone(make_node):
    node = make_node("h100+mig:1")
    claim = node.allocate(SMALL)
    node.machine.inject("nvmlGpuInstanceCreateComputeInstance", delay_ms=60_000)
    with ThreadPoolExecutor() as threads:
        threads.submit(node.try_prepare, claim)
        wait_for_the_slow_call(node)
        node.kill()
    assert [each["uuid"] for each in node.hardware()[0]["partitions"]] == [None]
    node.start()
    node.prepare(claim)
    assert [each["uuid"][:4] for each in node.hardware()[0]["partitions"]] == ["MIG-"]
    node.unprepare(claim)
    assert (node.partitions(), node.leftovers()) == ([], {})


def test_a_partition_still_in_use_is_removed_later_and_holds_up_no_neighbour(make_node):
    node = make_node("h100+mig:1")
    old, successor, neighbour = node.allocate(SMALL), node.allocate(SMALL), node.allocate(LARGE)
    node.prepare(old)
    with node.machine.client(0, "workload", instance=7):
        assert "In use by another client" in node.try_unprepare(old)
        assert "still being released" in node.refuse(successor)
        node.prepare(neighbour)
        node.unprepare(neighbour)
    eventually(lambda: not node.partitions())
    node.prepare(successor)
    node.unprepare(old)
    assert node.partitions() == [("1g.10gb", 6)]


def test_after_a_reboot_an_instance_in_a_recorded_place_is_not_the_drivers(make_node):
    node = make_node("h100+mig:1")
    claim = node.allocate(SMALL, LARGE)
    node.prepare(claim)
    node.kill()
    for command in ("-dci", "-dgi", "-cgi 1g.10gb:6 -C"):
        node.smi(f"mig -i 0 {command}")
    (node.paths.driver_root / "proc/sys/kernel/random/boot_id").write_text(str(uuid.uuid4()))
    node.start()
    node.prepare(claim)
    assert node.partitions() == [("4g.40gb", 0), ("1g.10gb", 6)]
    node.unprepare(claim)
    assert node.partitions() == [("1g.10gb", 6)]


def test_a_newer_releases_record_stops_only_its_own_gpu_and_is_kept(make_node):
    node, text = make_node("h100+mig:1,l4:1"), '{"format": 99}'
    node.prepare(node.allocate(SMALL))
    with node.locked_gpus():
        (record,) = node.paths.state.glob("gpus/*")
        record.write_text(text)
    node.restart()
    eventually(lambda: list(node.offered()) == ["gpu-1"])
    assert "newer release" in node.refuse(node.allocate(LARGE))
    other = node.allocate("gpu-1")
    node.prepare(other)
    node.unprepare(other)
    assert (record.read_text(), node.partitions()) == (text, [("1g.10gb", 6)])
