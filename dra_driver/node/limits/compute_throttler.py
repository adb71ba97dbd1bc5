"""Renewing the allowances of the shares whose GPU time is measured. It needs neither NVML nor the API server."""

import threading
from collections import defaultdict
from pathlib import Path

from dra_driver.gpu.limiter import ledger
from dra_driver.gpu.limiter.files import LimiterFiles
from dra_driver.model.state.record import ShareBounds
from dra_driver.model.state.tenant import Tenant
from dra_driver.planning.prepare.allowances import allowances, measured
from dra_driver.system.clock import SYSTEM_CLOCK, Clock
from dra_driver.system.concurrency.locks import Locks
from dra_driver.system.logs import log

_BUSY_SECONDS = 0.2
_IDLE_SECONDS = 1
_REVIEW_SECONDS = 10
_VALID_NS = 3_000_000_000  # so that loans end if the plugin does


class ComputeThrottler:
    def __init__(self, state_directory: Path, clock: Clock = SYSTEM_CLOCK) -> None:
        self.called = threading.Event()
        """While the node has no share, it sleeps until this says that there may be one."""
        self._clock = clock
        self._files = LimiterFiles(state_directory)
        self._locks = Locks(state_directory / "locks")
        self._tenants: dict[str, Tenant] = {}
        self._review_due = 0.0
        self._told: dict[str, bool] = {}
        """Whether each tenant has been told that it is measured, or that it is not."""

    def run(self, stop: threading.Event) -> None:
        """Of two plugins that overlap in an upgrade, the second begins when the first has ended."""
        with self._locks.hold(["arbiter"]):  # earlier releases take it by this name
            pause = 0.0
            while not self._clock.wait(stop, pause):
                try:
                    pause = _BUSY_SECONDS if self.renew() else _IDLE_SECONDS
                except Exception:  # tenants write the ledgers, and must not be able to fail the liveness probe
                    log.exception("cannot renew the shares' allowances")
                    pause = _REVIEW_SECONDS
                if not self._tenants and self._clock.wait(self.called, _REVIEW_SECONDS):
                    self.called.clear()

    def renew(self) -> bool:
        """Whether the next is due soon."""
        self._find_tenants()
        devices: defaultdict[str, dict[str, ShareBounds]] = defaultdict(dict)
        for tenant in self._tenants.values():
            devices[tenant.device][tenant.name] = tenant.bounds
        are_busy = [self._renew_device(tenants) for tenants in devices.values()]
        return any(are_busy) or any(tenant.bounds.compute_limit for tenant in self._tenants.values())

    def _find_tenants(self) -> None:
        names = self._files.names()
        if self._clock.monotonic() >= self._review_due:
            self._review_due = self._clock.monotonic() + _REVIEW_SECONDS
            self._tenants = {}  # a partition that was made again has another UUID
            self._told = {}
            for name in names:
                ledger.trim(self._files.ledger(name))
        found = (self._tenants.get(name) or self._files.tenant(name) for name in names)
        self._tenants = {tenant.name: tenant for tenant in found if tenant}

    def _renew_device(self, tenants: dict[str, ShareBounds]) -> bool:
        """Whether any that is measured has work."""
        now = self._clock.monotonic_ns()
        activities = {name: ledger.activity(self._files.ledger(name), now) for name in sorted(measured(tenants))}
        is_busy = any(activity.busy or activity.held for activity in activities.values())
        yielding = {name: name in activities for name, bounds in tenants.items() if bounds.yields_compute}
        if is_busy or not yielding.items() <= self._told.items():
            given = allowances(tenants, activities)
            for name in given.keys() | yielding.keys():
                self._files.allow(name, given.get(name), now + _VALID_NS)
            self._told |= yielding
        return is_busy
