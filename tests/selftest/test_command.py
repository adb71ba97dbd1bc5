"""`dra-driver selftest` on simulated machines that are well, busy or unusual."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

from dra_driver.model.common.errors import DriverError
from dra_driver.selftest.catalogue import CHECKS
from tests.support import REPOSITORY, eventually
from tests.support.admission import admitted, idle_view, result
from tests.support.records import record_store


def start(root, *options, **variables):
    command = [sys.executable, "-m", "dra_driver", "selftest", f"--driver-root={root}", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | variables, text=True, **pipes)


def run(root, *options, **variables):
    process = start(root, "-o", "json", *options, **variables)
    checks = json.loads(process.communicate()[0])["checks"]
    assert all(list(check) == ["name", "status", "detail"] and check["detail"] for check in checks)
    return process.returncode, checks


def with_status(checks, status):
    return {check["name"].removeprefix("gpu-0/") for check in checks if check["status"] == status}


def test_passes_on_the_simulator_and_sets_nothing_and_leaves_nothing(h100, workspace):
    before = h100.machine.report()
    scratch = workspace / "tmp"
    scratch.mkdir()
    status, checks = run(h100.root, TMPDIR=str(scratch))
    assert (status, [check for check in checks if check["status"] == "failed"]) == (0, [])
    assert with_status(checks, "passed") >= {
        *("discovery", "driver-files", "health", "slices", "whole-gpu", "limiter", "share", "nothing-left"),
        *("memory-limit", "full-gpu", "uncounted-memory", "usable-memory", "process-list", "events"),
        *("compute-by-default", "compute-enforced", "compute-beside-mps", "equal-turns", "per-thread-streams"),
        *("pool-memory", "graph-memory", "mps-pool-daemon", "mps-own-daemon", "suspend", "resume-time"),
    }
    assert with_status(checks, "skipped") >= {"mig", "mps-on-mig", "exclusive-mode", "time-slices", "xid"}
    with h100.machine.locked() as state:
        assert (state.gpus[0].mig_mode_calls, state.gpus[0].time_slice_calls) == (0, 0)
    assert (h100.machine.report(), list(scratch.iterdir())) == (before, [])


def test_a_lost_gpu_fails_it_and_the_other_is_still_checked(simulate):
    simulated = simulate("h100:2")
    simulated.machine.lose(1)
    status, checks = run(simulated.root, "--only=whole-gpu")
    assert (status, with_status(checks, "failed")) == (1, {"discovery"})
    assert "GPU 1" in checks[0]["detail"]
    assert "whole-gpu" in with_status(checks, "passed")


def test_finds_the_driver_under_a_hosts_root_as_in_the_plugins_pod(h100, workspace):
    (workspace / "host/run/nvidia").mkdir(parents=True)
    h100.root.rename(workspace / "host/run/nvidia/driver")
    command = [sys.executable, "-m", "dra_driver", "selftest", f"--host-root={workspace}/host", "--only=share"]
    assert re.search(r"gpu-0/share +passed", subprocess.check_output(command, text=True))


def test_a_root_with_no_driver_is_a_failed_check(workspace):
    status, (check,) = run(workspace)
    assert (status, check["status"]) == (1, "failed")
    assert "libnvidia-ml.so.1 is not under the driver root" in check["detail"]


def test_disruptive_checks_pass_and_restore_an_administrators_settings(h100):
    subprocess.run([h100.root / "usr/bin/nvidia-smi", "compute-policy", "-i", "0", "--set-timeslice", "3"], check=True)
    before = h100.machine.report()
    names = ("exclusive-mode", "time-slices", "mig", "mps-on-mig")
    outcomes = h100.outcomes(*names, disruptive=True)
    assert [each for each in outcomes.values() if each.status != "passed"] == []
    assert {f"gpu-0/{name}" for name in names} <= outcomes.keys()
    assert h100.machine.report() == before


def test_repeated_signals_end_it_with_the_gpu_restored(h100):
    before = h100.machine.report()
    process = start(h100.root, "--disruptive", "--only=time-slices")
    eventually(lambda: h100.machine.report() != before)
    while process.poll() is None:
        process.send_signal(signal.SIGTERM)
        time.sleep(0.002)
    process.communicate()
    assert (process.returncode != 0, h100.machine.report(), h100.machine.memory_used(0)) == (True, before, 0)


def test_a_gpu_with_a_process_or_a_claim_is_left_alone_and_another_stands_for_its_model(simulate):
    simulated = simulate("h100:3")
    with simulated.machine.client(0, "workload"):
        assert simulated.outcomes("whole-gpu", gpus=[1])["gpu-1/whole-gpu"].status == "passed"
        view = admitted(idle_view("h100"), "claim", [result()])
        uuid = simulated.machine.report()[1]["uuid"]
        text = view.record.model_dump_json().replace(view.gpu.uuid, uuid)
        record_store(simulated.plugin_state).save(uuid, view.record.model_validate_json(text))
        outcomes = simulated.outcomes("whole-gpu", "mig", disruptive=True)
    assert "a process runs on it" in outcomes["gpu-0/whole-gpu"].detail
    assert "has prepared a claim" in outcomes["gpu-1/whole-gpu"].detail
    used = {name for name, each in outcomes.items() if each.status != "skipped" and "/" in name}
    assert used == {"gpu-2/whole-gpu", "gpu-2/limiter", "gpu-2/mig"}


def test_memory_of_a_process_that_nvml_does_not_list_makes_a_gpu_busy(h100):
    with h100.machine.client(0, "monitor", memory_mib=500):
        assert "500Mi of its memory are in use" in h100.outcomes("whole-gpu")["gpu-0/whole-gpu"].detail


def test_gpus_in_other_modes_and_of_other_kinds_fail_nothing(simulate):
    simulated = simulate("a100-40+mig,l4,gb10,p4,a30+mig")
    smi = simulated.root / "usr/bin/nvidia-smi"
    subprocess.run([smi, "mig", "-i", "0", "-cgi", "3g.20gb,1g.5gb", "-C"], check=True)
    subprocess.run([smi, "-i", "1", "-c", "3"], check=True)
    before = simulated.machine.report()
    slow = ("compute-", "equal-turns", "time-slices", "per-thread", "mps-pool", "mps-own")
    outcomes = simulated.outcomes(*(each.name for each in CHECKS if not each.name.startswith(slow)), disruptive=True)
    assert [each for each in outcomes.values() if each.status == "failed"] == []
    for name in ("gpu-0/existing-partitions", "gpu-0/mig", "gpu-1/whole-gpu", "gpu-2/whole-gpu", "gpu-3/full-gpu"):
        assert outcomes[name].status == "passed", outcomes[name]
    assert simulated.machine.report() == before


def test_checks_that_are_left_when_the_time_is_over_are_skipped(h100):
    outcomes = h100.outcomes(seconds=0)
    assert outcomes["gpu-0/whole-gpu"].detail == "the self-test's time was over"


def test_a_check_that_the_time_limit_cuts_short_is_skipped(h100):
    outcome = h100.outcomes("compute-by-default", seconds=3)["gpu-0/compute-by-default"]
    assert (outcome.status, outcome.detail) == ("skipped", "the self-test's time was over")


def test_only_takes_the_names_that_the_report_shows(h100):
    ran = h100.outcomes("gpu-0/slices", "nothing-left", seconds=0)
    assert list(ran) == ["discovery", "driver-files", "gpu-0/slices", "gpu-0/limiter", "nothing-left"]


def test_a_temporary_directory_that_cannot_hold_the_limiter_is_named(h100, workspace):
    directory = workspace / "with space"
    directory.mkdir()
    process = start(h100.root, TMPDIR=str(directory))
    assert "set TMPDIR to another" in process.communicate()[1]
    assert process.returncode == 1


def test_options_that_name_nothing_are_errors(h100):
    with pytest.raises(DriverError, match=r"there is no check .*whole-gpu"):
        h100.outcomes("hole-gpu")
    with pytest.raises(DriverError, match="there is no GPU 1"):
        h100.outcomes(gpus=[1])


def test_the_manual_lists_every_check():
    page = (REPOSITORY / "docs/tasks/selftest.md").read_text()
    assert [check.name for check in CHECKS if f"`{check.name}`" not in page] == []
