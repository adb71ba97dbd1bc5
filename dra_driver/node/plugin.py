"""`dra-driver node`: all of the plugin's parts and threads, put together."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from dra_driver.gpu.nvml.reader import Nvml
from dra_driver.kube.api import Api
from dra_driver.kube.claims import allocated_gpus
from dra_driver.kube.events import NodeEvents
from dra_driver.kube.publisher import Publisher
from dra_driver.node.config.cache import NodeCache
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.check_lock import CheckLock
from dra_driver.node.devices.gpus import Gpus, within_limit
from dra_driver.node.devices.hardware import Hardware
from dra_driver.node.devices.mig_switches import MigSwitches
from dra_driver.node.kubelet.dra_service import DraService
from dra_driver.node.kubelet.health_stream import HealthStream
from dra_driver.node.kubelet.services import KubeletServices
from dra_driver.node.lifecycle.mode import Active, PluginMode, Standby
from dra_driver.node.limits.compute_throttler import ComputeThrottler
from dra_driver.node.limits.suspend_checker import SuspendChecker
from dra_driver.node.limits.suspender import Suspender
from dra_driver.node.limits.suspension_events import SuspensionEvents
from dra_driver.node.monitor.detacher import Detacher
from dra_driver.node.monitor.garbage_collector import GarbageCollector
from dra_driver.node.monitor.health_monitor import HealthMonitor
from dra_driver.node.monitor.limiter_checker import LimiterChecker
from dra_driver.node.monitor.resetter import Resetter
from dra_driver.node.prepare.preparer import ClaimPreparer
from dra_driver.node.prepare.specs import migrate_specs
from dra_driver.node.publish.reconciler import NodeReconciler
from dra_driver.node.publish.rollout import Rollout
from dra_driver.node.publish.slices import SliceBuilder
from dra_driver.node.status.collector import StatusCollector
from dra_driver.node.status.metrics import NodeMetrics
from dra_driver.node.status.writer import StatusWriter
from dra_driver.node.store.resets import ResetStore
from dra_driver.system import heap
from dra_driver.system.clock import SYSTEM_CLOCK, Clock
from dra_driver.system.concurrency.locks import Locks
from dra_driver.system.concurrency.serial_executor import SerialExecutor
from dra_driver.system.concurrency.thread_pool import finish_all_work
from dra_driver.system.concurrency.waiting import pass_on
from dra_driver.system.concurrency.workers import Work, Worker, supervise
from dra_driver.system.logs import log
from dra_driver.system.serving.probes import Probes

_TURN_SECONDS = 0.0005  # after each system call, a prepare waits this long for a thread that is busy
_SETTLE_SECONDS = 1


class NodePlugin:
    """Each of the `_due` events has a thread do its work before its next poll."""

    def __init__(self, settings: Settings, stop: threading.Event, clock: Clock = SYSTEM_CLOCK) -> None:
        self._settings = settings
        self._stop = stop
        self._clock = clock
        self._reconcile_due = threading.Event()
        self._reconcile_due_soon = threading.Event()
        """For a change to the node's claims or pods, which is less urgent."""
        self._review_due = threading.Event()
        self._scan_due = threading.Event()
        wake = self._reconcile_due.set
        self._api = api = Api(settings.kubeconfig, clock=clock)
        self._cache = cache = NodeCache(api, settings.node, wake, self._review_due.set)
        self._events = events = NodeEvents(api, wake)
        self._publisher = publisher = Publisher(api, wake, driver=settings.driver, node=settings.node)
        self._rollout = Rollout(settings, api, wake)
        self._switches = MigSwitches(wake, clock)
        self._nvml_opener = SerialExecutor(settings.hang_seconds)
        self._throttler = ComputeThrottler(settings.state_directory, clock)
        self._mode = mode = PluginMode(settings, api, cache, self._activate)
        self._collector = collector = StatusCollector(settings, api, cache, mode, events, self._reconcile_due_soon.set)
        self._metrics = NodeMetrics(settings, api, collector, mode)
        health = HealthStream(clock)
        self._services = KubeletServices(settings, mode, health, DraService(settings.driver, mode, self._track))
        self._writer = writer = StatusWriter(settings, api, cache, mode, collector, wake)
        builder = SliceBuilder(settings, cache, self._rollout, self._switches, collector, writer.devices)
        reconciler = NodeReconciler(
            settings, api, cache, mode, builder, publisher, events, health, self._reconcile_due, writer.due.set
        )
        works: dict[str, Work] = {
            "billing reporter": collector.billing.run,
            "health monitor": reconciler.check_gpus,
            "spec follower": reconciler.follow_specs,
            "partition watcher": self._collector.partitions.run,
            "reconcile delay": self._reconcile_soon,
            "status writer": writer.run,
            "slice writer": reconciler.write,
        }
        self._publishing_workers = [Worker(name, work, stop, clock) for name, work in works.items()]

    def run(self) -> bool:
        """Stopping changes no GPU and leaves the slices, so that a successor carries on without a gap.

        True if the process must start afresh. Only that surely closes NVML, in which threads wait for events.
        """
        settings = self._settings
        heap.use_one_arena()
        sys.setswitchinterval(_TURN_SECONDS)
        settings.state_directory.mkdir(parents=True, exist_ok=True)
        self._start("compute throttler", self._throttler.run)
        self._start("memory meter", self._collector.meter.run)
        self._cache.start()
        self._publisher.informer.start()
        probes = Probes(settings.probe_address, self._why_not_ready, self._clock)
        with probes, self._metrics.pages, self._services:
            self._collector.usage_address = self._metrics.usage_address
            self._cache.wait_for_node()
            self._review_mode()  # before the reconciler, which would withdraw the slices of a plugin that is starting
            migrate_specs(settings)  # once registered, since kubelet calls the earlier plugin until then
            self._start("publisher", self._publish)
            self._start("garbage collector", self._collect_garbage)
            pass_on(self._stop, self._review_due)
            while not self._mode.must_close_nvml:
                self._clock.wait(self._review_due, settings.poll_seconds)
                self._review_due.clear()
                if self._stop.is_set():
                    break
                self._review_mode()
                heap.return_free_pages()
                probes.beat()
        self._collector.billing.finish()
        with CheckLock(settings.state_directory).changing():  # its process too would keep NVIDIA's driver loaded
            is_for_good = self._stop.is_set()
            if is_for_good:
                self._writer.withdraw_reboot_request()
                finish_all_work()
            log.info("stopped" if is_for_good else "letting go of NVIDIA's driver")
            return not is_for_good

    def _activate(self) -> Active:
        settings = self._settings
        events = self._events
        wake = self._reconcile_due.set
        root = settings.driver_roots.find()
        resets = ResetStore(settings)
        attach = not resets.detached()
        open_nvml = partial(Nvml, root, discover=False, heed_fabric=settings.wait_for_fabric, attach=attach)
        nvml = within_limit(self._nvml_opener, "NVML", open_nvml)
        gpus = Gpus(nvml, settings.state_directory, settings.hang_seconds, partial(resets.detached_indices, nvml.count))
        gpus.discover_all()
        log.info("found GPUs", gpus=[str(gpu) for gpu in gpus.known], driver_root=str(root.host_path))
        hardware = Hardware(gpus, settings.state_directory)
        preparer = ClaimPreparer(
            settings,
            self._api,
            self._cache,
            hardware,
            self._switches,
            events,
            self._rollout.on_release,
            self._scan_due,
            self._collector.billing.prepared,
            self._collector.billing.unprepared,
        )
        records = preparer.records
        garbage_collector = GarbageCollector(
            settings,
            self._api,
            gpus,
            hardware.mps,
            records,
            preparer.rebuilder,
            preparer.converger,
            preparer.specs,
            events,
            cdi_ids_in_pods=self._mode.detector.cdi_ids_in_pods,
            adopt=preparer.adopt,
            on_release=self._rollout.on_release,
            scan_due=self._scan_due,
        )
        monitor = HealthMonitor(
            settings, self._cache, gpus, records, preparer.rebuilder, preparer.converger, events, wake, self._clock
        )
        checker = LimiterChecker(settings, gpus, records, events, self._may_check_limiter, wake, self._clock)
        if settings.check_limiter:
            self._start("limiter checker", checker.run)
        resetter = Resetter(settings, gpus, resets, events, self._clock)
        allocated = partial(allocated_gpus, self._api, settings.node, settings.driver, settings.pool_names)
        detacher = Detacher(gpus, records, resets, resetter, allocated, self._note_detachment)
        with suppress(OSError):  # the plugin must start on a full disk too
            detacher.correct_indices()
        suspender = Suspender(
            self._cache,
            gpus,
            records,
            preparer.converger,
            hardware.limiter,
            SuspendChecker(settings, gpus, records, events, self._may_check_limiter, wake, self._clock),
            SuspensionEvents(events, self._clock),
            self._reconcile_due_soon.set,
            self._clock,
        )
        self._collector.meter.on_request = suspender.notify
        self._start("suspender", suspender.run)
        return Active(gpus, preparer, monitor, garbage_collector, checker, detacher, suspender)

    def _note_detachment(self) -> None:
        self._review_due.set()
        self._reconcile_due.set()

    def _publish(self, _stop: threading.Event) -> None:
        """Of two plugins that overlap in an upgrade, the second begins when the first has written its last slice."""
        with Locks(self._settings.state_directory / "locks").hold(["upkeep"]):  # earlier releases take it by this name
            self._collector.pods.start()
            for worker in self._publishing_workers:
                if not worker.ident:  # a failed run may have started some
                    worker.start()
            self._publishing_workers[-1].join()

    def _start(self, name: str, work: Work) -> None:
        supervise(name, work, self._stop, self._clock)

    def _review_mode(self) -> None:
        if self._mode.review(registered=self._services.in_place):
            self._reconcile_due.set()
        self._services.follow_mode()

    def _collect_garbage(self, stop: threading.Event) -> None:
        while not stop.is_set():
            current = self._mode.current
            if isinstance(current, Active):
                current.garbage_collector.collect()
            else:
                self._scan_due.set()  # another driver may get kubelet's calls meanwhile
            self._clock.wait(stop, self._settings.poll_seconds)

    def _reconcile_soon(self, stop: threading.Event) -> None:
        """A little later, so that a rush of claims costs few health checks, and none holds up the first claim."""
        delay = min(_SETTLE_SECONDS, self._settings.poll_seconds)
        while self._reconcile_due_soon.wait() and not self._clock.wait(stop, delay):
            self._reconcile_due_soon.clear()
            self._reconcile_due.set()

    @contextmanager
    def _track(self, verb: str) -> Iterator[None]:
        with self._metrics.counting(verb):
            yield
        self._reconcile_due_soon.set()
        self._throttler.called.set()
        if self._mode.request:
            self._review_due.set()

    def _may_check_limiter(self) -> bool:
        return isinstance(self._mode.current, Active) and not (self._mode.request or self._stop.is_set())

    def _why_not_ready(self) -> str | None:
        current = self._mode.current
        if isinstance(current, Standby):
            # A fleet in which some nodes are another driver's must not fail every rollout.
            return None if current.for_other_driver or current.request else str(current)
        if not (self._cache.synced and self._publisher.informer.synced.is_set()):
            return "waiting for the API server"
        return None if self._services.accepted else "waiting for kubelet to register the plugin"
