"""The HTTP server of probes, metrics and usage.

It is the standard library's: aiohttp adds 10 MiB and 130 ms of start-up to the plugin and the MPS supervisor.
"""

import socket
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import NamedTuple, Self
from urllib.parse import parse_qsl

from dra_driver.model.api.usage import TOKEN_HEADER
from dra_driver.model.common.errors import DriverError
from dra_driver.system.concurrency.workers import supervise
from dra_driver.system.logs import log
from dra_driver.system.serving.tls import self_signed_context

Address = tuple[str, int]

_REQUEST_SECONDS = 5
_TLS_HANDSHAKE = b"\x16"


class Page(NamedTuple):
    body: bytes
    media_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK


class QueriedPage(NamedTuple):
    make: Callable[[Mapping[str, str]], Page]
    """Takes the query."""


PageMaker = Callable[[], Page] | QueriedPage
Authorizer = Callable[[str | None, str], Page | None]
"""Takes a caller's token and a path, and gives the refusal if there is one."""


@dataclass
class Pages:
    """Serves nothing if `address` is None. With port 0 it takes a free one. With `authorize` it serves only HTTPS."""

    address: Address | None
    pages: Mapping[str, PageMaker]
    authorize: Authorizer | None
    most_clients: int = 64
    _server: "_Server | None" = None

    @property
    def port(self) -> int | None:
        return self._server.socket.getsockname()[1] if self._server else None

    def __enter__(self) -> Self:
        if self.address:
            try:
                self._server = _Server(self.address, self)
            except OSError as error:
                raise DriverError(f"cannot listen on {self.address[0]}, port {self.address[1]}: {error}") from None
            serve = partial(self._server.serve_forever, None)  # type: ignore[arg-type]
            supervise(f"HTTP server on {self.port}", lambda _: serve(), threading.Event())
        return self

    def __exit__(self, *_: object) -> None:
        if self._server:
            self._server.socket.shutdown(socket.SHUT_RDWR)  # wakes the server, which does not poll
            self._server.shutdown()
            self._server.server_close()

    def answer(self, target: str, token: str | None) -> Page:
        path, _, query = target.partition("?")
        if not (maker := self.pages.get(path)):
            return Page(b"there is no such page\n", status=HTTPStatus.NOT_FOUND)
        make = partial(maker.make, dict(parse_qsl(query))) if isinstance(maker, QueriedPage) else maker
        try:
            return (self.authorize(token, path) if self.authorize else None) or make()
        except Exception:
            log.exception("cannot serve a page")
            return Page(b"the log says why\n", status=HTTPStatus.INTERNAL_SERVER_ERROR)


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class _Handler(BaseHTTPRequestHandler):
    server: "_Server"
    timeout = _REQUEST_SECONDS

    def do_GET(self) -> None:
        scheme, _, token = self.headers.get(TOKEN_HEADER, self.headers.get("Authorization", "")).partition(" ")
        page = self.server.pages.answer(self.path, token.strip() if scheme.lower() == "bearer" else None)
        self.send_response(page.status)
        self.send_header("Content-Type", page.media_type)
        self.send_header("Content-Length", str(len(page.body)))
        self.end_headers()
        self.wfile.write(page.body)

    def log_message(self, *_: object) -> None:
        pass


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, address: Address, pages: Pages) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.pages = pages
        self._free_slots = threading.Semaphore(pages.most_clients)
        # Made for the first caller, so that a start does not wait for it.
        self._context = cache(partial(self_signed_context, address[0]))
        self._making = threading.Lock()
        super().__init__(address, _Handler)

    def verify_request(self, *_: object) -> bool:
        """Anyone on the pod network can connect, and each connection takes a thread."""
        return self._free_slots.acquire(blocking=False)

    def finish_request(self, request: socket.socket, client: Address) -> None:  # type: ignore[override]
        try:
            request.settimeout(_REQUEST_SECONDS)
            if not self.pages.authorize:
                super().finish_request(request, client)
            elif request.recv(1, socket.MSG_PEEK) != _TLS_HANDSHAKE:
                request.recv(1 << 16)  # or closing would reset the connection
                request.sendall(b"HTTP/1.0 400 Bad Request\r\n\r\nthis port serves only HTTPS\n")
            else:
                with self._making:
                    context = self._context()
                with context.wrap_socket(request, server_side=True) as secured:
                    super().finish_request(secured, client)
        finally:
            self._free_slots.release()

    def handle_error(self, *_: object) -> None:
        """A client that hangs up is nothing to report."""
        if not isinstance(sys.exception(), OSError):
            log.exception("cannot serve a page")
