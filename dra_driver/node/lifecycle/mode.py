"""Whether the plugin is active on its node's GPUs, or stands by."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from dra_driver.gpu.driver.device_nodes import DeviceNodes
from dra_driver.gpu.mps.client import MpsClient
from dra_driver.gpu.mps.protocol import MpsPaths
from dra_driver.kube.api import Api
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.names import IN_USE_LABEL
from dra_driver.model.kube.claim import is_uid
from dra_driver.node.config.cache import NodeCache
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.gpus import Gpus
from dra_driver.node.lifecycle.driver_detector import DriverDetector
from dra_driver.node.lifecycle.shutdown import Shutdown
from dra_driver.node.limits.suspender import Suspender
from dra_driver.node.monitor.detacher import Detacher
from dra_driver.node.monitor.garbage_collector import GarbageCollector
from dra_driver.node.monitor.health_monitor import HealthMonitor
from dra_driver.node.monitor.limiter_checker import LimiterChecker
from dra_driver.node.prepare.converge import stop_unwanted_daemons
from dra_driver.node.prepare.preparer import ClaimPreparer
from dra_driver.node.prepare.specs import remove_spec
from dra_driver.node.store.records import RecordStore
from dra_driver.planning.gpu.shutdown_request import ShutdownRequest, requested_shutdown
from dra_driver.planning.recovery.other_drivers import reasons_to_yield, without_pods
from dra_driver.system.logs import log

# Another driver that restarts, or whose kubelet does, is out of sight for a while.
_QUIET_POLLS = 3
# After a reboot it may start long after this plugin.
_QUIET_POLLS_AT_START = 30
_MAY_RETURN = "another driver had this node until lately; waiting to see that it stays away"


@dataclass(frozen=True, eq=False)
class Active:
    """The parts of the plugin that exist once it has opened NVML."""

    gpus: Gpus
    preparer: ClaimPreparer
    health_monitor: HealthMonitor
    garbage_collector: GarbageCollector
    limiter_checker: LimiterChecker
    detacher: Detacher
    suspender: Suspender


@dataclass(frozen=True)
class Standby:
    """The plugin answers kubelet without touching a GPU."""

    reasons: tuple[str, ...]
    for_other_driver: bool = False
    """The node is another driver's, which is no fault of this plugin's."""
    name_taken: bool = False
    """Another plugin serves under this driver's name, so kubelet's calls and the other slices are for that one."""
    request: ShutdownRequest | None = None
    """The Node's labels ask for this."""

    def __str__(self) -> str:
        return "the GPU driver stands by: " + "; and ".join(map(without_pods, self.reasons))


