"""The plugin's side of the supervisor."""

import json
import socket

from dra_driver.gpu.mps.protocol import DaemonSpec, MpsPaths, MpsReply, MpsRequest
from dra_driver.model.common.errors import DriverError
from dra_driver.system.serving.sockets import socket_address

_TIMEOUT_SECONDS = 30
_UNKNOWN_FIELD = "type=extra_forbidden"  # how the first release's supervisor refuses one, before it acts


class MpsClient:
    def __init__(self, paths: MpsPaths) -> None:
        self.paths = paths

    def ensure(self, daemon_id: str, spec: DaemonSpec) -> None:
        """Returns once the daemon runs and has confirmed every setting."""
        self._ask(MpsRequest(id=daemon_id, spec=spec))

    def remove(self, daemon_id: str) -> None:
        self._ask(MpsRequest(id=daemon_id))

    def _ask(self, request: MpsRequest) -> None:
        error = self._exchange(request.model_dump_json())
        if error and _UNKNOWN_FIELD in error:
            error = self._exchange(json.dumps(request.first_fields()))
        if error:
            raise DriverError(error)

    def _exchange(self, request: str) -> str | None:
        """The supervisor's error, if any."""
        try:
            with socket.socket(socket.AF_UNIX) as connection, socket_address(self.paths.socket) as address:
                connection.settimeout(_TIMEOUT_SECONDS)
                connection.connect(address)
                connection.sendall(request.encode() + b"\n")
                with connection.makefile("rb") as replies:
                    line = replies.readline()
            if not line:
                raise ConnectionResetError("it hung up")
        except OSError as error:
            raise DriverError(
                f"the MPS supervisor does not answer at {self.paths.socket}: {error}; "
                "check that `dra-driver mps-supervisor` runs on this node"
            ) from None
        return MpsReply.model_validate_json(line).error
