"""Running the checks in order, each within its time, whatever became of the one before."""

import os
import re
import tempfile
import time
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from math import inf
from pathlib import Path
from subprocess import SubprocessError

from dra_driver.gpu.driver.root import DriverRoots
from dra_driver.gpu.limiter.client import why_no_preloading_from
from dra_driver.model.common.errors import DriverError, quote, suggest
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.selftest.catalogue import CHECKS, Check
from dra_driver.selftest.check_run import SHARE_MIB, CheckRun
from dra_driver.selftest.checks import devices
from dra_driver.selftest.machine import MachineUnderTest
from dra_driver.selftest.outcome import FailedError, Outcome, SkippedError
from dra_driver.selftest.processes import TimeLimit
from dra_driver.system.concurrency.waiting import wait_for

_PROCESSES_OF_A_JOB = 3
_RETURN_SECONDS = 3
_TIME_IS_OVER = "the self-test's time was over"


@dataclass(frozen=True)
class RunOptions:
    roots: DriverRoots
    plugin_state: Path
    only: Sequence[str] = ()
    """Names of checks, or prefixes of names."""
    gpus: Sequence[int] = ()
    """By index. Empty: all."""
    disruptive: bool = False
    seconds: float = inf


def run_checks(options: RunOptions) -> Generator[Outcome, None, None]:
    """Raises DriverError for options that name nothing. Any other trouble is a check that fails.

    NVML stays open, since closing it could hang where a GPU does.
    """
    checks = _chosen(options.only)
    end = time.monotonic() + options.seconds
    with tempfile.TemporaryDirectory(prefix="selftest-") as name:
        directory = Path(name)
        if why := why_no_preloading_from(directory.parent):
            raise DriverError(f"{why}; set TMPDIR to another directory")
        try:
            machine = MachineUnderTest(options.roots, directory, options.plugin_state, disruptive=options.disruptive)
        except (DriverError, OSError) as error:
            yield Outcome("discovery", "failed", str(error))
            return
        for index in set(options.gpus) - set(range(machine.gpus.nvml.count)):
            raise DriverError(f"there is no GPU {index}; this machine has {machine.gpus.nvml.count}")
        yield _outcome("discovery", partial(devices.discovery, machine))
        yield _outcome("driver-files", partial(devices.driver_files, machine))
        gpus = [gpu for gpu in machine.gpus.known if gpu.index in options.gpus or not options.gpus]
        examples = _one_of_each_model(machine, gpus)
        for _, group in groupby(checks, lambda check: check.side_by_side or check.name):
            together = list(group)
            for gpu in gpus if together[0].on_every_gpu else examples:
                yield from _run_together(machine, gpu, together, end)
        yield _outcome("nothing-left", partial(devices.nothing_left, machine))


def _chosen(only: Sequence[str]) -> list[Check]:
    """Shares are charged the context that `limiter` measures, so it always runs."""
    names = [*(check.name for check in CHECKS), "discovery", "driver-files", "nothing-left"]
    only = [re.sub(r"^gpu-[0-9]+/", "", wanted) for wanted in only]
    for wanted in only:
        if not any(name.startswith(wanted) for name in names):
            raise DriverError(f"there is no check {quote(wanted)}; {suggest(wanted, names)}")
    return [check for check in CHECKS if not only or check.name == "limiter" or check.name.startswith(tuple(only))]


def _one_of_each_model(machine: MachineUnderTest, gpus: Sequence[Gpu]) -> list[Gpu]:
    def obstacles(gpu: Gpu) -> tuple[bool, ...]:
        try:
            state = machine.gpus.observe(gpu.uuid)
            return False, bool(machine.why_busy(gpu)), state.mig_enabled, bool(state.compute_mode)
        except (DriverError, OSError):
            return (True,)

    best: dict[str, Gpu] = {}
    for gpu in sorted(gpus, key=obstacles):
        best.setdefault(gpu.product_name, gpu)
    return [gpu for gpu in gpus if gpu in best.values()]


def _run_together(machine: MachineUnderTest, gpu: Gpu, checks: Sequence[Check], end: float) -> Iterator[Outcome]:
    idle = _outcome("", partial(_require_idle, machine, gpu)) if checks[0].uses_gpu else None
    if idle and idle.status != "passed":
        yield from (Outcome(f"{gpu.name}/{check.name}", idle.status, idle.detail) for check in checks)
        return
    by_memory = (gpu.usable_mib or 0) // (_PROCESSES_OF_A_JOB * SHARE_MIB)
    by_cores = len(os.sched_getaffinity(0)) // _PROCESSES_OF_A_JOB
    # On threads even when alone, so that an interrupt cannot land in the middle of restoring a GPU.
    with ThreadPoolExecutor(max(1, min(by_memory, by_cores))) as threads:
        try:
            yield from threads.map(partial(_run, machine, gpu, end), checks)
        except BaseException:
            machine.interrupted.set()
            raise


def _require_idle(machine: MachineUnderTest, gpu: Gpu) -> str:
    """Before each check, since a job may have come meanwhile. The last check's memory takes a moment to return."""
    if gpu.uuid in machine.original_states:
        wait_for(lambda: not machine.why_busy(gpu), _RETURN_SECONDS, every=0.05)
    if why := machine.why_busy(gpu):
        raise SkippedError(f"the GPU is busy: {why}")
    machine.original_states.setdefault(gpu.uuid, machine.gpus.observe(gpu.uuid))
    return "idle"


def _run(machine: MachineUnderTest, gpu: Gpu, end: float, check: Check) -> Outcome:
    def attempt() -> str:
        now = time.monotonic()
        if check.is_disruptive and not machine.disruptive:
            raise SkippedError("needs --disruptive")
        if now >= end:
            raise SkippedError(_TIME_IS_OVER)
        with CheckRun(machine, gpu, TimeLimit(min(check.seconds, end - now), now, machine.interrupted)) as run:
            try:
                return check.function(run)
            except (FailedError, SkippedError):
                if time.monotonic() >= end:
                    raise SkippedError(_TIME_IS_OVER) from None
                raise

    return _outcome(f"{gpu.name}/{check.name}", attempt)


def _outcome(name: str, attempt: Callable[[], str]) -> Outcome:
    try:
        return Outcome(name, "passed", attempt())
    except SkippedError as error:
        return Outcome(name, "skipped", str(error))
    except (FailedError, DriverError, OSError, SubprocessError) as error:
        return Outcome(name, "failed", str(error))
    except Exception:
        return Outcome(name, "failed", traceback.format_exc())
