"""NVIDIA's nvidia-smi and the stand-in see and change a simulated machine alike."""

import re

import pytest

from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.gpu.nvml.reader import Nvml
from dra_driver.sandbox.models import models
from tests.support.gpus import MIG_MODELS
from tests.support.nvidia import smi


def layout(machine):
    return [(each["profile"], each["start"]) for each in machine.report()[0]["partitions"]]


def test_lists_every_model(install, workspace, tools):
    machine = install(",".join(models()), tools)
    expected = [f"GPU {g['index']}: {models()[g['model']]['name']} (UUID: {g['uuid']})" for g in machine.report()]
    assert smi(workspace, "-L").stdout.splitlines() == expected


def test_makes_lists_and_destroys_partitions(install, workspace, tools):
    machine = install("a100-40+mig", tools)
    smi(workspace, "mig -i 0 -cgi 3g.20gb:0,19:6 -C")
    assert layout(machine) == [("3g.20gb", 0), ("1g.5gb", 6)]
    large, small = (each["uuid"] for each in machine.report()[0]["partitions"])
    assert smi(workspace, "-L").stdout.splitlines()[1:] == [
        f"  MIG 3g.20gb     Device  0: (UUID: {large})",
        f"  MIG 1g.5gb      Device  1: (UUID: {small})",
    ]
    assert smi(workspace, "mig -i 0 -dgi", check=False).returncode == 19
    instance = re.search(r"0 +MIG 3g\.20gb +9 +(\d+) +0:4", smi(workspace, "mig -lgi").stdout)[1]
    for command in ("-dci", "-dgi"):
        smi(workspace, f"mig -i 0 {command} -gi {instance}")
    assert layout(machine) == [("1g.5gb", 6)]
    smi(workspace, "mig -i 0 -dci")
    smi(workspace, "mig -i 0 -dgi")
    assert layout(machine) == []


@pytest.mark.parametrize(
    ("gpu", "profiles", "status"),
    [
        ("a100-40+mig", "9,19,14,19", 0),
        ("a100-40+mig", "19,19,14,9", 23),
        ("a100-40+mig", "14:0,19:1", 23),
        ("a100-40+mig", "14:1", 2),
        ("h100+mig", "20,20", 23),
        ("a30+mig", "21,6", 23),
    ],
)
def test_creation_is_as_strict_as_hardware(install, workspace, tools, gpu, profiles, status):
    install(gpu, tools)
    assert smi(workspace, f"mig -i 0 -cgi {profiles}", check=False).returncode == status


def test_nothing_is_made_while_mig_is_off(install, workspace, tools):
    machine = install("h100", tools)
    smi(workspace, "mig -i 0 -cgi 19", check=False)
    assert layout(machine) == []


def test_a_partition_in_use_cannot_be_destroyed(install, workspace, tools):
    machine = install("h100+mig", tools)
    smi(workspace, "mig -i 0 -cgi 19 -C")
    with machine.client(0, "workload", instance=7):
        assert smi(workspace, "mig -i 0 -dci", check=False).returncode == 19
    smi(workspace, "mig -i 0 -dci")


def test_mig_mode_stays_pending_on_ampere_and_under_a_monitor(install, workspace, tools):
    machine = install("h100:2,a100-80:1", tools)
    with machine.client(1, "monitor"):
        said = ["pending" in smi(workspace, f"-i {index} -mig 1").stdout for index in range(3)]
    assert said == [False, True, True]
    assert [gpu["migMode"] for gpu in machine.report()] == [True, False, False]


def test_sets_the_compute_mode(install, workspace, tools):
    machine = install("l4:2", tools)
    smi(workspace, "-i 1 -c EXCLUSIVE_PROCESS")
    assert [gpu["computeMode"] for gpu in machine.report()] == ["DEFAULT", "EXCLUSIVE_PROCESS"]


