"""Whose process an XID hit. NVML's event does not say, but the kernel driver's line in the kernel's log does."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.gpu.nvml.reader import is_mps_server
from dra_driver.gpu.nvml.sampling import pod_of
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.model.state.health import GpuEvent
from dra_driver.system.concurrency.waiting import wait_for

# One fault gives several XIDs within this time, and often only the last, which stops the channel, names the process.
_FAULT_SECONDS = 2
_CHANNEL_STOPPED = 43
_WAIT_SECONDS = 0.5
_LONGEST_RECORD = 8192


class _Line(NamedTuple):
    written: float
    """In seconds of the log's own clock."""
    read: float
    """On the monotonic clock."""
    instance_id: int | None
    xid: int
    pod_uid: str | None


def open_log(root: DriverRoot) -> int:
    """A descriptor at the end of the kernel's log. Raises OSError."""
    own = root.local("dev/kmsg")
    descriptor = os.open(own if own.exists() else "/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    with suppress(OSError):
        os.lseek(descriptor, 0, os.SEEK_END)
    return descriptor


def new_records(descriptor: int) -> Iterator[str]:
    while True:
        try:
            record = os.read(descriptor, _LONGEST_RECORD)
        except BrokenPipeError:  # older records were overwritten
            continue
        except OSError:
            return
        if not record:
            return
        yield record.decode(errors="replace")


class KernelLog:
    """Reads the XID lines of one GPU that are written after it is created. An unreadable log names no pod."""

    def __init__(self, root: DriverRoot, gpu: Gpu) -> None:
        self._root = root
        bus = re.escape(gpu.pci_bus_id.rpartition(".")[0])
        # A priority below 8 is the kernel's own, which no process can write.
        self._pattern = re.compile(
            r"^[0-7],[0-9]+,(?P<microseconds>[0-9]+),[^;\n]*;"
            rf"NVRM: Xid \(PCI:{bus}( GPU-I:(?P<instance>[0-9]+))?[^)\n]*\): (?P<xid>[0-9]+),( pid=(?P<pid>[0-9]+),)?",
            re.MULTILINE,
        )
        self._lines: list[_Line] = []
        self._may_wait_from = 0.0
        self._descriptor: int | None = None
        with suppress(OSError):
            self._descriptor = open_log(root)

    def faulting_pods(self, event: GpuEvent) -> frozenset[str]:
        """Their UIDs. Call it as soon as the event comes, while the process is still there."""
        # In a flood of XIDs, a wait for each would delay a fatal one behind them.
        if time.monotonic() >= self._may_wait_from:
            self._may_wait_from = time.monotonic() + _FAULT_SECONDS
            wait_for(lambda: self._named_for(event), _WAIT_SECONDS, every=0.02)
        return self._named_for(event)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _named_for(self, event: GpuEvent) -> frozenset[str]:
        lines = [*self._lines, *self._new_lines()]
        last_written = max((line.written for line in lines), default=0)
        now = time.monotonic()
        self._lines = [it for it in lines if max(last_written - it.written, now - it.read) < _FAULT_SECONDS]
        here = [line for line in self._lines if line.instance_id == event.instance_id]

        def pods(xid: int | None) -> frozenset[str]:
            return frozenset(line.pod_uid for line in here if line.xid == xid and line.pod_uid)

        return pods(event.xid) or pods(_CHANNEL_STOPPED)

    def _new_lines(self) -> Iterator[_Line]:
        records = () if self._descriptor is None else new_records(self._descriptor)
        for match in (each for record in records for each in self._pattern.finditer(record)):
            # An MPS server works for all of its clients.
            is_named = match["pid"] and not is_mps_server(int(match["pid"]))
            yield _Line(
                written=int(match["microseconds"]) / 1e6,
                read=time.monotonic(),
                instance_id=int(match["instance"]) if match["instance"] else None,
                xid=int(match["xid"]),
                pod_uid=pod_of(self._root, int(match["pid"])) if is_named else None,
            )
