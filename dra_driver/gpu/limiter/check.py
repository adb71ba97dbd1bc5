"""Checks the limiter by running the CUDA client: without it and with it, and through a suspension."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.gpu.limiter import ledger
from dra_driver.gpu.limiter.client import LONGEST_REASON, CheckClient, run_check
from dra_driver.gpu.limiter.files import LimiterFiles
from dra_driver.model.api.device import FAILED, PASSED, LimiterCheck
from dra_driver.model.api.share_config import DEFAULT_QOS
from dra_driver.model.common.errors import DriverError, one_line
from dra_driver.model.common.quantity import MIB
from dra_driver.model.state.record import ShareBounds, SuspendRequest
from dra_driver.model.state.tenant import ProcessState, Tenant
from dra_driver.planning.idle.obstacles import why_not_its_processes
from dra_driver.planning.prepare.cdi import LIMITER_LIBRARY
from dra_driver.system.clock import SYSTEM_CLOCK

_CONTEXT_STEP_MIB = 16
_FREE_MIB = 128
"""What the client's share has free beside its context."""
_FILL_SLACK_MIB = 8
_KEPT_MIB = 32
_HOST_MEMORY_TO_SUSPEND_MIB = 1536


def check_limiter(
    root: DriverRoot, uuid: str, directory: Path, *, must_stop: Callable[[], object] = bool, seconds: float = 30
) -> LimiterCheck | None:
    """On an idle GPU or MIG device. None if it was stopped."""
    return run_check(root, CheckClient(uuid, directory, must_stop, seconds), _compare)


def check_suspending(
    root: DriverRoot, uuid: str, directory: Path, *, must_stop: Callable[[], object] = bool, seconds: float = 120
) -> LimiterCheck | None:
    """On a GPU that has room for one more context. None if it was stopped."""
    return run_check(root, CheckClient(uuid, directory, must_stop, seconds, _HOST_MEMORY_TO_SUSPEND_MIB), _suspend)


def _compare(client: CheckClient) -> LimiterCheck:
    plain = client.run()
    if plain["error"]:
        raise DriverError(f"CUDA fails even without the limiter: {plain['error']}")
    taken = plain["total_bytes"] - plain["free_bytes"]
    context_mib = -(-taken // (_CONTEXT_STEP_MIB * MIB)) * _CONTEXT_STEP_MIB
    if plain["free_bytes"] < 2 * _FREE_MIB * MIB:
        raise DriverError("the GPU has too little free memory")
    limit_mib = context_mib + _FREE_MIB
    bounds = ShareBounds(
        memory_mib=limit_mib, context_mib=context_mib, compute_request=50, compute_limit=50, qos=DEFAULT_QOS
    )
    files = LimiterFiles(client.directory)
    files.provide(Tenant("check", client.uuid, bounds))
    limited = client.run(f"--fill={2 * _FREE_MIB}", preload=files.directory / LIMITER_LIBRARY)
    fault = _fault_in(limited, limit_mib)
    return LimiterCheck(result=FAILED if fault else PASSED, message=fault, context_mib=context_mib)


def _fault_in(report: dict[str, Any], limit_mib: int) -> str | None:
    if report["error"]:
        return one_line(report["error"])[:LONGEST_REASON]
    filled_mib = report["filled_bytes"] // MIB
    if not _FREE_MIB - _FILL_SLACK_MIB <= filled_mib <= _FREE_MIB:
        return f"it could allocate {filled_mib}Mi in a share that had room for {_FREE_MIB}Mi"
    if report["total_bytes"] != limit_mib * MIB:
        return f"CUDA gave {report['total_bytes'] // MIB}Mi as the size of a share of {limit_mib}Mi"
    return None


def _suspend(client: CheckClient) -> LimiterCheck:
    files = LimiterFiles(client.directory)
    idle = client.directory / "idle"
    wake = client.directory / "wake"
    tenant = Tenant("check", client.uuid, ShareBounds(context_mib=0, compute_request=0, qos=DEFAULT_QOS), margin_mib=1)
    files.remove(tenant.name)
    files.provide(tenant)
    for path in (idle, wake):
        path.unlink(missing_ok=True)
    requests: list[SuspendRequest] = []
    faults: list[str] = []

    def play_the_plugin() -> None:
        now = SYSTEM_CLOCK.monotonic_ns()
        report = ledger.report(files.ledger(tenant.name), now)
        if idle.exists() and not requests:
            requests.append(SuspendRequest(action="Suspend", made_at=now))
            files.change(replace(tenant, request=requests[0]), ())
        elif requests and not wake.exists() and any(each.heeded >= requests[0].made_at for each in report.processes):
            if not report.has(ProcessState.SUSPENDED):
                faults.append(why_not_its_processes(report) or "it was not suspended")
            wake.touch()

    report = client.run(f"--keep={_KEPT_MIB}", preload=files.directory / LIMITER_LIBRARY, meanwhile=play_the_plugin)
    if report["error"] and not requests:
        raise DriverError(f"CUDA fails before anything is suspended: {report['error']}")
    fault = next(filter(None, (*faults, report["error"])), None)
    return LimiterCheck(result=FAILED if fault else PASSED, message=fault and one_line(fault)[:LONGEST_REASON])