def test_sets_and_shows_the_time_slice(install, workspace, tools):
    machine = install("t4:1,p4:1", tools)
    for number, label in [(1, "Short"), (2, "Medium"), (3, "Long"), (0, "Default")]:
        said = smi(workspace, f"compute-policy -i {machine.report()[0]['uuid']} --set-timeslice {number}").stdout
        assert said == f"Successfully set timeslice policy with value {label} for GPU 0\n"
        assert f"|   0   Timeslice       {label:13} |" in smi(workspace, "compute-policy -i 0 -l").stdout
        assert machine.report()[0]["timeSlice"] == label
    for arguments, status in [("-i 1 --set-timeslice 0", 3), ("-i 1 -l", 3), ("-i 0 --set-timeslice x", 2)]:
        assert smi(workspace, f"compute-policy {arguments}", check=False).returncode == status


def test_an_injected_error_hits_the_chosen_call_and_gpu_that_many_times(install, workspace, tools):
    install("l4:2", tools).inject("nvmlDeviceSetComputeMode", code=4, gpu=1, times=2)
    statuses = [smi(workspace, f"-i {index} -c PROHIBITED", check=False).returncode for index in (0, 1, 1, 1)]
    assert statuses == [0, 4, 4, 0]


def test_beside_a_lost_gpu_another_is_found_by_index_but_not_by_uuid(install, workspace, tools):
    machine = install("t4:3", tools)
    machine.lose(1)
    chosen = [machine.report()[0]["uuid"], 1, 2]
    results = [smi(workspace, f"compute-policy -i {each} --set-timeslice 1", check=False) for each in chosen]
    assert [(each.returncode, "GPU is lost" in each.stdout) for each in results] == [
        (255, True),
        (15, True),
        (0, False),
    ]
    assert [gpu["timeSlice"] for gpu in machine.report()] == ["Default", "Default", "Short"]


def test_fails_without_a_kernel_driver(install, workspace, tools):
    install("l4", tools).path.unlink()
    assert smi(workspace, "-L", check=False).returncode == 9


@pytest.mark.parametrize("model", MIG_MODELS)
def test_nvidias_tool_reads_the_profiles_as_the_model_has_them(install, workspace, nvidia_tools, model):
    install(f"{model}+mig", nvidia_tools)
    pattern = r"MIG (\S+) +(\d+) +\d+/(\d+) +([\d.]+) +No +(\d+) +(\d+) +(\d+) +\|\n\| +(\d+) +(\d+) +(\d+)"
    shown = {row[0]: row[1:] for row in re.findall(pattern, smi(workspace, "mig -lgip").stdout)}
    placements = smi(workspace, "mig -lgipp").stdout
    for name, number, profile_id, _, most, mib, engines, size, starts in models()[model]["profiles"]:
        if number <= 9:  # all that driver 550 knows
            processors, copy, decoders, encoders, jpeg, ofa = engines
            expected = (profile_id, most, f"{mib / 1024:.2f}", processors, decoders, encoders, copy, jpeg, ofa)
            assert shown.pop(name) == tuple(map(str, expected))
            assert re.search(
                rf"ID +{profile_id} Placements? ?: \{{{','.join(map(str, starts))}\}}:{size}\n", placements
            )
    assert not shown


def test_sets_and_shows_the_persistence_mode(install, workspace, tools):
    install("l4:2", tools)
    smi(workspace, "-i 1 -pm 1")
    assert smi(workspace, "--query-gpu=persistence_mode --format=csv,noheader").stdout == "Disabled\nEnabled\n"


def test_a_reset_needs_a_gpu_that_nothing_holds(install, workspace):
    machine = install("h100+mig:2")
    smi(workspace, "mig -cgi 19 -C")
    machine.xid(0, 119)

    def is_refused():
        result = smi(workspace, "-i 0 --gpu-reset", check=False)
        return (result.returncode, "In use by another client" in result.stdout) == (255, True)

    with machine.client(0, "monitor"):
        assert is_refused()
    smi(workspace, "-i 0 -pm 1")
    assert is_refused()
    smi(workspace, "-i 0 -pm 0")
    nvml = Nvml(DriverRoot(workspace, workspace), discover=False)
    try:
        nvml.discover(1)
        assert not is_refused()
        nvml.discover(0)
        assert is_refused()
    finally:
        nvml.close()
    assert [(gpu["health"], len(gpu["partitions"])) for gpu in machine.report()] == [("ok", 0), ("ok", 1)]
