"""A seeded fault every few seconds. Those that last are undone a little later, so they overlap."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import psutil
import pynvml

from benchmarks.soak.notes import note
from benchmarks.soak.workloads import MODELS, MORTAL, STEADY
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.xids import APPLICATION_XIDS
from dra_driver.sandbox.faults import NodeFaults
from dra_driver.sandbox.machine import Machine
from dra_driver.sandbox.paths import SandboxPaths
from dra_driver.sandbox.reports import mps_daemons

KINDS = ("kill-driver", "reboot", "xid", "instance-xid", "application-xid", "lose", "nvml-error", "kill-mps")

_PAUSE_SECONDS, _LASTING_SECONDS = (2, 6), (2, 8)
_FATAL_XIDS = (48, 64, 74, 79, 95, 119)
_CALLS = (
    "nvmlDeviceCreateGpuInstanceWithPlacement",
    "nvmlGpuInstanceCreateComputeInstance",
    "nvmlComputeInstanceDestroy",
    "nvmlGpuInstanceDestroy",
    "nvmlDeviceSetComputeMode",
    "nvmlDeviceSetMigMode",
    "nvmlDeviceGetMigMode",
)


class Chaos:
    def __init__(self, paths: SandboxPaths, kinds: Sequence[str], seed: int) -> None:
        self._nodes = {name: NodeFaults(paths, name) for name in (STEADY, MORTAL)}
        self._kinds = kinds
        self._chance = random.Random(f"faults {seed}")
        self._log = paths.logs / "faults.log"
        self._cures: list[tuple[float, Callable[[], object]]] = []
        self.counts = Counter[str]()

    def run(self, stop: threading.Event) -> None:
        """Every kind comes once before any comes again. Leaves no fault in place."""
        round_: list[str] = []
        while self._kinds and not stop.wait(self._chance.uniform(*_PAUSE_SECONDS)):
            self._cure(time.monotonic())
            round_ = round_ or self._chance.sample(self._kinds, len(self._kinds))
            kind = round_.pop()
            if said := self._strike(kind, random.Random(self._chance.random())):
                self.counts[kind] += 1
                note(self._log, said)
        self._cure(float("inf"))

    def _strike(self, kind: str, chance: random.Random) -> str | None:
        """What it did, or None if there was nothing to strike."""
        if kind == "kill-driver":
            return self._nodes[MORTAL].kill_driver()
        if kind == "reboot":
            return self._nodes[MORTAL].reboot()
        faults, gpu = self._nodes[chance.choice([STEADY, MORTAL])], str(chance.randrange(len(MODELS)))
        until = time.monotonic() + chance.uniform(*_LASTING_SECONDS)
        if kind == "kill-mps":
            return _kill_mps_daemon(faults, chance)
        if kind == "instance-xid":
            return _strike_instance(faults, chance)
        if kind == "application-xid":
            return faults.xid(gpu, chance.choice(sorted(APPLICATION_XIDS)))
        if kind == "nvml-error":
            call = chance.choice(_CALLS)
            faults.machine.inject(call, code=pynvml.NVML_ERROR_UNKNOWN, times=chance.randint(1, 3))
            self._cures.append((until, partial(_withdraw_errors, faults.machine, call)))
            return f"Made {call} fail on {faults.node.name}."
        self._cures.append((until, lambda: note(self._log, faults.recover(gpu))))
        return faults.lose(gpu) if kind == "lose" else faults.xid(gpu, chance.choice(_FATAL_XIDS))

    def _cure(self, now: float) -> None:
        for due, cure in self._cures:
            if due <= now:
                cure()
        self._cures = [each for each in self._cures if each[0] > now]


def _strike_instance(faults: NodeFaults, chance: random.Random) -> str | None:
    if instances := [(gpu, each) for gpu in range(len(MODELS)) for each in faults.machine.instance_ids(gpu)]:
        gpu, instance = chance.choice(instances)
        with suppress(DriverError):  # it has just gone
            return faults.xid(str(gpu), chance.choice(_FATAL_XIDS), instance)
    return None


def _kill_mps_daemon(faults: NodeFaults, chance: random.Random) -> str | None:
    if daemons := sorted(mps_daemons(faults.node)):
        with suppress(psutil.NoSuchProcess):
            psutil.Process(pid := chance.choice(daemons)).kill()
            return f"Killed an MPS daemon of {faults.node.name}, process {pid}."
    return None


def _withdraw_errors(machine: Machine, call: str) -> None:
    """Those that no call has met, which would fill the machine's table."""
    with machine.locked() as state:
        for fault in state.faults:
            if b"".join(fault.call).partition(b"\0")[0] == call.encode():
                fault.times = 0
