"""What users are told of a share's suspension."""

from dra_driver.model.api.usage import AWAKE, LOST, SUSPENDED, WAITING, Suspension
from dra_driver.model.common.quantity import MIB
from dra_driver.model.state.tenant import ProcessState, ShareReport
from dra_driver.planning.idle.idleness import NANOSECONDS

_MOST_MIB = 1 << 30


def suspension_of(report: ShareReport, now_ns: int, obstacle: str | None, exemption: str | None) -> Suspension:
    is_waiting = report.waiting_since and not report.has(ProcessState.RESUMING)
    state = WAITING if is_waiting else SUSPENDED if report.suspended else AWAKE
    return Suspension(
        state=LOST if report.has(ProcessState.FAILED) else state,
        freed_mib=min(report.suspended // MIB, _MOST_MIB),
        count=report.suspensions,
        resume_seconds=round(report.resume_took / NANOSECONDS, 3) if report.resume_took else None,
        waiting_seconds=max(0, now_ns - report.waiting_since) // NANOSECONDS if is_waiting else 0,
        obstacle=obstacle,
        exemption=exemption,
    )
