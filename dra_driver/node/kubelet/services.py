"""Serving kubelet: the sockets, and registration."""

import threading
from collections.abc import Callable
from contextlib import ExitStack

import structlog

from dra_driver.node.config.settings import Settings
from dra_driver.node.kubelet.dra_service import Around, DraService
from dra_driver.node.kubelet.health_stream import HealthStream
from dra_driver.node.lifecycle.mode import PluginMode, Standby
from dra_driver.node.protocol import dra_pb2, health_pb2, registration_pb2
from dra_driver.system.concurrency.thread_pool import ThreadPool
from dra_driver.system.serving import rpc
from dra_driver.system.serving.sockets import is_listening

log = structlog.get_logger()

DRA = dra_pb2.DESCRIPTOR.services_by_name["DRAPlugin"]
REGISTRATION = registration_pb2.DESCRIPTOR.services_by_name["Registration"]
HEALTH = health_pb2.DESCRIPTOR.services_by_name["DRAResourceHealth"]

_HEALTH_VERSIONS = (HEALTH.full_name, "v1.DRAResourceHealth")
# More than a node has pods, so that those which wait for one GPU keep none from another.
_DRA_THREADS = 512


class KubeletServices(ExitStack):
    """Served even on standby, or pods that hold GPUs could never end."""

    def __init__(self, settings: Settings, duty: PluginMode, board: HealthStream, around: Around) -> None:
        super().__init__()
        self._settings = settings
        self._duty = duty
        self._board = board
        self._answers = DraService(settings.driver, duty, ThreadPool(_DRA_THREADS), around)
        self._sockets_are_ours: list[Callable[[], bool]] = []
        self.accepted = False
        """kubelet has said that it uses this plugin."""

    @property
    def in_place(self) -> bool:
        """The registration socket is this plugin's."""
        return bool(self._sockets_are_ours) and self._sockets_are_ours[-1]()

    def follow_duty(self) -> None:
        """kubelet calls the plugin that registered last, so one on standby never gets in front of another."""
        standby = self._duty.current if isinstance(self._duty.current, Standby) else None
        if standby and standby.name_taken:
            self._stop()
        elif not (self.in_place and self._sockets_are_ours[0]()):
            self._stop()
            siblings = self._settings.instance_sockets()
            for socket in (socket for socket in siblings if not is_listening(socket)):
                socket.unlink(missing_ok=True)  # left by a plugin that was killed
            if not (standby and any(map(is_listening, siblings))):
                self._start()

    def _start(self) -> None:
        """Registration comes last, since kubelet calls at once. With a second to answer, it has threads to spare."""
        settings = self._settings
        answers = self._answers
        closing = threading.Event()
        info = registration_pb2.PluginInfo(
            type="DRAPlugin",
            name=settings.driver,
            endpoint=str(settings.dra_socket),
            supported_versions=["v1.DRAPlugin", *_HEALTH_VERSIONS],
        )

        def watch(_: object, context: rpc.Context) -> object:
            return self._board.stream(lambda: context.is_active() and not closing.is_set())

        services = [
            rpc.service_of(DRA, {"NodePrepareResources": answers.prepare, "NodeUnprepareResources": answers.unprepare}),
            *(rpc.service_of(HEALTH, {"NodeWatchResources": watch}, name) for name in _HEALTH_VERSIONS),
        ]
        registration = rpc.service_of(
            REGISTRATION, {"GetInfo": lambda *_: info, "NotifyRegistrationStatus": self._note}
        )
        sockets = settings.dra_socket, settings.registration_socket
        self._sockets_are_ours = self.enter_context(rpc.serve(sockets, [*services, registration], 2 * _DRA_THREADS))
        # A server waits for its calls to end, and a stream never does by itself.
        self.callback(self._board.nudge)
        self.callback(closing.set)

    def _stop(self) -> None:
        self.close()
        self._sockets_are_ours = []
        self.accepted = False

    def _note(
        self, status: registration_pb2.RegistrationStatus, _: rpc.Context
    ) -> registration_pb2.RegistrationStatusResponse:
        self.accepted = status.plugin_registered
        if self.accepted:
            log.info("registered with kubelet")
        else:
            log.error("kubelet refused the plugin", reason=status.error)
        return registration_pb2.RegistrationStatusResponse()
