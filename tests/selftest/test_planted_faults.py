"""Each kind of check fails when its fault is planted."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pynvml
import pytest

from dra_driver.gpu.limiter import files
from dra_driver.gpu.limiter.layout import built
from dra_driver.gpu.nvml.control import NvmlControl
from dra_driver.gpu.smi import NvidiaSmi
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.node.limits import memory_meter
from dra_driver.planning.prepare.cdi import LIMITER_LIBRARY
from dra_driver.planning.slices.offers import Offer
from dra_driver.sandbox.machine import DRIVER_VERSION
from dra_driver.selftest import container, runner, scheduling
from dra_driver.selftest.catalogue import CHECKS
from dra_driver.selftest.checks import assumptions, compute, frameworks
from dra_driver.selftest.machine import MachineUnderTest
from dra_driver.selftest.plugin import Plugin
from dra_driver.selftest.processes import GpuProgram
from tests.support.limiter import compile_c

UNKNOWN = pynvml.NVML_ERROR_UNKNOWN


@pytest.fixture
def idle_limiter(monkeypatch, workspace):
    """A library that loads and does nothing takes the limiter's place."""
    empty = compile_c(workspace / "empty.so", "-shared", "-x", "c", "/dev/null")
    monkeypatch.setattr(files, "built", lambda name: empty if name == LIMITER_LIBRARY else built(name))


@pytest.fixture
def framework(monkeypatch, workspace):
    shutil.copy(Path(__file__).with_name("framework.py"), workspace / "frameworks.py")
    monkeypatch.setattr(container, "_PROGRAMS", workspace)
    monkeypatch.setattr(frameworks, "find_spec", bool)


def override_cuda(root, source):
    """Puts a library with these functions in front of the simulator's."""
    library = root / f"usr/lib64/libcuda.so.{DRIVER_VERSION}"
    behind = root / "libreal.so.1"
    behind.write_bytes(library.read_bytes().replace(b"libcuda.so.1\0", b"libreal.so.1\0"))
    (root / "fault.c").write_text(f"#include <unistd.h>\n{source}")
    linking = [f"-Wl,--no-as-needed,-soname,libcuda.so.1,-rpath,{root}", behind]
    compile_c(library, "-shared", "-fPIC", root / "fault.c", *linking)


def test_a_missing_library(h100):
    for path in h100.root.glob("usr/lib64/libnvidia-ptxjitcompiler*"):
        path.unlink()
    outcome = h100.outcomes("health")["driver-files"]
    assert (outcome.status, "ptxjitcompiler" in outcome.detail) == ("failed", True)


def test_a_gpu_that_needs_a_reset(h100):
    h100.machine.xid(0, 48)
    assert "recovery action 1" in h100.failure("health")


def test_a_gpu_that_is_not_published(h100, monkeypatch):
    monkeypatch.setattr(scheduling, "offer_for", lambda view, _: Offer(view.gpu))
    assert "would publish no device" in h100.failure("slices")


@pytest.mark.parametrize("check", ["whole-gpu", "limiter", "share", "mps-pool-daemon", "mig", "mps-on-mig"])
def test_a_gpu_that_miscomputes(h100, check):
    before = h100.machine.report()
    h100.machine.miscompute(0)
    assert "wrong result" in h100.failure(check, disruptive=True)
    assert h100.machine.report() == before


@pytest.mark.parametrize("check", ["suspend", "resume-time"])
def test_a_restore_that_fails(h100, check):
    h100.machine.inject("cuCheckpointProcessRestore", code=304)
    assert "could not resume this process (error 304)" in h100.failure(check)


def test_a_restore_that_changes_data(h100, monkeypatch):
    suspend = Plugin.suspend
    monkeypatch.setattr(Plugin, "suspend", lambda *arguments: h100.machine.miscompute(0) or suspend(*arguments))
    assert "its data was not intact" in h100.failure("resume-time")


