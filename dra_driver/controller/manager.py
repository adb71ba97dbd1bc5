"""`dra-driver controller`: its parts, put together."""

import sys
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import structlog

from dra_driver.controller.webhooks.cert_rotator import CertRotator
from dra_driver.controller.webhooks.server import Webhook
from dra_driver.model.common.errors import DriverError
from dra_driver.system import heap
from dra_driver.system.concurrency.waiting import pass_on
from dra_driver.system.concurrency.workers import Work, supervise
from dra_driver.system.serving.certificates import Credentials
from dra_driver.system.serving.pages import Address
from dra_driver.system.serving.probes import Probes

log = structlog.get_logger()

_CHECK_SECONDS = 10
_TURN_SECONDS = 0.0002  # after each read and write, the webhook waits this long for a thread that is busy


class Admission:
    """The webhook, with its certificate."""

    def __init__(self, keeper: CertRotator, webhook: Webhook, address: Address) -> None:
        self._keeper = keeper
        self._webhook = webhook
        self._address = address
        self._served: Credentials | None = None
        self._problem: str | None = None

    def serving(self) -> AbstractContextManager[None]:
        self._keeper.start()
        return self._webhook.serving(self._address)

    def why_not_ready(self) -> str | None:
        return self._webhook.why_not_ready() if self._served else self._problem or "waiting for a certificate"

    def tend(self) -> None:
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


def run_controller(
    workers: Sequence[Work],
    admission: Admission | None,
    probe_address: Address | None,
    wake: threading.Event,
    stop: threading.Event,
) -> None:
    """Each of `workers` runs until `stop`. The certificate's keeper sets `wake` when what it watches has changed."""

    heap.use_one_arena()
    sys.setswitchinterval(_TURN_SECONDS)
    pass_on(stop, wake)
    for work in workers:
        supervise(work.__qualname__, work, stop)
    why_not_ready = admission.why_not_ready if admission else lambda: None
    with admission.serving() if admission else nullcontext(), Probes(probe_address, why_not_ready) as probes:
        while not stop.is_set():
            if admission:
                admission.tend()
            heap.return_free_pages()
            probes.beat()
            wake.wait(_CHECK_SECONDS)
            wake.clear()
    log.info("stopped")
