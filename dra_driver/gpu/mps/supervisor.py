"""`dra-driver mps-supervisor`: runs the daemons that the plugin asks for, and restarts those that die."""

import fcntl
import os
import select
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from socket import SHUT_RDWR

from dra_driver.gpu.driver.root import DriverRoots
from dra_driver.gpu.mps.daemon import ControlDaemon
from dra_driver.gpu.mps.protocol import MpsPaths, MpsReply, MpsRequest
from dra_driver.model.common.errors import DriverError
from dra_driver.system import heap
from dra_driver.system.concurrency.locks import Locks
from dra_driver.system.concurrency.workers import supervise
from dra_driver.system.files import opened
from dra_driver.system.logs import log
from dra_driver.system.serving.pages import Address
from dra_driver.system.serving.probes import Probes
from dra_driver.system.serving.sockets import socket_address

_CHECK_SECONDS = 1
_LONGEST_REQUEST = 1 << 16


class Supervisor:
    def __init__(self, paths: MpsPaths, roots: DriverRoots, *, private_shm: bool) -> None:
        self._paths = paths
        self._roots = roots
        self._private_shm = private_shm
        self._locks = Locks(paths.state_directory / "locks")
        self._daemons: dict[str, ControlDaemon] = {}

    def run(self, stop: threading.Event, probe_address: Address | None = None) -> None:
        """At the end the daemons stop, as they would with their container. The next supervisor starts them again."""
        os.umask(0o022)
        heap.use_one_arena()
        self._paths.daemons.mkdir(parents=True, exist_ok=True)
        with self._only_supervisor(), self._serving(), Probes(probe_address, lambda: None) as probes:
            log.info("supervising MPS daemons", socket=str(self._paths.socket))
            self._restart_dead_daemons()
            while not stop.wait(_CHECK_SECONDS):
                self._restart_dead_daemons()
                heap.return_free_pages()
                probes.beat()
            for daemon_id in self._paths.daemon_ids():
                with self._daemon(daemon_id) as daemon:
                    daemon.stop()

    def handle(self, line: bytes, is_awaited: Callable[[], bool]) -> MpsReply:
        """A removal that the plugin has given up on is dropped: the daemon may have a new client by now."""
        try:
            request = MpsRequest.model_validate_json(line)
            request.check_supported()
            with self._daemon(request.id) as daemon:
                if request.spec:
                    daemon.ensure(request.spec)
                    log.info("MPS daemon is ready", daemon=request.id, **request.spec.model_dump())
                elif is_awaited():
                    daemon.remove()
                    log.info("removed MPS daemon", daemon=request.id)
                else:
                    log.info("dropped a late removal", daemon=request.id)
        except (DriverError, OSError, ValueError) as error:
            log.error("MPS request failed", reason=str(error))
            prefix = "" if isinstance(error, DriverError) else "the MPS supervisor failed: "
            return MpsReply(error=f"{prefix}{error}")
        return MpsReply()

    def _restart_dead_daemons(self) -> None:
        for daemon_id in self._paths.daemon_ids():
            with self._daemon(daemon_id) as daemon:
                daemon.trim_logs()
                spec = None if daemon.is_running() else self._paths.confirmed_spec(daemon_id)
                if spec:
                    try:
                        daemon.ensure(spec)
                        log.warning("restarted MPS daemon", daemon=daemon_id)
                    except (DriverError, OSError) as error:
                        log.error("cannot restart MPS daemon", daemon=daemon_id, reason=str(error))

    @contextmanager
    def _daemon(self, daemon_id: str) -> Iterator[ControlDaemon]:
        with self._locks.hold([f"mps/{daemon_id}"]):
            fresh = ControlDaemon(daemon_id, self._paths, self._roots, private_shm=self._private_shm)
            try:
                yield self._daemons.setdefault(daemon_id, fresh)
            finally:
                if not self._paths.daemon(daemon_id).exists():
                    del self._daemons[daemon_id]

    @contextmanager
    def _only_supervisor(self) -> Iterator[None]:
        with opened(self._paths.daemons, os.O_RDONLY) as directory:
            try:
                fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise DriverError(f"another MPS supervisor already runs in {self._paths.state_directory}") from None
            yield

    @contextmanager
    def _serving(self) -> Iterator[None]:
        answer = self.handle

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                if line := self.rfile.readline(_LONGEST_REQUEST):
                    reply = answer(line, self._is_connected)
                    with suppress(ConnectionError):  # the plugin has ended meanwhile
                        self.wfile.write(reply.model_dump_json().encode() + b"\n")

            def _is_connected(self) -> bool:
                poll = select.poll()
                poll.register(self.connection, select.POLLHUP)
                return not poll.poll(0)

        socket = self._paths.socket
        socket.unlink(missing_ok=True)
        with socket_address(socket) as address, socketserver.ThreadingUnixStreamServer(address, Handler) as server:
            socket.chmod(0o600)
            server.socket.listen(256)
            supervise("socket server", lambda _: server.serve_forever(_CHECK_SECONDS), threading.Event())
            try:
                yield
            finally:
                socket.unlink(missing_ok=True)
                server.socket.shutdown(SHUT_RDWR)  # wakes the server, which would otherwise wait out its poll
                server.shutdown()
