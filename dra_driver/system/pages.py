"""A small HTTP server for pages that are made when they are asked for."""

import socket
import sys
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import NamedTuple, Self

import structlog

from dra_driver.model.errors import DriverError

log = structlog.get_logger()

Address = tuple[str, int]

_REQUEST_SECONDS = 5


class Page(NamedTuple):
    body: bytes
    media_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK


class Pages:
    """Serves nothing if `address` is None. With port 0 it takes a free one."""

    def __init__(
        self, address: Address | None, pages: Mapping[str, Callable[[], Page]], most_clients: int | None = 64
    ) -> None:
        self._most_clients = most_clients
        self._address = address
        self._pages = pages
        self._server: ThreadingTCPServer | None = None

    @property
    def host_and_port(self) -> str | None:
        if not self._server:
            return None
        host, port = self._server.socket.getsockname()[:2]
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def __enter__(self) -> Self:
        if self._address:
            try:
                self._server = _server(self._address, self._pages, self._most_clients)
            except OSError as error:
                raise DriverError(f"cannot listen on {self._address[0]}, port {self._address[1]}: {error}") from None
            threading.Thread(target=self._server.serve_forever, args=[None], name="pages", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._server:
            self._server.socket.shutdown(socket.SHUT_RDWR)  # wakes the server, which does not poll
            self._server.shutdown()
            self._server.server_close()


def _server(address: Address, pages: Mapping[str, Callable[[], Page]], most_clients: int | None) -> ThreadingTCPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = _REQUEST_SECONDS

        def do_GET(self) -> None:
            if not (make := pages.get(self.path.partition("?")[0])):
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            try:
                page = make()
            except Exception:
                log.exception("cannot serve a page")
                page = Page(b"the log says why\n", status=HTTPStatus.INTERNAL_SERVER_ERROR)
            self.send_response(page.status)
            self.send_header("Content-Type", page.media_type)
            self.send_header("Content-Length", str(len(page.body)))
            self.end_headers()
            self.wfile.write(page.body)

        def log_message(self, *_: object) -> None:
            pass

    room = threading.Semaphore(most_clients or sys.maxsize)

    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def verify_request(self, *_: object) -> bool:
            """Anyone on the pod network can connect, and each connection takes a thread."""
            return room.acquire(blocking=False)

        def finish_request(self, request: socket.socket, client: Address) -> None:  # type: ignore[override]
            try:
                super().finish_request(request, client)
            finally:
                room.release()

        def handle_error(self, *_: object) -> None:
            """A client that hangs up is nothing to report."""

    return Server(address, Handler)