@pytest.mark.parametrize("check", ["suspend", "resume-time"])
def test_a_driver_that_refuses_to_checkpoint_fails_nothing(h100, check):
    h100.machine.inject("cuCheckpointProcessLock", code=801)
    outcome = h100.outcomes(check)[f"gpu-0/{check}"]
    assert (outcome.status, "refuses to checkpoint" in outcome.detail) == ("skipped", True)


def test_a_partition_that_miscomputes(simulate):
    simulated = simulate("h100+mig")
    subprocess.run([simulated.root / "usr/bin/nvidia-smi", "mig", "-cgi", "1g.10gb", "-C"], check=True)
    simulated.machine.miscompute(0)
    assert "wrong result" in simulated.failure("existing-partitions")


@pytest.mark.parametrize(
    ("check", "words"),
    [
        ("limiter", "it could allocate 256Mi"),
        ("share", "does not hold a share"),
        ("memory-limit", "more than 3% off"),
        ("pytorch-memory-limit", "more than 3% off"),
        ("pytorch-training", "does not hold it to 4096Mi"),
        ("mps-own-daemon", "its memory limit does not hold"),
        ("compute-by-default", "more than 5 points off"),
        ("compute-enforced", "more than 5 points off"),
        ("compute-beside-mps", "more than 5 points off"),
    ],
)
@pytest.mark.usefixtures("idle_limiter", "framework")
def test_a_limiter_that_does_nothing(h100, monkeypatch, check, words):
    monkeypatch.setattr(compute, "_SETTLING_SECONDS", 0.1)
    monkeypatch.setattr(compute, "_MEASURED_SECONDS", 0.3)
    assert words in h100.failure(check)


def test_a_plugin_that_charges_no_excess(h100, monkeypatch):
    monkeypatch.setattr(memory_meter, "measurements", lambda _: {})
    assert "more than 3% off" in h100.failure("uncounted-memory")


@pytest.mark.parametrize(("check", "words"), [("full-gpu", "less than it booked"), ("usable-memory", "cannot have")])
def test_shares_that_may_book_the_reserve(h100, monkeypatch, check, words):
    monkeypatch.setattr(Gpu, "usable_mib", property(lambda gpu: gpu.memory_bytes >> 20))
    assert words in h100.failure(check)


@pytest.mark.parametrize(
    ("check", "source", "words"),
    [
        ("per-thread-streams", "int cuStreamQuery(void) { return 0; }", "would not measure"),
        ("pool-memory", "int cuMemPoolGetAttribute(void) { return 0; }", "the wrong amount"),
        ("graph-memory", "int cuGraphUpload(void) { return 0; }", "the wrong amount"),
        ("process-list", "int cuMemGetInfo_v2(long *a, long *b) { *a = *b = 1L << 36; return 0; }", "is wrong"),
        (
            "equal-turns",
            "int cuCtxSynchronize(void); int cuStreamSynchronize(void) { usleep(6000); return cuCtxSynchronize(); }",
            "not about 2 ms",
        ),
    ],
    ids=lambda value: value.split()[0],
)
def test_cuda_that_is_not_as_assumed(h100, check, source, words):
    override_cuda(h100.root, source)
    assert words in h100.failure(check)


def test_nvml_that_takes_no_subscription(h100):
    h100.machine.inject("nvmlDeviceRegisterEvents", code=UNKNOWN)
    assert "the events of gpu-0" in h100.failure("events")


