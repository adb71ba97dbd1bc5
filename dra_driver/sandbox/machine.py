"""A simulated machine's state, read and changed behind NVML's back."""

import fcntl
import mmap
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal

import pynvml
from cffi import FFI

from dra_driver.model.errors import DriverError
from dra_driver.model.gpu import ComputeMode, TimeSlice
from dra_driver.sandbox.assets import asset
from dra_driver.sandbox.models import SimulatedGpu, models
from dra_driver.system.locks import is_locked

DRIVER_VERSION = "580.95.05"
_CUDA_VERSION = 13000


@cache
def _ffi() -> Any:
    ffi = FFI()
    ffi.cdef(asset("machine.h").read_text())
    return ffi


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
                yield _ffi().cast("struct sim_machine *", raw)

    def report(self) -> list[dict[str, Any]]:
        with self.locked() as machine:
            return [_report(index, machine.gpus[index]) for index in range(machine.gpu_count)]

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
            fault.gpu, fault.code, fault.delay_ms, fault.times = gpu, code, delay_ms, times

    @contextmanager
    def client(self, gpu: int, kind: Literal["workload", "monitor"], instance: int = -1) -> Iterator[None]:
        """A process that holds the GPU, or the GPU instance with that id, until the block ends."""
        with self.locked() as machine:
            clients = machine.gpus[gpu].clients
            slot = next(slot for slot, client in enumerate(clients) if not client.kind)
            clients[slot] = {"kind": _constant(f"SIM_{kind.upper()}"), "pid": os.getpid(), "instance": instance}
        try:
            yield
        finally:
            with self.locked() as machine:
                machine.gpus[gpu].clients[slot].kind = _constant("SIM_NO_CLIENT")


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
        "memory_mib": model.get("memory_mib", 0),
        "addressing_mode": getattr(pynvml, addressing) if "addressing_mode" in model else -1,
        "has_time_slice": model.get("has_time_slice", True),
        "mig_needs_reset": model.get("mig_needs_reset", False),
        "profile_count": len(profiles),
        "profiles": profiles,
        "mig_mode": gpu.mig,
        "mig_pending": gpu.mig,
    }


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
        "migMode": bool(gpu.mig_mode),
        "computeMode": ComputeMode(gpu.compute_mode).name,
        "timeSlice": TimeSlice(gpu.time_slice).label,
        "partitions": partitions,
    }
