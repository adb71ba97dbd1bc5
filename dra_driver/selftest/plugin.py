"""The node plugin's own parts in a directory of their own, with stand-ins for the API server and the scheduler."""

import os
import tempfile
import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from dra_driver.gpu.driver.root import DriverRoots
from dra_driver.gpu.limiter import ledger
from dra_driver.gpu.limiter.files import LimiterFiles
from dra_driver.gpu.mps.protocol import MpsPaths
from dra_driver.gpu.mps.supervisor import Supervisor
from dra_driver.gpu.nvml import sampling
from dra_driver.kube.api import Api
from dra_driver.kube.events import NodeEvents
from dra_driver.model.api.pool import GpuPool
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.names import DEFAULT_DRIVER
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import MIB
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.model.state.record import SuspendAction
from dra_driver.model.state.tenant import ShareReport
from dra_driver.node.config.cache import NodeCache
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.hardware import Hardware
from dra_driver.node.devices.mig_switches import MigSwitches
from dra_driver.node.limits.compute_throttler import ComputeThrottler
from dra_driver.node.limits.memory_meter import MemoryMeter
from dra_driver.node.prepare.preparer import ClaimPreparer
from dra_driver.node.store.limiter_checks import LimiterCheckStore
from dra_driver.planning.gpu.limiter_check import as_run_on
from dra_driver.planning.idle.gpus import with_requests
from dra_driver.planning.idle.obstacles import margin_mib
from dra_driver.planning.metrics.attribution import ProcessMemory
from dra_driver.planning.prepare import steps
from dra_driver.planning.prepare.cdi import cdi_kind, cdi_name
from dra_driver.sandbox.kubelet.runtime import resolve_cdi
from dra_driver.selftest.container import Container
from dra_driver.selftest.machine import MachineUnderTest
from dra_driver.selftest.outcome import FailedError, SkippedError
from dra_driver.selftest.processes import TimeLimit
from dra_driver.selftest.scheduling import NODE, allocated_claim, devices_of, pools_of
from dra_driver.system.clock import SYSTEM_CLOCK
from dra_driver.system.concurrency.waiting import wait_for

_START_SECONDS = 10


class _Api(Api):
    """Has claims and nothing else."""

    def __init__(self) -> None:
        self.clock = SYSTEM_CLOCK
        self.claims: dict[str, Object] = {}

    def get(self, path: str, **query: str) -> Object:
        return self.claims[path.rpartition("/")[2]]


class _NodeCache(NodeCache):
    def __init__(self, pools: list[GpuPool]) -> None:
        self._pools = pools

    def snapshot(self) -> tuple[dict[str, str], list[GpuPool]]:
        return {}, self._pools


class _UnchangedHardware(Hardware):
    def perform(self, step: steps.Step) -> None:
        if not isinstance(step.action, steps.StartDaemon | steps.StopDaemon | steps.SetLimits):
            raise DriverError(f"the plugin would change {step.gpu} by {step.action}, which needs --disruptive")
        super().perform(step)


def _nothing() -> None:
    pass


