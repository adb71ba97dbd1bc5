"""Checking the limiter on each model of GPU, on a thread that nothing waits for."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import structlog

from dra_driver.gpu.driver.device_nodes import DeviceNodes
from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.gpu.limiter.check import check_limiter
from dra_driver.kube.events import NodeEvents
from dra_driver.model.api.device import FAILED, NOT_RUN, PASSED, LimiterCheck
from dra_driver.model.common.errors import DriverError, one_line
from dra_driver.model.hardware.gpu import Gpu, Partition
from dra_driver.node.config.settings import Settings
from dra_driver.node.lifecycle.mode import PluginMode
from dra_driver.node.monitor.health_monitor import HealthResult
from dra_driver.node.prepare.preparer import ClaimPreparer
from dra_driver.node.store.limiter_verdicts import LimiterCheckStore
from dra_driver.planning.gpu.limiter_check import as_run_on, gpu_of, places_to_check, why_no_shares
from dra_driver.system.concurrency.backoff import Backoff

log = structlog.get_logger()

_FIRST_RETRY_POLLS = 30
_LONGEST_RETRY_SECONDS = 6 * 3600
_NO_PLACE = (
    "no GPU of this model is idle, healthy, and in the default compute mode or with a MIG partition; "
    "it runs by itself once one is"
)


class LimiterChecker:
    """One thread runs it, and any may call `offer` and `check_of`."""

    def __init__(
        self, settings: Settings, duty: PluginMode, events: NodeEvents, on_change: Callable[[], object]
    ) -> None:
        self._settings = settings
        self._duty = duty
        self._events = events
        self._on_change = on_change
        self._checks = LimiterCheckStore(settings)
        self._due = threading.Event()
        self._sightings: Sequence[HealthResult] = ()
        self._retries: dict[str, Backoff] = {}
        """By model, as the next is."""
        self._hindrances: dict[str, str] = {}

    def check_of(self, gpu: Gpu) -> LimiterCheck:
        check = self._checks.of(gpu)
        hindrance = self._hindrances.get(gpu.product_name)
        return check.model_copy(update={"message": hindrance}) if hindrance and check.result == NOT_RUN else check

    def offer(self, sightings: Sequence[HealthResult]) -> None:
        """The GPUs of the models whose shares have the limiter."""
        self._sightings = sightings
        self._due.set()

    def run(self, stop: threading.Event) -> None:
        while self._due.wait() and not stop.is_set():
            self._due.clear()
            by_model = defaultdict(list)
            for sighting in self._sightings:
                by_model[sighting.view.gpu.product_name].append(sighting)
            for sightings in by_model.values():
                if isinstance(claims := self._duty.current, ClaimPreparer) and not self._duty.leave:
                    self._look_after(claims, sightings, stop)

    def _look_after(self, claims: ClaimPreparer, sightings: Sequence[HealthResult], stop: threading.Event) -> None:
        gpu = sightings[0].view.gpu
        known = self._checks.of(gpu)
        if (known.result == PASSED and not known.profile) or self._retry_of(gpu, known).remaining:
            return
        places = places_to_check(each.view for each in sightings if each.is_understood and not each.conditions)
        # After a pass on a partition, only a whole GPU has more to tell.
        places = [each for each in places if known.result != PASSED or isinstance(each, Gpu)]
        place = next((each for each in places if _is_idle(claims, gpu_of(each))), None)
        if not place:
            self._note(gpu, _NO_PLACE)
        elif check := self._check(claims, place, stop):
            self._retry_of(gpu, known).failed()
            self._conclude(gpu, known, check)
        else:
            stop.wait(self._settings.poll_seconds)

    def _retry_of(self, gpu: Gpu, known: LimiterCheck) -> Backoff:
        if gpu.product_name not in self._retries:
            retry = Backoff(_FIRST_RETRY_POLLS * self._settings.poll_seconds, _LONGEST_RETRY_SECONDS)
            if known.result == FAILED:
                retry.failed()
            self._retries[gpu.product_name] = retry
        return self._retries[gpu.product_name]

    def _check(self, claims: ClaimPreparer, place: Gpu | Partition, stop: threading.Event) -> LimiterCheck | None:
        """None if it gave way, or had company."""
        gpu = gpu_of(place)
        duty = self._duty
        compute = place.compute if isinstance(place, Partition) else None

        def must_stop() -> bool:
            is_off_duty = stop.is_set() or duty.current is not claims or bool(duty.leave)
            return is_off_duty or claims.records.exists(gpu.uuid) or claims.gpus.check_lock.is_change_due()

        with claims.gpus.check_lock.checking():
            root = claims.gpus.nvml.root
            _make_missing_nodes(root, partitions=compute is not None)
            directory = self._settings.state_directory / "limiter-check"
            check = check_limiter(root, (compute or gpu).uuid, directory, must_stop=must_stop)
        return as_run_on(place, check) if check and _is_idle(claims, gpu) else None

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
            self._events.report("GPULimiterFailed", f"no new enforced shares: {why_no_shares(gpu, check)}")
        elif known.result == FAILED:
            message = f"the limiter works on {gpu.product_name} again, so shares are offered again"
            self._events.report("GPULimiterRecovered", message, warning=False)
        self._on_change()

    def _note(self, gpu: Gpu, hindrance: str) -> None:
        if self._hindrances.get(gpu.product_name) != hindrance:
            self._hindrances[gpu.product_name] = hindrance
            log.info("cannot check the limiter yet", model=gpu.product_name, reason=hindrance)
            self._on_change()


def _make_missing_nodes(root: DriverRoot, *, partitions: bool) -> None:
    """A container has only the device nodes that the host had when it started. If this fails, CUDA says so.

    A machine's own /dev is left alone, since a node that only root may open would keep its other users from CUDA.
    """
    own = DriverRoot(Path("/"), Path("/"))
    with suppress(DriverError, OSError):
        if root.is_seen_from_a_container():
            DeviceNodes(own).make_missing(partitions=partitions)


def _is_idle(claims: ClaimPreparer, gpu: Gpu) -> bool:
    """Another's process would count as the client's context, and could make either run fail."""
    try:
        is_busy = claims.gpus.ask(gpu.uuid, partial(claims.gpus.nvml.busy_instances, gpu.uuid))
    except DriverError:
        return False
    return not is_busy and not claims.records.exists(gpu.uuid)
