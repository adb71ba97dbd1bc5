"""Whose process an XID hit. NVML's event does not say, but the kernel driver's line in the kernel's log does."""

import os
import re
import time
from contextlib import suppress

from dra_driver.gpu.driver_root import DriverRoot
from dra_driver.gpu.nvml import is_mps_server
from dra_driver.gpu.nvml_usage import pod_of
from dra_driver.model.gpu import Gpu
from dra_driver.model.xids import APPLICATION_XIDS
from dra_driver.system.waiting import wait_for

# One fault gives several XIDs within this time, and often only the last names the process.
_FAULT_SECONDS = 2
_WAIT_SECONDS = 0.5
_LONGEST_RECORD = 8192


class KernelLog:
    """Has one GPU's lines from its making on. It knows of no pod if the log cannot be read."""

    def __init__(self, root: DriverRoot, gpu: Gpu) -> None:
        self._root = root
        bus = re.escape(gpu.pci_bus_id.rpartition(".")[0])
        # A priority below 8 is the kernel's own, which no process can write.
        self._line = re.compile(
            rf"^[0-7],[^;\n]*;NVRM: Xid \(PCI:{bus}\b[^)\n]*\): ([0-9]+), pid=([0-9]+),", re.MULTILINE
        )
        self._pods: set[str] = set()
        self._fault_ends = 0.0
        self._descriptor: int | None = None
        own = root.local("dev/kmsg")
        with suppress(OSError):
            self._descriptor = os.open(own if own.exists() else "/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
            os.lseek(self._descriptor, 0, os.SEEK_END)

    def faulting_pods(self) -> frozenset[str]:
        """Their UIDs. Call it for each application XID at once, while the process is still there."""
        if time.monotonic() > self._fault_ends:
            self._fault_ends = time.monotonic() + _FAULT_SECONDS
            self._pods.clear()
            wait_for(self._read, _WAIT_SECONDS, every=0.02)
        self._read()
        return frozenset(self._pods)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _read(self) -> bool:
        """Whether a pod is known by now."""
        while self._descriptor is not None:
            try:
                records = os.read(self._descriptor, _LONGEST_RECORD)
            except BrokenPipeError:  # older records were overwritten
                continue
            except OSError:
                break
            if not records:
                break
            for xid, pid in self._line.findall(records.decode(errors="replace")):
                # An MPS server works for all of its clients.
                if int(xid) in APPLICATION_XIDS and not is_mps_server(int(pid)):
                    self._pods.update(filter(None, [pod_of(self._root, int(pid))]))
        return bool(self._pods)
