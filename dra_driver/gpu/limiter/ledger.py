"""Reading a share's ledger. Its tenant can write, cut, grow, lock and lease it, so it is never mapped or waited for."""

import os
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from dra_driver.gpu.limiter.layout import constant, offset_of, size_of, unpack
from dra_driver.model.state.tenant import Activity, ProcessReport, ProcessState, ShareReport
from dra_driver.system.concurrency.locks import is_locked
from dra_driver.system.files import opened

_TICKS = 900  # fewer than the ring holds, which is being overwritten meanwhile
_UNFINISHED_TICKS = 10
_HELD_LATELY_NS = 500_000_000
_SILENT_AFTER_NS = 10_000_000_000
_SILENT_IN_A_STEP_AFTER_NS = 300_000_000_000
_MOST_BYTES = 1 << 42


def open_at_once(path: Path, flags: int) -> AbstractContextManager[int]:
    """Raises OSError where a tenant's lease would otherwise keep the caller waiting."""
    return opened(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW)


def memory_used(path: Path) -> int:
    """In bytes, by the processes that are alive. 0 if the ledger cannot be read."""
    return sum(each.memory for each in report(path, 0).processes)


def report(path: Path, now_ns: int) -> ShareReport:
    """Empty if the ledger cannot be read."""
    with suppress(OSError), open_at_once(path, os.O_RDONLY) as descriptor:
        ledger = unpack("share_ledger", os.pread(descriptor, size_of("share_ledger"), 0))
        processes = []
        for entry in range(min(ledger.processes, len(ledger.memory))):
            said = ledger.reports[entry] if entry < len(ledger.reports) else None
            process = _process(ledger.memory[entry], said, now_ns)
            is_in_use = process.memory or process.waiting_since
            if is_in_use and is_locked(descriptor, offset_of("share_ledger", "memory", entry)):
                processes.append(process)
        return ShareReport(tuple(processes), min(ledger.called_at, now_ns), ledger.suspensions, ledger.resume_took)
    return ShareReport()


def _process(memory: int, said: Any, now_ns: int) -> ProcessReport:
    if said is None or not 0 < said.state <= max(ProcessState):
        return ProcessReport(memory)
    state = ProcessState(said.state)
    is_in_a_step = state in (ProcessState.SUSPENDING, ProcessState.RESUMING)
    if abs(now_ns - said.written_at) > (_SILENT_IN_A_STEP_AFTER_NS if is_in_a_step else _SILENT_AFTER_NS):
        return ProcessReport(memory)
    sizes = (min(each, _MOST_BYTES) for each in (said.suspended, said.growth, said.wanted))
    times = (min(each, now_ns) for each in (said.waiting_since, said.served_at, said.heeded))
    return ProcessReport(memory, state, said.obstacle, *sizes, *times)


def activity(path: Path, now_ns: int) -> Activity:
    with suppress(OSError), open_at_once(path, os.O_RDONLY) as descriptor:
        return parse_activity(os.pread(descriptor, offset_of("share_ledger", "memory"), 0), now_ns)
    return Activity()


def parse_activity(data: bytes, now_ns: int) -> Activity:
    ledger = unpack("share_ledger", data)
    tick_ns = constant("SHARE_TICK_NS")
    held = abs(now_ns - ledger.held_at) < _HELD_LATELY_NS
    if abs(now_ns - ledger.busy_at) > _TICKS * tick_ns:
        return Activity(held=held)
    ring = list(ledger.ticks)
    end = now_ns // tick_ns - _UNFINISHED_TICKS
    places = (divmod(tick, len(ring)) for tick in range(end - _TICKS, end))
    entries = [ring[place] if ring[place] >> 20 == lap & 0xFFF else 0 for lap, place in places]
    return Activity(bytes(entry & 0xFF for entry in entries), tuple(entry >> 8 & 0xFFF for entry in entries), held)


def trim(path: Path) -> None:
    """Cuts a grown ledger back. One without a tmpfs lies on the node's disk, outside the pod's quota."""
    size = size_of("share_ledger")
    with suppress(OSError):
        status = path.stat()
        if status.st_size > size or status.st_blocks * 512 > 16 * size:
            with open_at_once(path, os.O_WRONLY) as descriptor:
                os.ftruncate(descriptor, size)
