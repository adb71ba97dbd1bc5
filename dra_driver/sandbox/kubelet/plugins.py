"""kubelet's side of the gRPC contract: finding plugins and calling them."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from dra_driver.model.common.errors import DriverError
from dra_driver.node.kubelet.services import DRA, REGISTRATION
from dra_driver.node.protocol import dra_pb2, registration_pb2
from dra_driver.system.logs import log
from dra_driver.system.serving.rpc import call

_INFO_SECONDS = 1
_NOTIFY_SECONDS = 5
_CALL_SECONDS = 45


class Plugins:
    def __init__(self, registry: Path) -> None:
        self._registry = registry
        self._seen: set[tuple[Path, int, int]] = set()
        self._endpoints: dict[str, Path] = {}

    def discover(self) -> None:
        present = set()
        for socket in self._registry.glob("*.sock"):
            with suppress(DriverError, OSError):  # not serving yet, or left by a plugin that was killed
                status = socket.stat()
                identity = (socket, status.st_ino, status.st_mtime_ns)
                if identity not in self._seen:
                    self._register(socket)
                present.add(identity)
        self._seen = present

    def has(self, driver: str) -> bool:
        return driver in self._endpoints

    def require(self, driver: str) -> None:
        if not self.has(driver):
            raise DriverError(f"DRA driver {driver} is not registered")

    def prepare(self, driver: str, claims: list[dra_pb2.Claim]) -> dict[str, dra_pb2.NodePrepareResourceResponse]:
        return self._ask(driver, "NodePrepareResources", dra_pb2.NodePrepareResourcesRequest(claims=claims))

    def unprepare(self, driver: str, claims: list[dra_pb2.Claim]) -> dict[str, dra_pb2.NodeUnprepareResourceResponse]:
        return self._ask(driver, "NodeUnprepareResources", dra_pb2.NodeUnprepareResourcesRequest(claims=claims))

    def _ask(self, driver: str, method: str, request: Any) -> dict[str, Any]:
        """The answers, by claim UID."""
        self.require(driver)
        response = call(self._endpoints[driver], DRA, method, request, _CALL_SECONDS)
        if set(response.claims) != {claim.uid for claim in request.claims}:
            raise DriverError(f"{method} did not answer for exactly the claims in the request")
        return dict(response.claims)

    def _register(self, socket: Path) -> None:
        info = call(socket, REGISTRATION, "GetInfo", registration_pb2.InfoRequest(), _INFO_SECONDS)
        usable = info.type == "DRAPlugin" and "v1.DRAPlugin" in info.supported_versions
        status = registration_pb2.RegistrationStatus(
            plugin_registered=usable, error="" if usable else "not v1.DRAPlugin"
        )
        if usable:
            self._endpoints[info.name] = Path(info.endpoint)
            log.info("registered plugin", driver=info.name)
        call(socket, REGISTRATION, "NotifyRegistrationStatus", status, _NOTIFY_SECONDS)
