"""A simulated machine's state, read and changed in its file and not through NVML."""

import ctypes
import fcntl
import mmap
import os
import platform
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any, Literal

import pynvml

from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.gpu import ComputeMode, TimeSlice
from dra_driver.model.hardware.xids import FALLEN_OFF_THE_BUS, is_fatal
from dra_driver.sandbox.models import SimulatedGpu, models
from dra_driver.sandbox.paths import asset
from dra_driver.system.concurrency.locks import is_locked
from dra_driver.system.files import replace_file
from dra_driver.system.native import declared

DRIVER_VERSION = "580.95.05"
BOOT_ID = "proc/sys/kernel/random/boot_id"
_CUDA_VERSION = 13000
_CONTEXT_MIB = 256
_NO_REAL_PID = 1 << 22

_FUTEX = {"x86_64": 202, "aarch64": 98}
_FUTEX_WAKE = 1

FabricState = Literal["ready", "pending", "failed"]


class RecoveryAction(IntEnum):
    """nvmlDeviceGpuRecoveryAction_t."""

    NONE = 0
    GPU_RESET = 1
    NODE_REBOOT = 2
    DRAIN_P2P = 3
    DRAIN_AND_RESET = 4
    RECOVER_IMEX_DOMAIN = 5
    BUS_RESET = 6
    SYSTEM_REBOOT = 7


@cache
def _ffi() -> Any:
    return declared(asset("machine.h").read_text())


def _constant(name: str) -> int:
    return int(getattr(_ffi().dlopen(None), name))


def _text(characters: Any) -> str:
    return str(_ffi().string(characters).decode())


def pci_bus(index: int) -> int:
    return 0x10 + 0x0F * index


