"""kubelet's two gRPC services."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc
import structlog
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message_factory import GetMessageClass

from dra_driver.model.errors import DriverError
from dra_driver.node.claims import Claims
from dra_driver.node.protocol import dra_pb2, registration_pb2
from dra_driver.node.settings import Settings
from dra_driver.planning.cdi import cdi_kind, cdi_name
from dra_driver.system.sockets import socket_address

log = structlog.get_logger()

_Methods = Mapping[str, Callable[..., Any]]

_GRACE_SECONDS = 20
_DRA_THREADS = 64


@contextmanager
def serve_kubelet(settings: Settings, claims: Claims) -> Iterator[None]:
    """Registration comes last, since kubelet calls at once. With a second to answer, it has threads of its own."""
    dra = _DraService(settings.driver, claims)
    dra_methods: _Methods = {"NodePrepareResources": dra.prepare, "NodeUnprepareResources": dra.unprepare}
    info = registration_pb2.PluginInfo(
        type="DRAPlugin", name=settings.driver, endpoint=str(settings.dra_socket), supported_versions=["v1.DRAPlugin"]
    )
    registration_methods: _Methods = {"GetInfo": lambda _: info, "NotifyRegistrationStatus": _note_registration}
    with (
        _serve(settings.dra_socket, dra_pb2.DESCRIPTOR.services_by_name["DRAPlugin"], dra_methods, _DRA_THREADS),
        _serve(
            settings.registration_socket,
            registration_pb2.DESCRIPTOR.services_by_name["Registration"],
            registration_methods,
            threads=2,
        ),
    ):
        yield


@contextmanager
def _serve(socket: Path, service: ServiceDescriptor, methods: _Methods, threads: int) -> Iterator[None]:
    def handler(name: str) -> "grpc.RpcMethodHandler[Any, Any]":
        method = service.methods_by_name[name]
        return grpc.unary_unary_rpc_method_handler(
            lambda request, _context: methods[name](request),
            GetMessageClass(method.input_type).FromString,
            GetMessageClass(method.output_type).SerializeToString,
        )

    handlers = grpc.method_handlers_generic_handler(service.full_name, {name: handler(name) for name in methods})
    server = grpc.server(ThreadPoolExecutor(threads), [handlers])
    socket.parent.mkdir(parents=True, exist_ok=True)
    with socket_address(socket) as address:
        server.add_insecure_port(f"unix:{address}")
        socket.chmod(0o600)
        server.start()
        try:
            yield
        finally:
            server.stop(_GRACE_SECONDS).wait()


def _note_registration(status: registration_pb2.RegistrationStatus) -> registration_pb2.RegistrationStatusResponse:
    if status.plugin_registered:
        log.info("registered with kubelet")
    else:
        log.error("kubelet refused the plugin", reason=status.error)
    return registration_pb2.RegistrationStatusResponse()


class _DraService:
    def __init__(self, driver: str, claims: Claims) -> None:
        self._kind = cdi_kind(driver)
        self._claims = claims

    def prepare(self, request: dra_pb2.NodePrepareResourcesRequest) -> dra_pb2.NodePrepareResourcesResponse:
        response = dra_pb2.NodePrepareResourcesResponse()
        for wanted in request.claims:
            answer = response.claims[wanted.uid]
            with _failing_alone("prepare", wanted, answer):
                claim = self._claims.prepare(wanted.namespace, wanted.name, wanted.uid)
                for result in claim.results:
                    name = cdi_name(claim.uid, result.device, admin=result.admin_access)
                    answer.devices.add(
                        request_names=[result.parent_request],
                        pool_name=result.pool,
                        device_name=result.device,
                        cdi_device_ids=[f"{self._kind}={name}"],
                    )
                log.info("prepared claim", devices=[result.device for result in claim.results])
        return response

    def unprepare(self, request: dra_pb2.NodeUnprepareResourcesRequest) -> dra_pb2.NodeUnprepareResourcesResponse:
        response = dra_pb2.NodeUnprepareResourcesResponse()
        for wanted in request.claims:
            with _failing_alone("unprepare", wanted, response.claims[wanted.uid]):
                self._claims.unprepare(wanted.uid)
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
