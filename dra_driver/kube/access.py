"""The API server's address, credentials and proxy, as `kubernetes.config` finds them."""

import socket
from pathlib import Path
from urllib.parse import urlsplit

import urllib3
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from dra_driver.model.common.errors import DriverError

_CONNECTIONS = 32
# The kernel closes an idle connection 45 seconds after its peer was last heard. Not every system has all of these.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *((socket.IPPROTO_TCP, getattr(socket, name), it) for name, it in _KEEPALIVE.items() if hasattr(socket, name)),
]


class Access:
    def __init__(self, kubeconfig: Path | str | None, context: str | None) -> None:
        """Raises DriverError."""
        settings = Configuration()
        self._settings = settings
        try:
            if kubeconfig:
                config.load_kube_config(str(kubeconfig), context, client_configuration=settings, persist_config=False)
            else:
                config.load_incluster_config(settings)
        except config.ConfigException as error:
            raise DriverError(f"cannot find the API server: {error} Outside a pod, give --kubeconfig.") from None
        self.server: str = settings.host
        self.is_on_loopback = urlsplit(self.server).hostname in ("127.0.0.1", "localhost", "::1")
        # Once it is set, the library no longer searches the environment for a proxy at each request.
        settings.proxy = None if self.is_on_loopback else settings.proxy
        settings.connection_pool_maxsize = _CONNECTIONS
        settings.socket_options = _SOCKET_OPTIONS
        self.connections: urllib3.PoolManager = RESTClientObject(settings).pool_manager

    def credentials(self) -> dict[str, str]:
        """Headers for one request. The library reads a rotated token, or runs an exec plugin again, when it is due."""
        return {it["key"]: it["value"].strip() for it in self._settings.auth_settings().values() if it["value"]}