class Machine:
    def __init__(self, driver_root: Path) -> None:
        self.path = driver_root / "simulator.state"
        self.cuda_path = driver_root / "simulator.cuda"
        self._boot_id = driver_root / BOOT_ID

    def create(self, gpus: Sequence[SimulatedGpu], *, seed: str) -> None:
        """The same `seed` gives the same UUIDs."""
        described = [_describe(index, gpu, seed) for index, gpu in enumerate(gpus)]
        fields = {
            "format": _constant("SIM_FORMAT"),
            "gpu_count": len(gpus),
            "gpus": described,
            "driver_version": DRIVER_VERSION.encode(),
            "cuda_version": _CUDA_VERSION,
        }
        state = _ffi().new("struct sim_machine *", fields)
        self.path.write_bytes(_ffi().buffer(state))
        self.cuda_path.touch()  # libcuda lays it out
        self.cuda_path.chmod(0o666)

    @contextmanager
    def locked(self) -> Iterator[Any]:
        """The `struct sim_machine` of machine.h, which must not be used after the block."""
        with self.path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_size != _ffi().sizeof("struct sim_machine"):
                raise DriverError(f"{self.path} is from another version of the simulator; start the sandbox again")
            with mmap.mmap(file.fileno(), 0) as memory, _ffi().from_buffer(memory) as raw:
                machine = _ffi().cast("struct sim_machine *", raw)
                before = memory[:]
                try:
                    yield machine
                finally:
                    if memory[:] != before:
                        _announce_change(machine)

    def report(self) -> list[dict[str, Any]]:
        with self.locked() as machine:
            return [_report(index, machine.gpus[index]) for index in range(machine.gpu_count)]

    def instance_ids(self, gpu: int) -> list[int]:
        with self.locked() as machine:
            return [number for number, instance in enumerate(_gpu(machine, gpu).instances) if instance.serial]

    def memory_used(self, gpu_index: int) -> int:
        """The bytes that live processes hold through libcuda, in all of the GPU's partitions."""
        accounts = _ffi().new("struct sim_account[]", _constant("SIM_MAX_ACCOUNTS"))
        with self.cuda_path.open("rb") as file:
            file.readinto(_ffi().buffer(accounts))
            return sum(
                account.bytes
                for index, account in enumerate(accounts)
                if account.bytes and account.gpu == gpu_index and is_locked(file.fileno(), index)
            )

    def inject(self, call: str, *, code: int = 0, delay_ms: int = 0, gpu: int = -1, times: int = 1) -> None:
        """The next `times` calls of that NVML function wait, then fail with `code` unless it is 0."""
        with self.locked() as machine:
            fault = next(fault for fault in machine.faults if not fault.times)
            fault.call = call.encode() + b"\0"
            fault.gpu = gpu
            fault.code = code
            fault.delay_ms = delay_ms
            fault.times = times

    @contextmanager
    def client(
        self,
        gpu: int,
        kind: Literal["workload", "mps", "monitor"],
        instance: int = -1,
        *,
        memory_mib: int = 0,
        busy_percent: int = 0,
        pod_uid: str | None = None,
    ) -> Iterator[None]:
        """A process that holds the GPU, or the GPU instance with that id, until the block ends or a reboot."""
        with self.locked() as machine:
            boot = machine.boots
            clients = _gpu(machine, gpu).clients
            slot = next(slot for slot, client in enumerate(clients) if not client.kind)
            pid = _NO_REAL_PID + gpu * len(clients) + slot if pod_uid else os.getpid()
            if pod_uid:
                self._put_in_pod(pid, pod_uid)
            load = {"memory_mib": memory_mib, "busy_percent": busy_percent}
            clients[slot] = {"kind": _constant(f"SIM_{kind.upper()}"), "pid": pid, "instance": instance, **load}
        try:
            yield
        finally:
            with self.locked() as machine:
                if machine.boots == boot:
                    machine.gpus[gpu].clients[slot].kind = _constant("SIM_NO_CLIENT")

    def xid(
        self, gpu: int, number: int, *, instance: int = -1, action: int | str | None = None, pod_uid: str | None = None
    ) -> None:
        """`instance` is a GPU instance id. `action`, a RecoveryAction's number or name, overrides the usual one.

        With `pod_uid`, the kernel's log names a process of that pod.
        """
        if pod_uid:
            pid = 2 * _NO_REAL_PID + uuid.UUID(pod_uid).int % _NO_REAL_PID
            self._put_in_pod(pid, pod_uid)
            place = f"PCI:0000:{pci_bus(gpu):02x}:00" + (f" GPU-I:{instance:02}" if instance >= 0 else "")
            message = f"NVRM: Xid ({place}): {number}, pid={pid}, name=python3, Ch 00000008"
            with (self.path.parent / "dev/kmsg").open("a") as log:
                log.write(f"4,0,{time.monotonic_ns() // 1000},-;{message}\n")
        if action is None and instance < 0 and is_fatal(number, DRIVER_VERSION):
            action = RecoveryAction.NODE_REBOOT if number == FALLEN_OFF_THE_BUS else RecoveryAction.GPU_RESET
        if action is not None:
            action = RecoveryAction[action] if isinstance(action, str) else RecoveryAction(action)
        self._emit(gpu, pynvml.nvmlEventTypeXidCriticalError, number, instance, action)

    def ecc_error(self, gpu: int, *, double: bool = True) -> None:
        if double:
            self._emit(gpu, pynvml.nvmlEventTypeDoubleBitEccError, 0, -1, RecoveryAction.GPU_RESET)
        else:
            self._emit(gpu, pynvml.nvmlEventTypeSingleBitEccError, 0, -1, None)

    def lose(self, gpu: int) -> None:
        """It is still counted, but answers every call with GPU_IS_LOST."""
        with self.locked() as machine:
            _gpu(machine, gpu).lost = True

    def miscompute(self, gpu: int) -> None:
        """Until it recovers, kernels of processes that start from now on store words with one wrong bit."""
        with self.locked() as machine:
            _gpu(machine, gpu).flipped_bits = 1

    def set_context_size(self, gpu: int, mib: int) -> None:
        """For processes that start from now on."""
        with self.locked() as machine:
            _gpu(machine, gpu).context_mib = mib

    def recover(self, gpu: int) -> None:
        """No longer lost, and in need of no action. Its instances stay."""
        with self.locked() as machine:
            state = _gpu(machine, gpu)
            state.lost = False
            state.recovery_action = RecoveryAction.NONE
            state.flipped_bits = 0

    @contextmanager
    def hang(self, gpu: int = -1) -> Iterator[None]:
        """Calls on that GPU's handles, or with -1 all calls, block until the block ends or a reboot."""
        with self.locked() as machine:
            boot = machine.boots
            (machine if gpu == -1 else _gpu(machine, gpu)).hangs += 1
        try:
            yield
        finally:
            with self.locked() as machine:
                if machine.boots == boot:
                    (machine if gpu == -1 else machine.gpus[gpu]).hangs -= 1

    def reboot(self) -> None:
        """Only a GPU that needs a reset to switch MIG mode remembers that mode."""
        with self.locked() as machine:
            machine.boots += 1
            machine.unloaded = False
            _reset(machine)
            self._boot_id.parent.mkdir(parents=True, exist_ok=True)
            replace_file(self._boot_id, f"{uuid.uuid4()}\n")

    def set_fabric(self, state: FabricState) -> None:
        """It outlasts a reboot, so that a test can have a node come up before its fabric."""
        with self.locked() as machine:
            machine.fabric = _constant(f"SIM_FABRIC_{state.upper()}")

    def unload(self) -> None:
        """As rmmod does: refused while any client remains, and the GPUs forget what they would in a reboot."""
        with self.locked() as machine, self.path.open("rb") as state, self.cuda_path.open("rb") as cuda:
            before = machine.unloaded
            machine.unloaded = True
            clients = {
                "NVML": is_locked(state.fileno(), 0, even_shared=True),
                "CUDA": any(is_locked(cuda.fileno(), index) for index in range(_constant("SIM_MAX_ACCOUNTS"))),
                "a GPU": any(it.kind for gpu in machine.gpus[0 : machine.gpu_count] for it in gpu.clients),
            }
            if held := [name for name, is_held in clients.items() if is_held]:
                machine.unloaded = before
                raise DriverError(f"the module nvidia is in use: a process has {' and '.join(held)} open")
            _reset(machine)

    def load(self, version: str) -> None:
        with self.locked() as machine:
            machine.driver_version = version.encode() + b"\0"
            machine.unloaded = False

    @property
    def is_loaded(self) -> bool:
        with self.locked() as machine:
            return not machine.unloaded

    def _put_in_pod(self, pid: int, pod_uid: str) -> None:
        cgroup = self.path.parent / f"proc/{pid}/cgroup"
        cgroup.parent.mkdir(exist_ok=True)
        cgroup.write_text(f"0::/kubepods.slice/kubepods-pod{pod_uid.replace('-', '_')}.slice/main.scope\n")

    def _emit(self, gpu: int, kind: int, data: int, instance: int, action: int | None) -> None:
        """In one step, so that whoever hears the event also finds the action."""
        with self.locked() as machine:
            state = _gpu(machine, gpu)
            event = {"type": kind, "data": data, "gpu": gpu, "instance": instance}
            machine.events[machine.event_count % len(machine.events)] = event
            machine.event_count += 1
            if action is not None:
                state.recovery_action = action


