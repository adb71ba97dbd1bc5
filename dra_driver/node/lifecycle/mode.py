"""Whether the plugin may work on its node's GPUs, or must stand by."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

import structlog

from dra_driver.gpu.driver.device_nodes import DeviceNodes
from dra_driver.gpu.mps.client import MpsClient
from dra_driver.gpu.mps.protocol import MpsPaths
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.names import IN_USE_LABEL
from dra_driver.model.kube.claim import Claim, is_uid
from dra_driver.node.config.pools import NodeCache
from dra_driver.node.config.settings import Settings
from dra_driver.node.lifecycle.driver_detector import DriverDetector
from dra_driver.node.lifecycle.shutdown import Shutdown
from dra_driver.node.prepare.preparer import ClaimPreparer
from dra_driver.node.prepare.specs import remove_spec
from dra_driver.node.store.records import RecordStore
from dra_driver.planning.gpu.shutdown_request import ShutdownRequest, requested_shutdown
from dra_driver.planning.prepare.steps import daemons_to_stop
from dra_driver.planning.recovery.other_drivers import reasons_to_yield, without_pods

log = structlog.get_logger()

# A rival that restarts, or whose kubelet does, is out of sight for a while.
_QUIET_POLLS = 3
# After a reboot it may start long after this plugin.
_QUIET_POLLS_AT_START = 30
_MAY_RETURN = "another driver had this node until lately; waiting to see that it stays away"


@dataclass(frozen=True)
class Standby:
    """Answers kubelet without touching a GPU."""

    settings: Settings
    reasons: tuple[str, ...]
    for_other_driver: bool = False
    """The node is another driver's, which is no fault of this plugin's."""
    name_taken: bool = False
    """Another plugin serves under this driver's name, so kubelet's calls and the other slices are for that one."""
    leave: ShutdownRequest | None = None
    """The Node's labels ask for this."""

    def __str__(self) -> str:
        return "the GPU driver stands by: " + "; and ".join(map(without_pods, self.reasons))

    def prepare(self, namespace: str, name: str, uid: str) -> NoReturn:
        raise DriverError(str(self))

    def unprepare(self, uid: str) -> None:
        """Lets the pod go, whoever prepared it. What this driver made for it is undone when the standby ends."""
        if not is_uid(uid):
            return
        settings = self.settings
        records = RecordStore(settings.state_directory, settings.driver_roots.boot_id(), settings.spare_directory)
        with records.lock_claim(uid):
            uuids = records.gpus_with(uid)
            with records.lock_gpus(uuids):
                remove_spec(settings, uid)
                records.release(uid, uuids)
                self._stop_daemons(records, uuids)

    def _stop_daemons(self, records: RecordStore, uuids: list[str]) -> None:
        """They would block an unload of the kernel module, or be started again after one."""
        mps = MpsClient(MpsPaths(self.settings.state_directory))
        for uuid in uuids:
            for daemon_id in daemons_to_stop(records.load(uuid), mps.paths.daemon_ids()):
                with suppress(DriverError):  # it is tried again when the standby ends
                    mps.remove(daemon_id)


class PluginMode:
    def __init__(
        self, settings: Settings, pools: NodeCache, departure: Shutdown, open_gpus: Callable[[], ClaimPreparer]
    ) -> None:
        """`open_gpus` raises DriverError for as long as NVIDIA's driver is not there."""
        self._settings = settings
        self._pools = pools
        self._departure = departure
        self._open_gpus = open_gpus
        self._lookout = DriverDetector(settings)
        self._claims: ClaimPreparer | None = None
        self._rival_seen = settings.state_directory / "rival-seen"
        self._wary_until = self._name_taken_until = 0.0
        if self._rival_seen.exists():
            self._wary_until = time.monotonic() + _QUIET_POLLS_AT_START * settings.poll_seconds
        self._last: ClaimPreparer | Standby | None = None
        self.current: ClaimPreparer | Standby = Standby(settings, ("it is starting",))
        self.leave: ShutdownRequest | None = None
        self.waits_for: tuple[str, ...] = ()
        """While there is a leave, and `current` is not yet a standby."""
        self.must_let_go = False
        """Of NVIDIA's driver, which this process has open and no longer needs."""
        self.is_retired = False
        """Nothing of this driver's is left on the GPUs, not even an open NVML."""

    @property
    def cdi_ids_in_pods(self) -> frozenset[str]:
        """As kubelet last said."""
        return self._lookout.cdi_ids_in_pods()

    def review(self, *, registered: bool) -> bool:
        """Whether anything changed."""
        before = self.leave, self.waits_for
        try:
            away = self._take_leave()
            self.current = self._yield_to_rivals(registered) or away or self._take_gpus()
        except DriverError as error:
            self.current = Standby(self._settings, (str(error),))
        last = self._last
        self._last = self.current
        if self.current == last:
            return before != (self.leave, self.waits_for)
        if isinstance(self.current, Standby):
            log.warning("standing by", reasons=self.current.reasons)
        elif last:
            log.info("no longer standing by")
        return True

    def prepare(self, namespace: str, name: str, uid: str) -> Claim:
        """A retirement waits for what was allocated. A pause takes on nothing that would hold up the unload."""
        current = self.current
        leave = self.leave
        if (
            leave
            and leave.kind == "Pause"
            and isinstance(current, ClaimPreparer)
            and not current.records.gpus_with(uid)
        ):
            raise DriverError(f"the node takes no new claims: {leave.reason}")
        return current.prepare(namespace, name, uid)

    def _take_leave(self) -> Standby | None:
        """None also while claims keep the plugin at work."""
        labels = self._pools.labels()
        only_labelled = self._settings.only_labelled
        if labels is None and only_labelled and not self._claims:
            return Standby(
                self._settings, (f"the plugin cannot read its Node {self._settings.node}; its log says why",)
            )
        self.leave = leave = self.leave if labels is None else requested_shutdown(labels, only_labelled=only_labelled)
        if not leave:
            self._departure.call_off()
            self.waits_for = ()
            self.is_retired = False
            return None
        if self._claims:
            self.waits_for = tuple(self._departure.remaining(leave))
        else:
            self.waits_for = tuple(self._departure.left_before(leave, was_in_use=IN_USE_LABEL in (labels or ())))
        self.is_retired = leave.kind == "Retire" and not self.waits_for and not self._claims
        if self.waits_for:
            return None
        self.must_let_go = self._claims is not None
        return Standby(self._settings, (leave.reason,), leave=leave)

    def _yield_to_rivals(self, registered: bool) -> Standby | None:
        signs = self._lookout.signs(self._pools.allocatable(), registered=registered)
        now = time.monotonic()
        reasons = reasons_to_yield(signs)
        later = now + _QUIET_POLLS * self._settings.poll_seconds
        if reasons:
            self._wary_until = later
            with suppress(OSError):  # it stands by on a full disk too
                self._rival_seen.touch()
        if self._settings.driver in signs.dra_plugins:
            self._name_taken_until = later
        if now >= self._wary_until:
            self._rival_seen.unlink(missing_ok=True)
            return None
        return Standby(
            self._settings, reasons or (_MAY_RETURN,), for_other_driver=True, name_taken=now < self._name_taken_until
        )

    def _take_gpus(self) -> ClaimPreparer:
        """Not while a rival is there, since holding NVML open can keep it from switching MIG mode."""
        if self._lookout.kubelet_error:
            raise DriverError(self._lookout.kubelet_error)
        self._claims = self._claims or self._open_gpus()
        DeviceNodes(self._claims.gpus.nvml.root).check_uvm()
        return self._claims