@pytest.mark.parametrize(("has_event", "is_named"), [(True, True), (True, False), (False, True)])
def test_an_xid_passes_only_with_an_event_and_a_line_that_names_its_process(h100, monkeypatch, has_event, is_named):
    send = GpuProgram.send

    def send_or_fault(process, function, *arguments):
        if function == "fault":
            pid = process.pid if is_named else "'<unknown>'"
            (h100.root / "dev/kmsg").write_text(f"4,0,0,-;NVRM: Xid (PCI:0000:10:00): 31, pid={pid}, name=python\n")
            if has_event:
                h100.machine.xid(0, 31)
        send(process, function, *arguments)

    monkeypatch.setattr(GpuProgram, "send", send_or_fault)
    monkeypatch.setattr(MachineUnderTest, "is_simulated", False)
    monkeypatch.setattr(assumptions, "_LOG_SECONDS", 0)
    monkeypatch.setattr(assumptions, "_EVENT_SECONDS", 10 if has_event else 0.1)
    outcome = h100.outcomes("xid", disruptive=True)["gpu-0/xid"]
    assert outcome.status == ("passed" if has_event and is_named else "failed"), outcome
    h100.machine.xid(0, 31)  # for a thread that still waits


@pytest.mark.parametrize(
    ("check", "owner", "method"),
    [("exclusive-mode", NvmlControl, "set_compute_mode"), ("time-slices", NvidiaSmi, "set_time_slice")],
)
def test_a_setting_that_does_not_take(h100, monkeypatch, check, owner, method):
    monkeypatch.setattr(owner, method, lambda *_: None)
    assert "was not set" in h100.failure(check, disruptive=True)


def test_a_partition_that_stays(h100):
    h100.machine.inject("nvmlGpuInstanceDestroy", code=UNKNOWN, times=100)
    outcomes = h100.outcomes("mig", disruptive=True)
    assert "was not restored" in outcomes["gpu-0/mig"].detail
    assert "mig_enabled of gpu-0 is True" in outcomes["nothing-left"].detail


def test_files_that_stay(h100, monkeypatch):
    monkeypatch.setattr(files.LimiterFiles, "remove", lambda *_: None)
    outcome = h100.outcomes("share")["nothing-left"]
    assert (outcome.status, outcome.detail) == ("failed", "the limiter's files of gpu-0")


def test_a_check_that_is_not_disruptive_cannot_change_a_setting(h100, monkeypatch):
    monkeypatch.setattr(runner, "CHECKS", [replace(check, is_disruptive=False) for check in CHECKS])
    assert "needs --disruptive" in h100.failure("mig")
    with h100.machine.locked() as state:
        assert state.gpus[0].mig_mode_calls == 0


@pytest.mark.parametrize(
    ("check", "fault", "status", "words"),
    [
        ("jax", "", "passed", "the results are identical"),
        ("jax", "differs", "failed", "the results differ"),
        ("jax", "crashes-at-exit", "failed", "(Aborted): double free"),
        ("jax", "has-no-cuda", "skipped", "Torch not compiled with CUDA"),
        ("pytorch-memory-limit", "", "passed", "NVML counts 4096Mi"),
        ("pytorch-suspend", "", "passed", "s a GiB, within the goal of 0.3 s; a plain copy from the host takes"),
        ("pytorch-suspend", "has-no-cuda", "skipped", "Torch not compiled with CUDA"),
        ("limiter-cost", "", "passed", "+0.00%"),
        ("limiter-cost", "is-slower", "failed", "+2.00%"),
    ],
)
@pytest.mark.usefixtures("framework")
def test_a_framework(h100, monkeypatch, check, fault, status, words):
    monkeypatch.setenv("FAULT", fault)
    outcome = h100.outcomes(check)[f"gpu-0/{check}"]
    assert (outcome.status, words in outcome.detail) == (status, True), outcome


@pytest.mark.usefixtures("framework")
def test_a_program_that_hangs_is_ended_and_the_next_check_runs(h100, monkeypatch):
    monkeypatch.setenv("FAULT", "hangs")
    monkeypatch.setattr(runner, "CHECKS", [replace(it, seconds=2) if it.name == "jax" else it for it in CHECKS])
    outcomes = h100.outcomes("jax", "usable-memory")
    assert "had not answered when the check's 2 s were over" in outcomes["gpu-0/jax"].detail
    assert [outcomes[name].status for name in ("gpu-0/usable-memory", "nothing-left")] == ["passed", "passed"]
