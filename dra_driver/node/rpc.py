"""gRPC over Unix sockets, from the services' descriptors."""

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from dra_driver.model.errors import DriverError
from dra_driver.system.sockets import socket_address

Methods = Mapping[str, Callable[..., Any]]

_GRACE_SECONDS = 20


@contextmanager
def serve(socket: Path, service: ServiceDescriptor, methods: Methods, threads: int) -> Iterator[Callable[[], bool]]:
    """Gives a check of whether the file at `socket` is still this server's. If it is not, it is never removed."""

    def handler(name: str) -> "grpc.RpcMethodHandler[Any, Any]":
        method = service.methods_by_name[name]
        return grpc.unary_unary_rpc_method_handler(
            lambda request, _context: methods[name](request),
            GetMessageClass(method.input_type).FromString,
            GetMessageClass(method.output_type).SerializeToString,
        )

    def is_ours() -> bool:
        with suppress(FileNotFoundError):
            return os.path.samestat(socket.stat(), bound)
        return False

    handlers = grpc.method_handlers_generic_handler(service.full_name, {name: handler(name) for name in methods})
    server = grpc.server(ThreadPoolExecutor(threads), [handlers])
    socket.parent.mkdir(parents=True, exist_ok=True)
    # At its end gRPC removes the path that it bound, whoever has that by then. kubelet ignores hidden files.
    draft = socket.with_name(f".{socket.stem}.draft")
    with socket_address(draft) as address:
        server.add_insecure_port(f"unix:{address}")
        draft.chmod(0o600)
        bound = draft.stat()
        server.start()
        try:
            draft.replace(socket)
            yield is_ours
        finally:
            if is_ours():
                socket.unlink()
            server.stop(_GRACE_SECONDS).wait()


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
