"""Frameworks under the limiter, compared with the same job on a whole GPU."""

import math
import random
import statistics
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from dra_driver.model.common.quantity import MIB
from dra_driver.selftest.check_run import SHARE_MIB, CheckRun
from dra_driver.selftest.checks.memory import FullShare
from dra_driver.selftest.outcome import FailedError, SkippedError, require
from dra_driver.selftest.processes import GpuProgram

# Compilers tune kernels by timing them, and so may add up in another order.
_RELATIVE_ERROR = 1e-3
_MOST_COST = 0.01
_PROCESSES = 4
_ROUNDS = 25
_ROUND_SECONDS = 0.03
_TIMED_MIB = 2048
_WITH = ("in a default share", "with compute enforced")
_TIMED = ("alone", "beside an idle neighbour that books compute")


def need(*modules: str) -> None:
    for module in modules:
        if not find_spec(module):
            raise SkippedError(f"{module} is not installed")


def call_without_limiter(process: GpuProgram, job: str, *arguments: object) -> Any:
    """A framework that has no CUDA, or is too new for NVIDIA's driver, says nothing about the limiter."""
    try:
        return process.call(job, *arguments)
    except FailedError as error:
        raise SkippedError(f"it fails even on a whole GPU with no limiter: {error}") from None


def same_results(run: CheckRun, job: str, modules: Sequence[str], variables: Mapping[str, str]) -> str:
    need(*modules)
    run.need_shares()
    plugins = [run.plugin(), run.plugin(share={"enforce": ["memory", "compute"]})]
    containers = [plugin.share(SHARE_MIB, 50) for plugin in plugins]
    limited = [container.start_frameworks(variables) for container in containers]
    for process in limited:
        process.send(job)
    # Other checks run on this GPU meanwhile, so JAX may not take three quarters of it.
    control = run.plugin().whole().start_frameworks({**variables, "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.05"})
    expected = call_without_limiter(control, job)[0]
    findings = []
    for where, plugin, container, process in zip(_WITH, plugins, containers, limited, strict=True):
        try:
            values, size = process.receive()
            counted_mib = plugin.ledger_mib(container)
            process.finish()
        except FailedError as error:
            raise FailedError(f"{where}, {error}") from None
        pairs = zip(values, expected, strict=True)
        is_same = all(math.isclose(*pair, rel_tol=_RELATIVE_ERROR, abs_tol=1e-6) for pair in pairs)
        require(is_same, f"{values}, and without the limiter {expected}", f"{where}, the results differ")
        figures = f"it sees {size // MIB}Mi, and the ledger counts {counted_mib}Mi"
        is_held = counted_mib and math.isclose(size, SHARE_MIB * MIB, rel_tol=0.01)
        require(is_held, figures, f"{where}, the limiter does not hold it to {SHARE_MIB}Mi")
        findings.append(f"{where}, the results are {'identical' if values == expected else 'close'}, {figures}")
    return "; ".join(findings)


def memory_limit(run: CheckRun) -> str:
    """cuDNN and cuBLAS have loaded their kernels by then, which no allocation shows."""
    need("torch")
    share = FullShare(run)
    try:
        allocated_mib = share.container.start_frameworks({}).call("fill", SHARE_MIB)
    except FailedError:
        if not run.limit.has_passed:
            call_without_limiter(run.plugin().whole().start_frameworks({}), "fill", 0)
        raise
    return share.require_at_limit(allocated_mib)


def cost(run: CheckRun) -> str:
    """Processes differ by more than their rounds do, so each case has several, and they take turns in random order."""
    need("torch")
    if run.need_shares() < 3 * _PROCESSES * _TIMED_MIB:
        raise SkippedError(f"the GPU has too little memory for {3 * _PROCESSES} PyTorch processes")
    with_neighbour = run.plugin()
    with_neighbour.share(_TIMED_MIB, 50).run_client()
    containers = [
        run.plugin().whole(),
        run.plugin().share(_PROCESSES * _TIMED_MIB),
        with_neighbour.share(_PROCESSES * _TIMED_MIB),
    ]
    cases = [[each.start_frameworks({"PYTHONHASHSEED": "0"}) for _ in range(_PROCESSES)] for each in containers]
    everyone = [process for case in cases for process in case]
    for process in everyone[1:]:
        process.send("compute_bound", 1)
    call_without_limiter(everyone[0], "compute_bound", 1)
    for process in everyone[1:]:
        process.receive()
    findings = []
    least_costs = []
    for job in ("launch_bound", "compute_bound"):
        control, *others = _median_seconds(cases, job)
        for where, seconds in zip(_TIMED, others, strict=True):
            extra, error = extra_time(control, seconds)
            findings.append(f"{job.replace('_', '-')}, {where}: {extra:+.2%} ± {error:.2%}")
            least_costs.append(extra - error)
        findings[-1] += f" (of {1e6 * statistics.mean(control):.1f} µs a kernel)"
    return require(max(least_costs) < _MOST_COST, "; ".join(findings), f"the limiter costs over {_MOST_COST:.0%}")


def _median_seconds(cases: Sequence[Sequence[GpuProgram]], job: str) -> list[list[float]]:
    """The time of one kernel, for each process of each case."""
    seconds: dict[GpuProgram, list[float]] = {process: [] for case in cases for process in case}
    for process in seconds:
        process.call(job, 50)
    times = max(1, round(_ROUND_SECONDS * 50 / cases[0][0].call(job, 50)))
    order = random.Random(0)
    for _ in range(_ROUNDS):
        for process in order.sample(list(seconds), len(seconds)):
            seconds[process].append(process.call(job, times) / times)
    return [[statistics.median(seconds[process]) for process in case] for case in cases]


def extra_time(control: Sequence[float], other: Sequence[float]) -> tuple[float, float]:
    """The extra time as a fraction of the control's, and twice its standard error."""
    base = statistics.mean(control)
    error = math.sqrt(sum(statistics.variance(each) / len(each) for each in (control, other)))
    return statistics.mean(other) / base - 1, 2 * error / base
