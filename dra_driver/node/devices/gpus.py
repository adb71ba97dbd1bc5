"""The node's GPUs, reached so that a call which hangs holds up only its own."""

import threading
from collections.abc import Callable, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from dra_driver.gpu.nvml.reader import Nvml
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.gpu import Gpu, GpuState
from dra_driver.model.state.health import GpuAwayError, GpuLostError, HealthCondition
from dra_driver.node.devices.check_lock import CheckLock
from dra_driver.system.concurrency.locks import Locks
from dra_driver.system.concurrency.serial_executor import SerialExecutor, StuckError

_T = TypeVar("_T")


def within_limit(executor: SerialExecutor, subject: object, call: Callable[[], _T]) -> _T:
    try:
        return executor.run(call)
    except StuckError:
        raise GpuAwayError(
            f"{subject} does not answer: a call to NVIDIA's driver hangs; "
            "it is used again when that returns, and otherwise needs a reboot of the node"
        ) from None


class Gpus:
    def __init__(
        self, nvml: Nvml, state_directory: Path, hang_seconds: float, detached: Callable[[], Set[int]] = frozenset
    ) -> None:
        """`detached` gives the indices of the GPUs that must be left alone."""
        self.nvml = nvml
        self._detached = detached
        self._seconds = hang_seconds
        self._locks = Locks(state_directory / "locks")
        self.check_lock = CheckLock(state_directory)
        self._executors: dict[str, SerialExecutor] = {}
        self._executors_lock = threading.Lock()
        self._away: set[str] = set()
        self.conditions: dict[str, tuple[HealthCondition, ...]] = {}
        """By UUID, as the health monitor last found them."""

    @property
    def known(self) -> list[Gpu]:
        """Those that have answered at some time since the plugin started."""
        return self.nvml.gpus

    @property
    def unknown_indices(self) -> list[int]:
        return sorted(set(range(self.nvml.count)) - {gpu.index for gpu in self.known})

    @property
    def sought_indices(self) -> list[int]:
        unknown = self.unknown_indices
        return sorted(set(unknown) - self._detached()) if unknown else []

    @property
    def hung_seconds(self) -> float:
        """For how long a call to NVIDIA's driver has been overdue, or 0."""
        with self._executors_lock:
            return max((each.overdue_seconds for each in self._executors.values()), default=0)

    def is_any_away(self) -> bool:
        return bool(self._away or self.unknown_indices)

    def discover_all(self) -> None:
        """What fails is left to later tries."""
        with ThreadPoolExecutor(self.nvml.count or 1) as threads:
            for attempt in [threads.submit(self.discover, index) for index in self.sought_indices]:
                with suppress(DriverError):
                    attempt.result()

    def discover(self, index: int) -> Gpu:
        return within_limit(self._executor(f"index-{index}"), f"GPU {index}", partial(self.nvml.discover, index))

    def about_several(self, call: Callable[[], _T]) -> _T:
        """On an executor of its own, so that one GPU which hangs makes no other seem to."""
        return within_limit(self._executor("several"), "one of the GPUs", call)

    def ask(self, uuid: str, call: Callable[[], _T]) -> _T:
        """Raises GpuAwayError for a call that hangs, and at once for all later ones until it returns."""
        for gpu in self.known:
            if gpu.uuid == uuid:
                return within_limit(self._executor(uuid), gpu, call)
        raise GpuLostError(f"NVML does not show {uuid}; check it with nvidia-smi")

    def observe(self, uuid: str) -> GpuState:
        """Raises GpuAwayError, whatever NVML says: a GPU that has failed does not always say that it is lost."""
        try:
            state = self.ask(uuid, partial(self.nvml.observe, uuid))
        except DriverError as error:
            self._away.update(gpu.uuid for gpu in self.known if gpu.uuid == uuid)
            raise error if isinstance(error, GpuAwayError) else GpuAwayError(str(error)) from None
        self._away.discard(uuid)
        return state

    def busy_instances(self, uuid: str) -> Set[int | None]:
        return self.ask(uuid, partial(self.nvml.busy_instances, uuid))

    def _executor(self, name: str) -> SerialExecutor:
        """A change that was given up on may still happen, so no other plugin may judge the GPU until it has ended."""
        with self._executors_lock:
            if name not in self._executors:
                self._executors[name] = SerialExecutor(self._seconds, partial(self._locks.hold, [f"nvml/{name}"]))
            return self._executors[name]
