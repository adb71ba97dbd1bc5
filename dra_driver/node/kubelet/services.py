"""Serving kubelet: the sockets, and registration."""

import threading
from collections.abc import Callable
from contextlib import ExitStack

from dra_driver.node.config.settings import Settings
from dra_driver.node.kubelet.dra_service import DRA_THREADS, DraService
from dra_driver.node.kubelet.health_stream import HealthStream
from dra_driver.node.lifecycle.mode import PluginMode, Standby
from dra_driver.node.protocol import dra_pb2, health_pb2, registration_pb2
from dra_driver.system.logs import log
from dra_driver.system.serving import rpc
from dra_driver.system.serving.sockets import is_listening

DRA = dra_pb2.DESCRIPTOR.services_by_name["DRAPlugin"]
REGISTRATION = registration_pb2.DESCRIPTOR.services_by_name["Registration"]
HEALTH = health_pb2.DESCRIPTOR.services_by_name["DRAResourceHealth"]

_HEALTH_VERSIONS = (HEALTH.full_name, "v1.DRAResourceHealth")


class KubeletServices(ExitStack):
    """Served even on standby, or pods that hold GPUs could never end."""

    def __init__(self, settings: Settings, mode: PluginMode, health: HealthStream, dra: DraService) -> None:
        super().__init__()
        self._settings = settings
        self._mode = mode
        self._health = health
        self._dra = dra
        self._sockets_are_ours: list[Callable[[], bool]] = []
        self.accepted = False
        """kubelet has said that it uses this plugin."""

    @property
    def in_place(self) -> bool:
        """The registration socket is this plugin's."""
        return bool(self._sockets_are_ours) and self._sockets_are_ours[-1]()

    def follow_mode(self) -> None:
        """kubelet calls the plugin that registered last, so one on standby never gets in front of another."""
        standby = self._mode.current if isinstance(self._mode.current, Standby) else None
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
        dra = self._dra
        closing = threading.Event()
        info = registration_pb2.PluginInfo(
            type="DRAPlugin",
            name=settings.driver,
            endpoint=str(settings.dra_socket),
            supported_versions=["v1.DRAPlugin", *_HEALTH_VERSIONS],
        )

        def watch(_: object, context: rpc.Context) -> object:
            return self._health.stream(lambda: context.is_active() and not closing.is_set())

        services = [
            rpc.service_of(DRA, {"NodePrepareResources": dra.prepare, "NodeUnprepareResources": dra.unprepare}),
            *(rpc.service_of(HEALTH, {"NodeWatchResources": watch}, name) for name in _HEALTH_VERSIONS),
        ]
        registration = rpc.service_of(
            REGISTRATION, {"GetInfo": lambda *_: info, "NotifyRegistrationStatus": self._note}
        )
        sockets = settings.dra_socket, settings.registration_socket
        self._sockets_are_ours = self.enter_context(rpc.serve(sockets, [*services, registration], 2 * DRA_THREADS))
        # A server waits for its calls to end, and a stream never does by itself.
        self.callback(self._health.wake)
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
