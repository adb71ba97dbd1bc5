"""Checking the limiter on each model of GPU, on a thread that nothing waits for."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from dra_driver.gpu.driver.device_nodes import make_missing_nodes
from dra_driver.gpu.limiter.check import check_limiter
from dra_driver.kube.events import NodeEvents
from dra_driver.model.api.device import FAILED, NOT_RUN, PASSED, LimiterCheck
from dra_driver.model.common.errors import DriverError, one_line
from dra_driver.model.hardware.gpu import Gpu, Partition
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.gpus import Gpus
from dra_driver.node.monitor.health_monitor import HealthResult
from dra_driver.node.store.limiter_checks import LimiterCheckStore
from dra_driver.node.store.records import RecordStore
from dra_driver.planning.gpu.limiter_check import as_run_on, gpu_of, places_to_check, why_no_shares
from dra_driver.system.clock import Clock
from dra_driver.system.concurrency.backoff import Backoff
from dra_driver.system.logs import log

_FIRST_RETRY_POLLS = 30
_LONGEST_RETRY_SECONDS = 6 * 3600
_NO_PLACE = (
    "no GPU of this model is idle, healthy, and in the default compute mode or with a MIG partition; "
    "it runs by itself once one is"
)


@dataclass
class LimiterChecker:
    """One thread runs it, and any may call `offer` and `check_of`. It does nothing until `offer` is called."""

    settings: Settings
    gpus: Gpus
    records: RecordStore
    events: NodeEvents
    may_check: Callable[[], bool]
    on_change: Callable[[], object]
    clock: Clock

    def __post_init__(self) -> None:
        self._checks = LimiterCheckStore(self.settings)
        self._due = threading.Event()
        self._results: Sequence[HealthResult] = ()
        self._retries: dict[str, Backoff] = {}
        """By model, as the next is."""
        self._obstacles: dict[str, str] = {}

    def check_of(self, gpu: Gpu) -> LimiterCheck:
        check = self._checks.of(gpu)
        obstacle = self._obstacles.get(gpu.product_name)
        return check.model_copy(update={"message": obstacle}) if obstacle and check.result == NOT_RUN else check

    def offer(self, results: Sequence[HealthResult]) -> None:
        """The GPUs of the models whose shares have the limiter."""
        self._results = results
        self._due.set()

    def run(self, stop: threading.Event) -> None:
        while self._due.wait() and not stop.is_set():
            self._due.clear()
            by_model = defaultdict(list)
            for result in self._results:
                by_model[result.view.gpu.product_name].append(result)
            for results in by_model.values():
                if self.may_check():
                    self._check_model(results, stop)

    def _check_model(self, results: Sequence[HealthResult], stop: threading.Event) -> None:
        gpu = results[0].view.gpu
        known = self._checks.of(gpu)
        if (known.result == PASSED and not known.profile) or self._retry_of(gpu, known).remaining:
            return
        places = places_to_check(each.view for each in results if each.is_known and not each.conditions)
        # After a pass on a partition, only a whole GPU has more to tell.
        places = [each for each in places if known.result != PASSED or isinstance(each, Gpu)]
        place = next((each for each in places if self._is_idle(gpu_of(each))), None)
        if not place:
            self._note(gpu, _NO_PLACE)
        elif check := self._check(place, stop):
            self._retry_of(gpu, known).failed()
            self._conclude(gpu, known, check)
        else:
            self.clock.wait(stop, self.settings.poll_seconds)

    def _retry_of(self, gpu: Gpu, known: LimiterCheck) -> Backoff:
        if gpu.product_name not in self._retries:
            retry = Backoff(_FIRST_RETRY_POLLS * self.settings.poll_seconds, _LONGEST_RETRY_SECONDS, self.clock)
            if known.result == FAILED:
                retry.failed()
            self._retries[gpu.product_name] = retry
        return self._retries[gpu.product_name]

    def _check(self, place: Gpu | Partition, stop: threading.Event) -> LimiterCheck | None:
        """None if it was stopped, or if another process used the GPU meanwhile."""
        gpu = gpu_of(place)
        compute = place.compute if isinstance(place, Partition) else None

        def must_stop() -> bool:
            is_over = stop.is_set() or not self.may_check()
            return is_over or self.records.exists(gpu.uuid) or self.gpus.check_lock.is_change_due()

        with self.gpus.check_lock.checking():
            root = self.gpus.nvml.root
            make_missing_nodes(root, partitions=compute is not None)
            directory = self.settings.state_directory / "limiter-check"
            check = check_limiter(root, (compute or gpu).uuid, directory, must_stop=must_stop)
        return as_run_on(place, check) if check and self._is_idle(gpu) else None

    def _is_idle(self, gpu: Gpu) -> bool:
        """Another's process would count as the client's context, and could make either run fail."""
        with suppress(DriverError):
            return not self.gpus.busy_instances(gpu.uuid) and not self.records.exists(gpu.uuid)
        return False

    def _conclude(self, gpu: Gpu, known: LimiterCheck, check: LimiterCheck) -> None:
        if check.result == NOT_RUN:
            self._note(gpu, check.message or "")
            return
        try:
            self._checks.save(gpu, check)
        except OSError as error:
            self._note(gpu, one_line(f"its result cannot be stored: {error}; check the node's disk"))
            return
        log.info("checked the limiter", model=gpu.product_name, result=check.result, context_mib=check.context_mib)
        if check.result == FAILED:
            self.events.report("GPULimiterFailed", f"no new enforced shares: {why_no_shares(gpu, check)}")
        elif known.result == FAILED:
            message = f"the limiter works on {gpu.product_name} again, so shares are offered again"
            self.events.report("GPULimiterRecovered", message, warning=False)
        self.on_change()

    def _note(self, gpu: Gpu, obstacle: str) -> None:
        if self._obstacles.get(gpu.product_name) != obstacle:
            self._obstacles[gpu.product_name] = obstacle
            log.info("cannot check the limiter yet", model=gpu.product_name, reason=obstacle)
            self.on_change()
