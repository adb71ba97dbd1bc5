"""Answers to kubelet's liveness and readiness probes."""

import sys
from collections.abc import Callable
from http import HTTPStatus

from dra_driver.system.clock import SYSTEM_CLOCK, Clock
from dra_driver.system.concurrency.workers import crashing_workers
from dra_driver.system.serving.pages import Address, Page, Pages

_STUCK_SECONDS = 300


class Probes(Pages):
    """Serves /livez and /readyz, unless `address` is None. A process that only waits for something is alive."""

    def __init__(
        self, address: Address | None, why_not_ready: Callable[[], str | None], clock: Clock = SYSTEM_CLOCK
    ) -> None:
        pages = {"/livez": lambda: _answer(self._why_not_alive()), "/readyz": lambda: _answer(why_not_ready())}
        # Without a limit, so that no crowd of clients can have the process restarted.
        super().__init__(address, pages, authorize=None, most_clients=sys.maxsize)
        self._clock = clock
        self.beat()

    def beat(self) -> None:
        """Call from the main loop."""
        self._last_beat = self._clock.monotonic()

    def _why_not_alive(self) -> str | None:
        if names := crashing_workers():
            return f"these workers keep crashing: {', '.join(names)}; the log says why"
        return "the main loop is stuck" if self._clock.monotonic() > self._last_beat + _STUCK_SECONDS else None


def _answer(problem: str | None) -> Page:
    return Page(f"{problem or 'ok'}\n".encode(), status=HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK)