def _announce_change(machine: Any) -> None:
    machine.changes = (machine.changes + 1) % (1 << 32)
    word = ctypes.c_void_p(int(_ffi().cast("uintptr_t", _ffi().addressof(machine, "changes"))))
    ctypes.CDLL(None).syscall(_FUTEX[platform.machine()], word, _FUTEX_WAKE, (1 << 31) - 1)


def _gpu(machine: Any, index: int) -> Any:
    if not 0 <= index < machine.gpu_count:
        raise DriverError(f"there is no GPU {index}; the machine has {machine.gpu_count}")
    return machine.gpus[index]


def _reset(machine: Any) -> None:
    machine.hangs = 0
    _clear(machine.faults, machine.events)
    for gpu in machine.gpus[0 : machine.gpu_count]:
        _clear(gpu.instances, gpu.clients)
        gpu.lost = gpu.flipped_bits = gpu.recovery_action = gpu.hangs = gpu.compute_mode = gpu.time_slice = 0
        gpu.persistence_mode = 0
        gpu.mig_mode = gpu.mig_pending = gpu.mig_pending if gpu.mig_needs_reset else gpu.mig_at_boot


def _clear(*arrays: Any) -> None:
    for array in arrays:
        memory = _ffi().buffer(array)
        memory[:] = bytes(len(memory))


