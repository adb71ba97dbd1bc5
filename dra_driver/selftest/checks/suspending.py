"""Moving a share's GPU memory to the host and back, and how long that takes."""

import re
import time
from pathlib import Path

from dra_driver.gpu.limiter.check import check_suspending
from dra_driver.model.api.device import PASSED
from dra_driver.model.common.quantity import MIB
from dra_driver.model.state.tenant import ProcessState
from dra_driver.planning.idle.idleness import NANOSECONDS
from dra_driver.planning.idle.obstacles import REFUSED, why_not_its_processes, why_not_this_model
from dra_driver.planning.idle.turns import host_memory_for
from dra_driver.selftest.check_run import CheckRun
from dra_driver.selftest.checks import frameworks
from dra_driver.selftest.container import Container
from dra_driver.selftest.outcome import FailedError, SkippedError, require
from dra_driver.selftest.plugin import Plugin
from dra_driver.selftest.processes import GpuProgram
from dra_driver.system.cgroup import node_memory, spare_memory

_GIB = 1 << 30
_LARGEST_SHARE_MIB = 10240
_OWN_MIB = 2048  # of the share, for the context and the libraries; and of the host, for the program
_LEFT_MIB = 64
_GOAL_SECONDS = 0.3  # for each GiB


def _need_suspending(run: CheckRun) -> int:
    """Returns the MiB of a share that the host has room for."""
    share_mib = min(run.need_shares() // 2, _LARGEST_SHARE_MIB)
    if why := why_not_this_model(run.gpu):
        raise SkippedError(f"no share can be suspended: {why}")
    available, _ = node_memory(run.machine.root.kernel_file("/proc/meminfo"))
    spare = available if run.machine.is_simulated else min(available, spare_memory() or available)
    share_mib = min(share_mib, (spare // MIB - _OWN_MIB) // 2)
    if share_mib <= _OWN_MIB:
        raise SkippedError("the GPU or the host has too little free memory")
    return share_mib


def _fail_or_skip(why: str) -> Exception:
    """As on a vGPU, or on Arm before driver 595."""
    return SkippedError(f"no share can be suspended: {why}") if why == REFUSED else FailedError(why)


def node_check(run: CheckRun) -> str:
    """As the plugin does before it suspends anybody."""
    _need_suspending(run)
    directory = run.machine.directory / "suspend-check"
    check = check_suspending(run.machine.root, run.gpu.uuid, directory, must_stop=lambda: run.limit.has_passed)
    if not check:
        raise FailedError(f"it did not end within {run.limit.seconds:.0f} s")
    if check.result != PASSED:
        raise _fail_or_skip(check.message or "")
    return "a process without capabilities was suspended and resumed, with its data intact"


def resume_time(run: CheckRun) -> str:
    share_mib = _need_suspending(run)
    plugin = run.plugin()
    container = plugin.share(share_mib)
    process = container.start_cuda()
    process.call("keep", share_mib - _OWN_MIB)
    return _suspend_and_resume(run, plugin, container, process)


def pytorch(run: CheckRun) -> str:
    frameworks.need("torch")
    share_mib = _need_suspending(run)
    control = run.plugin().whole().start_frameworks({})
    frameworks.call_without_limiter(control, "training")
    control.finish()
    plugin = run.plugin()
    container = plugin.share(share_mib)
    process = container.start_frameworks({})
    process.call("keep", share_mib - _OWN_MIB)
    return _suspend_and_resume(run, plugin, container, process)


def _resident_mib(process: GpuProgram) -> int:
    found = re.search(r"^VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text(), re.MULTILINE)
    return int(found[1]) // 1024 if found else 0


def _suspend_and_resume(run: CheckRun, plugin: Plugin, container: Container, process: GpuProgram) -> str:
    used_mib = run.machine.used_mib(run.gpu)
    resident_mib = _resident_mib(process)
    began = time.monotonic()
    report = plugin.suspend(container)
    suspend_seconds = time.monotonic() - began
    if not report.has(ProcessState.SUSPENDED):
        raise _fail_or_skip(why_not_its_processes(report) or "it was not suspended")
    left_mib = run.machine.used_mib(run.gpu)
    freed_mib = used_mib - left_mib
    grown_mib = _resident_mib(process) - resident_mib
    figures = f"suspending took {suspend_seconds:.2f} s, freed {freed_mib}Mi and took {grown_mib}Mi of the host"
    require(freed_mib >= plugin.ledger_mib(container) // 2, figures, "its memory stayed on the GPU")
    require(report.suspended // MIB >= freed_mib - _LEFT_MIB, figures, "it would resume with too little room")
    require(grown_mib * MIB <= host_memory_for(report.suspended), figures, "it took more of the host than was budgeted")
    require(process.call("is_intact"), figures, "its data was not intact after it was resumed")
    copy_seconds = process.call("seconds_to_copy_a_gib")
    seconds = plugin.report(container).resume_took / NANOSECONDS * _GIB / report.suspended
    process.finish()
    verdict = "within" if seconds < _GOAL_SECONDS else "over"
    return (
        f"{figures}; its data was intact, and resuming took {seconds:.3f} s a GiB, {verdict} the goal of "
        f"{_GOAL_SECONDS} s; a plain copy from the host takes {copy_seconds:.3f} s a GiB"
    )
