"""Answers to kubelet's liveness and readiness probes."""

import socket
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Self

Address = tuple[str, int]

_STUCK_SECONDS = 300
_REQUEST_SECONDS = 5


class Probes:
    """Serves /livez and /readyz, unless `address` is None. A process that only waits for something is alive."""

    def __init__(self, address: Address | None, why_not_ready: Callable[[], str | None]) -> None:
        self._address = address
        self._checks = {"/livez": self._why_not_alive, "/readyz": why_not_ready}
        self._last_beat = time.monotonic()
        self._server: ThreadingTCPServer | None = None

    def beat(self) -> None:
        """Call from the main loop."""
        self._last_beat = time.monotonic()

    def _why_not_alive(self) -> str | None:
        return "the main loop is stuck" if time.monotonic() > self._last_beat + _STUCK_SECONDS else None

    def __enter__(self) -> Self:
        if self._address:
            self._server = _server(self._address, self._checks)
            threading.Thread(target=self._server.serve_forever, args=[None], name="probes", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._server:
            self._server.socket.shutdown(socket.SHUT_RDWR)  # wakes the server, which does not poll
            self._server.shutdown()
            self._server.server_close()


def _server(address: Address, checks: dict[str, Callable[[], str | None]]) -> ThreadingTCPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = _REQUEST_SECONDS

        def do_GET(self) -> None:
            if self.path not in checks:
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            problem = checks[self.path]()
            self.send_response(HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{problem or 'ok'}\n".encode())

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, *_: object) -> None:
            """A prober that hangs up is nothing to report."""

    return Server(address, Handler)
