"""gRPC over Unix sockets, from the services' descriptors."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from dra_driver.model.common.errors import DriverError
from dra_driver.system.concurrency.thread_pool import ThreadPool
from dra_driver.system.serving.sockets import socket_address

Context = grpc.ServicerContext
Service = grpc.GenericRpcHandler
Methods = Mapping[str, Callable[[Any, Context], Any]]

_GRACE_SECONDS = 20


def service_of(descriptor: ServiceDescriptor, methods: Methods, full_name: str | None = None) -> Service:
    """`full_name` is for a later version of the service that has the same messages."""

    def handler(name: str) -> "grpc.RpcMethodHandler[Any, Any]":
        method = descriptor.methods_by_name[name]
        kind = grpc.unary_stream_rpc_method_handler if method.server_streaming else grpc.unary_unary_rpc_method_handler
        request = GetMessageClass(method.input_type)
        response = GetMessageClass(method.output_type)
        return kind(methods[name], request.FromString, response.SerializeToString)

    handlers = {name: handler(name) for name in methods}
    return grpc.method_handlers_generic_handler(full_name or descriptor.full_name, handlers)


@contextmanager
def serve(sockets: Sequence[Path], services: Sequence[Service], threads: int) -> Iterator[list[Callable[[], bool]]]:
    """One server, since each wakes five times a second. The sockets appear in order, and go in reverse.

    Gives a check for each of whether its file is still this server's. If it is not, it is never removed.
    """
    server = grpc.server(ThreadPool(threads), list(services))  # type: ignore[arg-type]  # gRPC only calls `submit`
    # At its end gRPC removes the path that it bound, whoever has that by then. kubelet ignores hidden files.
    drafts = {socket: socket.with_name(f".{socket.stem}.draft") for socket in sockets}
    with ExitStack() as stack:
        for draft in drafts.values():
            draft.parent.mkdir(parents=True, exist_ok=True)
            server.add_insecure_port(f"unix:{stack.enter_context(socket_address(draft))}")
            draft.chmod(0o600)
        server.start()
        stack.callback(lambda: server.stop(_GRACE_SECONDS).wait())
        yield [stack.enter_context(_in_place(draft, socket)) for socket, draft in drafts.items()]


@contextmanager
def _in_place(draft: Path, socket: Path) -> Iterator[Callable[[], bool]]:
    def is_ours() -> bool:
        with suppress(FileNotFoundError):
            return os.path.samestat(socket.stat(), bound)
        return False

    bound = draft.stat()
    draft.replace(socket)
    try:
        yield is_ours
    finally:
        if is_ours():
            socket.unlink()


def call(socket: Path, service: ServiceDescriptor, method: str, request: Message, seconds: int) -> Any:
    response = GetMessageClass(service.methods_by_name[method].output_type)
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.default_authority", "localhost")]
    try:
        with socket_address(socket) as address, grpc.insecure_channel(f"unix:{address}", options) as channel:
            stub: Any = channel.unary_unary(f"/{service.full_name}/{method}", None, response.FromString)
            return stub(request.SerializeToString(), timeout=seconds)
    except (grpc.RpcError, OSError) as error:
        cause = error.details() if isinstance(error, grpc.Call) else error
        raise DriverError(f"{method} failed: {cause}") from None