@dataclass
class PluginMode:
    settings: Settings
    api: Api
    cache: NodeCache
    activate: Callable[[], Active]
    """Raises DriverError for as long as NVIDIA's driver is not there. It succeeds at most once."""

    def __post_init__(self) -> None:
        self.detector = DriverDetector(self.settings)
        self.shutdown = Shutdown(self.settings, self.api)
        self._active: Active | None = None
        self._other_driver_seen = self.settings.state_directory / "rival-seen"
        self._yield_until = self._name_taken_until = 0.0
        if self._other_driver_seen.exists():
            self._yield_until = self.api.clock.monotonic() + _QUIET_POLLS_AT_START * self.settings.poll_seconds
        self._last: Active | Standby | None = None
        self.current: Active | Standby = Standby(("it is starting",))
        self.request: ShutdownRequest | None = None
        self.waits_for: tuple[str, ...] = ()
        """What keeps the plugin active in spite of `request`."""
        self.must_close_nvml = False
        """This process has it open, and no longer needs it or must let go of a GPU."""
        self.is_retired = False
        """Nothing of this driver's is left on the GPUs, not even an open NVML."""

    def review(self, *, registered: bool) -> bool:
        """Whether anything changed."""
        before = self.request, self.waits_for
        try:
            shut_down = self._follow_shutdown_request()
            self.current = self._yield_to_other_drivers(registered) or shut_down or self._take_gpus()
        except DriverError as error:
            self.current = Standby((str(error),))
        except OSError as error:  # as when a directory goes while it is being listed
            log.warning("cannot read the node's files", reason=str(error))
        if self._active and self._active.detacher.must_start_afresh:
            self.must_close_nvml = True
        last = self._last
        self._last = self.current
        if self.current == last:
            return before != (self.request, self.waits_for)
        if isinstance(self.current, Standby):
            log.warning("standing by", reasons=self.current.reasons)
        elif last:
            log.info("no longer standing by")
        return True

    def preparer_for(self, uid: str) -> ClaimPreparer:
        """A node that retires still prepares what was allocated. One that pauses only repeats earlier prepares."""
        current = self.current
        request = self.request
        if isinstance(current, Standby):
            raise DriverError(str(current))
        if request and request.kind == "Pause" and not current.preparer.records.gpus_with(uid):
            raise DriverError(f"the node takes no new claims: {request.reason}")
        return current.preparer

    def unprepare(self, uid: str) -> None:
        """On standby it lets the pod go, whoever prepared it. What this driver made is undone when the standby ends."""
        current = self.current
        if isinstance(current, Active):
            current.preparer.unprepare(uid)
        elif is_uid(uid):
            records = RecordStore(self.settings)
            mps = MpsClient(MpsPaths(self.settings.state_directory))
            with records.lock_claim(uid):
                uuids = records.gpus_with(uid)
                with records.lock_gpus(uuids):
                    remove_spec(self.settings, uid)
                    records.release(uid, uuids)
                    # They would block an unload of the kernel module, or be started again after one.
                    for uuid in uuids:
                        stop_unwanted_daemons(mps, uuid, records.load(uuid))

    def _follow_shutdown_request(self) -> Standby | None:
        """None also while claims keep the plugin active."""
        labels = self.cache.labels()
        if labels is not None:
            self.request = requested_shutdown(labels, only_labelled=self.settings.only_labelled)
        elif self.settings.only_labelled and not self._active:
            return Standby((f"the plugin cannot read its Node {self.settings.node}; its log says why",))
        if not (request := self.request):
            self.shutdown.cancel()
            self.waits_for = ()
            self.is_retired = False
            return None
        if self._active:
            self.waits_for = tuple(self.shutdown.remaining(request))
        else:
            self.waits_for = tuple(self.shutdown.left_before(request, was_in_use=IN_USE_LABEL in (labels or ())))
        self.is_retired = request.kind == "Retire" and not self.waits_for and not self._active
        if self.waits_for:
            return None
        self.must_close_nvml = self._active is not None
        return Standby((request.reason,), request=request)

    def _yield_to_other_drivers(self, registered: bool) -> Standby | None:
        signs = self.detector.signs(self.cache.allocatable(), registered=registered)
        now = self.api.clock.monotonic()
        reasons = reasons_to_yield(signs)
        later = now + _QUIET_POLLS * self.settings.poll_seconds
        if reasons:
            self._yield_until = later
            with suppress(OSError):  # it stands by on a full disk too
                self._other_driver_seen.touch()
        if self.settings.driver in signs.dra_plugins:
            self._name_taken_until = later
        if now >= self._yield_until:
            self._other_driver_seen.unlink(missing_ok=True)
            return None
        return Standby(reasons or (_MAY_RETURN,), for_other_driver=True, name_taken=now < self._name_taken_until)

    def _take_gpus(self) -> Active:
        """Not while another driver is there, since holding NVML open can keep that one from switching MIG mode."""
        if self.detector.kubelet_error:
            raise DriverError(self.detector.kubelet_error)
        self._active = self._active or self.activate()
        DeviceNodes(self._active.gpus.nvml.root).check_uvm()
        return self._active
