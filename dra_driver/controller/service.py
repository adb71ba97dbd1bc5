"""`dra-driver controller`: its parts, put together."""

import threading

import structlog

from dra_driver.controller.certificates import Credentials
from dra_driver.controller.keeper import Keeper
from dra_driver.controller.webhook import Webhook
from dra_driver.model.errors import DriverError
from dra_driver.system.probes import Address, Probes

log = structlog.get_logger()

_CHECK_SECONDS = 10


class Controller:
    def __init__(self, keeper: Keeper, webhook: Webhook, wake: threading.Event) -> None:
        """`wake` is set by the keeper, when what it watches has changed."""
        self._keeper = keeper
        self._webhook = webhook
        self._wake = wake
        self._served: Credentials | None = None
        self._problem: str | None = None

    def run(self, address: Address, probe_address: Address | None, stop: threading.Event) -> None:
        def wake_at_stop() -> None:
            stop.wait()
            self._wake.set()

        threading.Thread(target=wake_at_stop, daemon=True).start()
        self._keeper.start()
        with self._webhook.serving(address), Probes(probe_address, self._why_not_ready) as probes:
            while not stop.is_set():
                self._tend()
                probes.beat()
                self._wake.wait(_CHECK_SECONDS)
                self._wake.clear()
        log.info("stopped")

    def _why_not_ready(self) -> str | None:
        return None if self._served else self._problem or "waiting for a certificate"

    def _tend(self) -> None:
        try:
            if (credentials := self._keeper.tend()) and credentials != self._served:
                self._webhook.use(credentials)
                self._served = credentials
                log.info("serving a new certificate")
            self._problem = None
        except DriverError as error:
            if str(error) != self._problem:
                log.warning("cannot keep the certificate", reason=str(error))
            self._problem = str(error)
