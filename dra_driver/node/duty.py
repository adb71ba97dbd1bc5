"""Whether the plugin may work on its node's GPUs, or must stand by."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

import structlog

from dra_driver.model.claim import is_uid
from dra_driver.model.errors import DriverError
from dra_driver.node.claims import Claims
from dra_driver.node.lookout import Lookout
from dra_driver.node.pools import Pools
from dra_driver.node.records import Records
from dra_driver.node.settings import Settings
from dra_driver.node.specs import remove_spec
from dra_driver.planning.rivals import rivals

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
    for_rival: bool = False
    """The node is another driver's, which is no fault of this plugin's."""
    name_taken: bool = False
    """Another plugin serves under this driver's name, so kubelet's calls and the other slices are for that one."""

    def __str__(self) -> str:
        return "the GPU driver stands by: " + "; and ".join(self.reasons)

    def prepare(self, namespace: str, name: str, uid: str) -> NoReturn:
        raise DriverError(str(self))

    def unprepare(self, uid: str) -> None:
        """Lets the pod go, whoever prepared it. What this driver made for it is undone when the standby ends."""
        if not is_uid(uid):
            return
        settings = self.settings
        records = Records(settings.state_directory, settings.driver_roots.boot_id(), settings.spare_directory)
        with records.lock_claim(uid):
            uuids = records.gpus_with(uid)
            with records.lock_gpus(uuids):
                remove_spec(settings, uid)
                records.release(uid, uuids)


class Duty:
    def __init__(self, settings: Settings, pools: Pools, open_gpus: Callable[[], Claims]) -> None:
        """`open_gpus` raises DriverError for as long as NVIDIA's driver is not there."""
        self._settings = settings
        self._pools = pools
        self._open_gpus = open_gpus
        self._lookout = Lookout(settings)
        self._claims: Claims | None = None
        self._rival_seen = settings.state_directory / "rival-seen"
        self._wary_until = self._name_taken_until = 0.0
        if self._rival_seen.exists():
            self._wary_until = time.monotonic() + _QUIET_POLLS_AT_START * settings.poll_seconds
        self._last: Claims | Standby | None = None
        self.current: Claims | Standby = Standby(settings, ("it is starting",))

    @property
    def cdi_ids_in_pods(self) -> frozenset[str]:
        """As kubelet last said."""
        return self._lookout.cdi_ids_in_pods()

    def review(self, *, registered: bool) -> bool:
        """Whether `current` changed."""
        try:
            self.current = self._yield_to_rivals(registered) or self._take_gpus()
        except DriverError as error:
            self.current = Standby(self._settings, (str(error),))
        last, self._last = self._last, self.current
        if self.current == last:
            return False
        if isinstance(self.current, Standby):
            log.warning("standing by", reasons=self.current.reasons)
        elif last:
            log.info("no longer standing by")
        return True

    def _yield_to_rivals(self, registered: bool) -> Standby | None:
        signs = self._lookout.signs(self._pools.allocatable(), registered=registered)
        now, reasons = time.monotonic(), rivals(signs)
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
            self._settings, reasons or (_MAY_RETURN,), for_rival=True, name_taken=now < self._name_taken_until
        )

    def _take_gpus(self) -> Claims:
        """Not while a rival is there, since holding NVML open can keep it from switching MIG mode."""
        if self._lookout.kubelet_error:
            raise DriverError(self._lookout.kubelet_error)
        self._claims = self._claims or self._open_gpus()
        return self._claims
