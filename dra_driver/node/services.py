"""kubelet's two gRPC services."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import structlog

from dra_driver.model.errors import DriverError
from dra_driver.node import rpc
from dra_driver.node.duty import Duty, Standby
from dra_driver.node.protocol import dra_pb2, registration_pb2
from dra_driver.node.settings import Settings
from dra_driver.planning.cdi import cdi_kind, cdi_name
from dra_driver.system.sockets import is_listening

log = structlog.get_logger()

DRA = dra_pb2.DESCRIPTOR.services_by_name["DRAPlugin"]
REGISTRATION = registration_pb2.DESCRIPTOR.services_by_name["Registration"]

_DRA_THREADS = 64


class KubeletServices(ExitStack):
    """Served even on standby, or pods that hold GPUs could never end."""

    def __init__(self, settings: Settings, duty: Duty) -> None:
        super().__init__()
        self._settings = settings
        self._duty = duty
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
        """Registration comes last, since kubelet calls at once. With a second to answer, it has threads of its own."""
        settings, dra = self._settings, _DraService(self._settings.driver, self._duty)
        info = registration_pb2.PluginInfo(
            type="DRAPlugin",
            name=settings.driver,
            endpoint=str(settings.dra_socket),
            supported_versions=["v1.DRAPlugin"],
        )
        dra_methods: rpc.Methods = {"NodePrepareResources": dra.prepare, "NodeUnprepareResources": dra.unprepare}
        registration_methods: rpc.Methods = {"GetInfo": lambda _: info, "NotifyRegistrationStatus": self._note}
        self._sockets_are_ours = [
            self.enter_context(rpc.serve(settings.dra_socket, DRA, dra_methods, _DRA_THREADS)),
            self.enter_context(rpc.serve(settings.registration_socket, REGISTRATION, registration_methods, threads=2)),
        ]

    def _stop(self) -> None:
        self.close()
        self._sockets_are_ours, self.accepted = [], False

    def _note(self, status: registration_pb2.RegistrationStatus) -> registration_pb2.RegistrationStatusResponse:
        self.accepted = status.plugin_registered
        if self.accepted:
            log.info("registered with kubelet")
        else:
            log.error("kubelet refused the plugin", reason=status.error)
        return registration_pb2.RegistrationStatusResponse()


class _DraService:
    def __init__(self, driver: str, duty: Duty) -> None:
        self._kind = cdi_kind(driver)
        self._duty = duty

    def prepare(self, request: dra_pb2.NodePrepareResourcesRequest) -> dra_pb2.NodePrepareResourcesResponse:
        response = dra_pb2.NodePrepareResourcesResponse()
        for wanted in request.claims:
            answer = response.claims[wanted.uid]
            with _failing_alone("prepare", wanted, answer):
                claim = self._duty.current.prepare(wanted.namespace, wanted.name, wanted.uid)
                for result in claim.results:
                    answer.devices.add(
                        request_names=[result.parent_request],
                        pool_name=result.pool,
                        device_name=result.device,
                        cdi_device_ids=[f"{self._kind}={cdi_name(claim.uid, result.label)}"],
                        share_id=result.share_id,
                    )
                log.info("prepared claim", devices=[result.device for result in claim.results])
        return response

    def unprepare(self, request: dra_pb2.NodeUnprepareResourcesRequest) -> dra_pb2.NodeUnprepareResourcesResponse:
        response = dra_pb2.NodeUnprepareResourcesResponse()
        for wanted in request.claims:
            with _failing_alone("unprepare", wanted, response.claims[wanted.uid]):
                self._duty.current.unprepare(wanted.uid)
                log.info("unprepared claim")
        return response


@contextmanager
def _failing_alone(
    verb: str, claim: dra_pb2.Claim, answer: dra_pb2.NodePrepareResourceResponse | dra_pb2.NodeUnprepareResourceResponse
) -> Iterator[None]:
    with structlog.contextvars.bound_contextvars(claim=f"{claim.namespace}/{claim.name}", uid=claim.uid):
        try:
            yield
        except DriverError as error:
            answer.error = str(error)
            log.warning(f"cannot {verb} claim", reason=answer.error)
        except Exception as error:
            answer.error = f"{type(error).__name__}: {error}; the plugin's log on this node has the details"
            log.exception(f"cannot {verb} claim")