class Plugin(ExitStack):
    """For one GPU. At the end it unprepares its claims, and tells the machine what they left."""

    def __init__(
        self, machine: MachineUnderTest, gpu: Gpu, pool: dict[str, Any], limit: TimeLimit, *, may_change: bool
    ) -> None:
        """`pool` is a GPUPool's spec. If it is empty, the GPU has no pool."""
        super().__init__()
        self._machine = machine
        self._gpu = gpu
        self._limit = limit
        self._directory = Path(tempfile.mkdtemp(dir=machine.directory, prefix=""))
        self._settings = Settings(
            node=NODE,
            driver=DEFAULT_DRIVER,
            driver_roots=DriverRoots((machine.root,)),
            state_directory=self._directory,
            registry_directory=self._directory / "registry",
            cdi_directory=self._directory / "run/cdi",
            cap_ledgers=False,
        )
        if check := machine.limiter_checks.get(gpu.product_name):
            LimiterCheckStore(self._settings).save(gpu, as_run_on(gpu, check))
        self._api = _Api()
        self._mps = MpsPaths(self._directory)
        self._limiter = LimiterFiles(self._directory)
        kind = Hardware if may_change else _UnchangedHardware
        self._hardware = kind(machine.gpus, self._directory)
        pools = pools_of(pool)
        switches = MigSwitches(_nothing, SYSTEM_CLOCK)
        events = NodeEvents(self._api, _nothing)
        self._preparer = ClaimPreparer(
            self._settings, self._api, _NodeCache(pools), self._hardware, switches, events, _nothing, threading.Event()
        )
        self.devices = devices_of(machine.gpus.observe(gpu.uuid), pools)
        """Those that it would publish, by name."""
        self._containers: list[Container] = []
        self._throttler = ComputeThrottler(self._directory)
        self._meter = MemoryMeter(self._directory, self._memory_on)

    def start(self) -> None:
        self.callback(self._note_leftovers)
        self._run(self._throttler.run, self._throttler.called.set)
        self._run(self._meter.run, self._meter.review)

    def start_mps_supervisor(self) -> None:
        if not self._machine.root.find_program("nvidia-cuda-mps-control"):
            raise SkippedError("nvidia-cuda-mps-control is not installed")
        self._run(Supervisor(self._mps, self._settings.driver_roots, private_shm=False).run, _nothing)
        if not wait_for(self._mps.socket.exists, _START_SECONDS, every=0.01):
            raise FailedError("the MPS supervisor did not start")

    def share(self, memory_mib: int, compute: int = 0, *, config: Object | None = None) -> Container:
        return self.prepare([self._gpu.name], memory_mib=memory_mib, compute=compute, config=config)

    def whole(self, *, config: Object | None = None) -> Container:
        return self.prepare([self._gpu.name], config=config)

    def prepare(
        self, names: Sequence[str], *, memory_mib: int = 0, compute: int = 0, config: Object | None = None
    ) -> Container:
        """A claim for these devices, and a container that has the first."""
        uid = str(uuid.uuid4())
        for name in names:
            if name not in self.devices:
                raise FailedError(f"{name} is not among the devices that the plugin would publish")
        devices = [self.devices[name] for name in names]
        self._api.claims[uid] = allocated_claim(uid, devices, memory_mib, compute, config)
        self.callback(self._unprepare, uid)
        claim = self._preparer.prepare(NODE, uid, uid)
        self._throttler.called.set()
        self._meter.review()
        label = claim.results[0].label
        edits = resolve_cdi(self._settings.cdi_directory, [f"{cdi_kind(DEFAULT_DRIVER)}={cdi_name(uid, label)}"])
        node = f"/dev/nvidia{self._hardware.current_minor(self._gpu)}"
        if node not in edits["deviceNodes"]:
            raise FailedError(f"the CDI spec of {label} does not give {node}")
        with self._preparer.records.lock_gpus([self._gpu.uuid]):
            uses = self._preparer.records.load(self._gpu.uuid).claims[uid].uses
        device = next(self._hardware.uuid_of(use.ref) for use in uses if use.label == label)
        directory = Path(tempfile.mkdtemp(dir=self._directory, prefix=""))
        self._containers.append(self.enter_context(Container(directory, edits, device, self._limit)))
        return self._containers[-1]

    def ledger_mib(self, container: Container) -> int:
        return sum(ledger.memory_used(self._limiter.ledger(name)) for name in container.shares) // MIB

    def report(self, container: Container) -> ShareReport:
        (name,) = container.shares
        return ledger.report(self._limiter.ledger(name), SYSTEM_CLOCK.monotonic_ns())

    def suspend(self, container: Container) -> ShareReport:
        """Returns once its processes have acted on the request."""
        now = SYSTEM_CLOCK.monotonic_ns()
        actions: dict[str, SuspendAction] = dict.fromkeys(container.shares, "Suspend")
        margin = {"margin_mib": margin_mib(self._gpu)}
        self._preparer.converger.change_shares(self._gpu.uuid, lambda it: it.model_copy(update=margin))
        self._preparer.converger.change_shares(self._gpu.uuid, lambda it: with_requests(it, actions, {}, now))
        while any(each.heeded < now for each in self.report(container).processes):
            if self._limit.has_passed:
                raise FailedError(f"it was not suspended within {self._limit.seconds:.0f} s")
            SYSTEM_CLOCK.sleep(0.01)
        return self.report(container)

    def _memory_on(self, device: str) -> list[ProcessMemory]:
        """A process's session stands for its pod."""
        containers = (each for each in self._containers if each.device == device and each.shares)
        shares = {process.pid: container.shares for container in containers for process in container.processes}
        memory = []
        for process in self._machine.ask(self._gpu, sampling.holders):
            with suppress(KeyError, ProcessLookupError):
                memory.append(ProcessMemory(shares[os.getsid(process.pid)], process.memory_bytes or 0))
        return memory

    def _run(self, work: Callable[[threading.Event], None], wake: Callable[[], object]) -> None:
        stop = threading.Event()
        thread = threading.Thread(target=work, args=[stop], daemon=True)
        thread.start()
        self.callback(thread.join, _START_SECONDS)
        self.callback(wake)
        self.callback(stop.set)

    def _unprepare(self, uid: str) -> None:
        try:
            self._preparer.unprepare(uid)
        except (DriverError, OSError) as error:
            self._machine.leftovers.append(f"a claim that could not be unprepared ({error})")

    def _note_leftovers(self) -> None:
        kinds = {
            "CDI specs": self._preparer.specs.uids(),
            "a record": self._preparer.records.uuids(),
            "the limiter's files": self._limiter.names(),
            "an MPS daemon": self._mps.daemon_ids(),
        }
        self._machine.leftovers += [f"{kind} of {self._gpu.name}" for kind, left in kinds.items() if left]
