"""Checking that a process can be suspended and resumed, on each model of GPU whose pool suspends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from dra_driver.gpu.driver.device_nodes import make_missing_nodes
from dra_driver.gpu.limiter.check import check_suspending
from dra_driver.kube.events import NodeEvents
from dra_driver.model.api.device import FAILED, NOT_RUN, PASSED, LimiterCheck
from dra_driver.model.common.errors import one_line
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.gpus import Gpus
from dra_driver.node.store.limiter_checks import SuspendCheckStore
from dra_driver.node.store.records import RecordStore
from dra_driver.planning.idle.gpus import CHECK_ROOM_MIB, SuspendingGpu, place_to_check
from dra_driver.planning.idle.obstacles import why_not_this_model
from dra_driver.system.clock import Clock
from dra_driver.system.concurrency.backoff import Backoff
from dra_driver.system.concurrency.serial_executor import run_aside
from dra_driver.system.logs import log

_FIRST_RETRY_POLLS = 30
_LONGEST_RETRY_SECONDS = 6 * 3600
_NO_PLACE = f"no GPU of this model is idle, or has {CHECK_ROOM_MIB}Mi to spare; it runs by itself once one does"


@dataclass
class SuspendChecker:
    """One thread calls `consider`, and any may call `check_of`."""

    settings: Settings
    gpus: Gpus
    records: RecordStore
    events: NodeEvents
    may_check: Callable[[], bool]
    on_change: Callable[[], object]
    clock: Clock

    def __post_init__(self) -> None:
        self._checks = SuspendCheckStore(self.settings)
        self._is_running = False
        self._retries: dict[str, Backoff] = {}
        """By model, as the next is."""
        self._obstacles: dict[str, str] = {}

    def check_of(self, gpu: Gpu) -> LimiterCheck:
        check = self._checks.in_force(gpu)
        obstacle = why_not_this_model(gpu) or self._obstacles.get(gpu.product_name)
        return check.model_copy(update={"message": obstacle}) if obstacle and check.result == NOT_RUN else check

    def consider(self, gpus: Sequence[SuspendingGpu]) -> None:
        """Begins a check that is due, on another thread."""
        for model, gpu in {each.view.gpu.product_name: each.view.gpu for each in gpus if each.spec.suspends}.items():
            first = _FIRST_RETRY_POLLS * self.settings.poll_seconds
            retry = self._retries.setdefault(model, Backoff(first, _LONGEST_RETRY_SECONDS, self.clock))
            is_due = self._checks.of(gpu).result != PASSED and not (why_not_this_model(gpu) or retry.remaining)
            if self._is_running or not (is_due and self.may_check()):
                continue
            if place := place_to_check([each for each in gpus if each.view.gpu.product_name == model]):
                self._is_running = True
                run_aside(partial(self._run, place))
            else:
                self._note(gpu, _NO_PLACE)

    def _run(self, place: SuspendingGpu) -> None:
        gpu = place.view.gpu
        try:
            if check := self._check(place):
                self._retries[gpu.product_name].failed()
                self._conclude(gpu, check)
        except OSError as error:
            self._note(gpu, one_line(f"its result cannot be stored: {error}; check the node's disk"))
        finally:
            self._is_running = False

    def _check(self, place: SuspendingGpu) -> LimiterCheck | None:
        """None if it has made way for a claim."""
        uuid = place.view.gpu.uuid
        with self.records.lock_gpus([uuid]):
            version = self.records.version(uuid)
            if self.records.load(uuid) != place.view.record:
                return None

        def must_stop() -> bool:
            has_changed = self.records.version(uuid) != version
            return has_changed or not self.may_check() or self.gpus.check_lock.is_change_due()

        with self.gpus.check_lock.checking():
            root = self.gpus.nvml.root
            make_missing_nodes(root, partitions=False)
            return check_suspending(root, uuid, self.settings.state_directory / "limiter-check", must_stop=must_stop)

    def _conclude(self, gpu: Gpu, check: LimiterCheck) -> None:
        if check.result == NOT_RUN:
            self._note(gpu, check.message or "")
            return
        self._checks.save(gpu, check)
        log.info("checked suspending", model=gpu.product_name, result=check.result)
        if check.result == FAILED:
            message = f"nothing is suspended on {gpu.product_name}, since a test process failed: {check.message}"
            self.events.report("GPUSuspendCheckFailed", message)
        self.on_change()

    def _note(self, gpu: Gpu, obstacle: str) -> None:
        if self._obstacles.get(gpu.product_name) != obstacle:
            self._obstacles[gpu.product_name] = obstacle
            log.info("cannot check suspending yet", model=gpu.product_name, reason=obstacle)
            self.on_change()
