"""`dra-driver node`: the plugin's parts, put together."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import structlog

from dra_driver.gpu.mps.client import MpsClient
from dra_driver.gpu.mps.protocol import MpsPaths
from dra_driver.gpu.nvml.reader import Nvml
from dra_driver.gpu.smi import NvidiaSmi
from dra_driver.kube.api import Api
from dra_driver.kube.events import NodeEvents
from dra_driver.kube.publisher import Publisher
from dra_driver.node.config.pools import NodeCache
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.check_lock import CheckLock
from dra_driver.node.devices.gpus import Gpus, within_limit
from dra_driver.node.devices.hardware import Hardware
from dra_driver.node.devices.mig_switches import MigSwitches
from dra_driver.node.kubelet.health_stream import HealthStream
from dra_driver.node.kubelet.services import KubeletServices
from dra_driver.node.lifecycle.mode import PluginMode, Standby
from dra_driver.node.lifecycle.shutdown import Shutdown
from dra_driver.node.limits.compute_throttler import ComputeThrottler
from dra_driver.node.monitor.garbage_collector import GarbageCollector
from dra_driver.node.prepare.converge import Converger
from dra_driver.node.prepare.preparer import ClaimPreparer
from dra_driver.node.prepare.repair import RecordRebuilder
from dra_driver.node.prepare.spec_migration import migrate_specs
from dra_driver.node.prepare.specs import CdiSpecs
from dra_driver.node.publish.reconciler import NodeReconciler
from dra_driver.node.publish.rollout import Rollout
from dra_driver.node.status.collector import StatusCollector
from dra_driver.node.status.metrics import NodeMetrics
from dra_driver.node.store.records import RecordStore
from dra_driver.system import heap
from dra_driver.system.concurrency.serial_executor import SerialExecutor
from dra_driver.system.concurrency.thread_pool import finish_all_work
from dra_driver.system.concurrency.waiting import pass_on
from dra_driver.system.concurrency.workers import supervise
from dra_driver.system.serving.probes import Probes

log = structlog.get_logger()

_TURN_SECONDS = 0.0005  # after each system call, a prepare waits this long for a thread that is busy


def run_plugin(settings: Settings, stop: threading.Event) -> bool:
    """Stopping changes no GPU and leaves the slices, so that a successor carries on without a gap.

    True if the process must start afresh. Only that surely lets go of NVML, in which threads wait for events.
    """
    heap.use_one_arena()
    sys.setswitchinterval(_TURN_SECONDS)
    wake, doubt, stirred, review_due, called = (threading.Event() for _ in range(5))
    api = Api(settings.kubeconfig)
    pools = NodeCache(api, settings.node, wake.set, review_due.set)
    publisher = Publisher(api, wake.set, driver=settings.driver, node=settings.node)
    handover = Rollout(settings, api, wake.set)
    events = NodeEvents(api, wake.set)
    board = HealthStream()
    switches = MigSwitches(wake.set)
    starting = SerialExecutor(settings.hang_seconds)

    def open_gpus() -> ClaimPreparer:
        root = settings.driver_roots.find()
        nvml = within_limit(starting, "NVML", partial(Nvml, root, discover=False, heed_fabric=settings.heed_fabric))
        gpus = Gpus(nvml, settings.state_directory, settings.hang_seconds)
        gpus.discover_all()
        log.info("found GPUs", gpus=[str(gpu) for gpu in gpus.known], driver_root=str(root.host_path))
        mps = MpsClient(MpsPaths(settings.state_directory))
        hardware = Hardware(gpus, NvidiaSmi(root, gpus.is_any_away), mps)
        boot_id = settings.driver_roots.boot_id()
        records = RecordStore(settings.state_directory, boot_id, settings.spare_directory, events.report)
        specs = CdiSpecs(settings, root, hardware)
        converger = Converger(hardware, records, specs, switches)
        repair = RecordRebuilder(gpus, records, specs, events, doubt.set)
        return ClaimPreparer(
            settings,
            api,
            gpus,
            mps,
            pools,
            records,
            repair,
            converger,
            specs,
            switches,
            handover.hurry,
            doubt.set,
            events,
        )

    departure = Shutdown(settings, api)
    duty = PluginMode(settings, pools, departure, open_gpus)
    census = StatusCollector(settings, api, pools, duty, events, stirred.set)
    metrics = NodeMetrics(settings, api, census, lambda: isinstance(duty.current, Standby) and not duty.is_retired)

    @contextmanager
    def around_call(verb: str) -> Iterator[None]:
        with metrics.counting(verb):
            yield
        stirred.set()
        called.set()
        if duty.leave:
            review_due.set()

    services = KubeletServices(settings, duty, board, around_call)

    def why_not_ready() -> str | None:
        if isinstance(current := duty.current, Standby):
            # A fleet in which some nodes are another driver's must not fail every rollout.
            return None if current.for_other_driver or current.leave else str(current)
        if not (pools.synced and publisher.mirror.synced.is_set()):
            return "waiting for the API server"
        return None if services.accepted else "waiting for kubelet to register the plugin"

    def review() -> None:
        if duty.review(registered=services.in_place):
            wake.set()
        services.follow_duty()

    settings.state_directory.mkdir(parents=True, exist_ok=True)
    supervise("compute throttler", ComputeThrottler(settings.state_directory, called).run, stop)
    supervise("memory meter", census.meter.run, stop)
    pools.start()
    publisher.mirror.start()
    with Probes(settings.probe_address, why_not_ready) as probes, metrics.pages, services:
        census.usage_address = metrics.usage_address
        pools.wait_for_node()
        review()  # before upkeep, which would withdraw the slices of a plugin that is only starting
        migrate_specs(settings)  # once registered, since kubelet calls the earlier plugin until then
        upkeep = NodeReconciler(
            settings, api, pools, publisher, duty, departure, handover, events, board, wake, census, stirred
        )
        for background in (upkeep, GarbageCollector(settings, api, duty, events, doubt)):
            supervise(type(background).__name__, background.run, stop)
        pass_on(stop, review_due)
        while not duty.must_let_go:
            review_due.wait(settings.poll_seconds)
            review_due.clear()
            if stop.is_set():
                break
            review()
            heap.return_free_pages()
            probes.beat()
    with CheckLock(settings.state_directory).changing():  # its process too would keep NVIDIA's driver loaded
        return _end(is_for_good=stop.is_set())


def _end(*, is_for_good: bool) -> bool:
    if is_for_good:
        finish_all_work()
    log.info("stopped" if is_for_good else "letting go of NVIDIA's driver")
    return not is_for_good