def _describe(index: int, gpu: SimulatedGpu, seed: str) -> dict[str, Any]:
    model = models()[gpu.model]
    profiles = [
        [name.encode(), *numbers, engines, size, len(starts), starts]
        for name, *numbers, engines, size, starts in model.get("profiles", ())
    ]
    addressing = f"NVML_DEVICE_ADDRESSING_MODE_{model.get('addressing_mode')}"
    return {
        "model": gpu.model.encode(),
        "name": model["name"].encode(),
        "uuid": f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{seed}/{index}')}".encode(),
        "minor": index,
        "pci_bus": pci_bus(index),
        "pci_device_id": model["pci_device_id"],
        "architecture": getattr(pynvml, f"NVML_DEVICE_ARCH_{model['architecture']}"),
        "brand": getattr(pynvml, f"NVML_BRAND_{model['brand']}"),
        "cuda_major": model["compute_capability"][0],
        "cuda_minor": model["compute_capability"][1],
        "cuda_cores": model["cuda_cores"],
        "memory_mib": model.get("memory_mib", 0),
        "reserved_mib": model.get("reserved_mib", 0),
        "context_mib": model.get("context_mib", _CONTEXT_MIB),
        "addressing_mode": getattr(pynvml, addressing) if "addressing_mode" in model else -1,
        "has_time_slice": model.get("has_time_slice", True),
        "mig_needs_reset": model.get("mig_needs_reset", False),
        "mig_at_boot": gpu.mig,
        "has_encoder": model.get("has_encoder", False),
        "on_fabric": gpu.links == "nvswitch",
        "nvlink_group": {"nvswitch": 1, "nvlink": 2 + index // 2, None: 0}[gpu.links],
        "has_events": True,
        "has_recovery_action": True,
        "profile_count": len(profiles),
        "profiles": profiles,
        "mig_mode": gpu.mig,
        "mig_pending": gpu.mig,
    }


def _health(gpu: Any) -> str:
    if gpu.lost:
        return "lost"
    return RecoveryAction(gpu.recovery_action).name if gpu.recovery_action else "ok"


def _report(index: int, gpu: Any) -> dict[str, Any]:
    partitions = []
    for instance in sorted((each for each in gpu.instances if each.serial), key=lambda each: each.start):
        profile = gpu.profiles[instance.profile]
        place = {"profile": _text(profile.name), "start": instance.start, "size": profile.size}
        uuids: list[str | None] = [_text(compute.uuid) for compute in instance.computes if compute.serial]
        partitions += [place | {"uuid": each} for each in uuids or [None]]
    return {
        "index": index,
        "uuid": _text(gpu.uuid),
        "model": _text(gpu.model),
        "health": _health(gpu),
        "migMode": bool(gpu.mig_mode),
        "computeMode": ComputeMode(gpu.compute_mode).name,
        "timeSlice": TimeSlice(gpu.time_slice).label,
        "partitions": partitions,
    }
