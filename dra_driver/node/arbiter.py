"""Renewing the allowances of the shares whose compute is enforced. It needs neither NVML nor the API server."""

import threading
import time
from collections import defaultdict
from pathlib import Path

import structlog

from dra_driver.gpu.limiter import ledger
from dra_driver.gpu.limiter.files import LimiterFiles
from dra_driver.model.record import Bounds
from dra_driver.model.tenant import Tenant
from dra_driver.planning.allowances import allowances
from dra_driver.system.locks import Locks

log = structlog.get_logger()

_ROUND_SECONDS = 0.2
_IDLE_ROUND_SECONDS = 1
_REVIEW_SECONDS = 10
_VALID_NS = 3_000_000_000  # so that loans end if the plugin does


class Arbiter:
    def __init__(self, state_directory: Path, called: threading.Event | None = None) -> None:
        """While the node has no share, it sleeps until `called` says that there may be one."""
        self._called = called
        self._files = LimiterFiles(state_directory)
        self._locks = Locks(state_directory / "locks")
        self._tenants: dict[str, Tenant] = {}
        self._review_due = 0.0

    def run(self, stop: threading.Event) -> None:
        """Of two plugins that overlap in an upgrade, the second begins when the first has ended."""
        with self._locks.hold(["arbiter"]):
            pause = 0.0
            while not stop.wait(pause):
                try:
                    pause = _ROUND_SECONDS if self.round() else _IDLE_ROUND_SECONDS
                except Exception:
                    log.exception("cannot renew the shares' allowances")
                    pause = _REVIEW_SECONDS
                if self._called and not self._tenants and self._called.wait(_REVIEW_SECONDS):
                    self._called.clear()

    def round(self) -> bool:
        """Whether any share's compute is enforced."""
        self._find_tenants()
        devices: defaultdict[str, dict[str, Bounds]] = defaultdict(dict)
        for tenant in self._tenants.values():
            devices[tenant.device][tenant.name] = tenant.bounds
        for tenants in devices.values():
            self._renew(tenants)
        return any(tenant.bounds.compute_limit for tenant in self._tenants.values())

    def _find_tenants(self) -> None:
        names = self._files.names()
        if time.monotonic() >= self._review_due:
            self._review_due = time.monotonic() + _REVIEW_SECONDS
            self._tenants = {}  # a partition that was made again has another UUID
            for name in names:
                ledger.trim(self._files.ledger(name))
        found = (self._tenants.get(name) or self._files.tenant(name) for name in names)
        self._tenants = {tenant.name: tenant for tenant in found if tenant}

    def _renew(self, tenants: dict[str, Bounds]) -> None:
        now = time.monotonic_ns()
        paced = (name for name, bounds in tenants.items() if bounds.compute_limit)
        activities = {name: ledger.activity(self._files.ledger(name), now) for name in paced}
        if any(activity.busy or activity.held for activity in activities.values()):
            for name, allowance in allowances(tenants, activities).items():
                self._files.allow(name, allowance, now + _VALID_NS)
