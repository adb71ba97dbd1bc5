"""The API server's address, credentials and proxy, as `kubernetes.config` finds them."""

import socket
from pathlib import Path
from typing import Any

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
        """Raises DriverError, or LocationValueError."""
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
        address = urllib3.util.parse_url(self.server)
        self.is_on_loopback = address.host in ("127.0.0.1", "localhost", "[::1]")
        # Once it is set, the library no longer searches the environment for a proxy at each request.
        settings.proxy = None if self.is_on_loopback else settings.proxy
        settings.connection_pool_maxsize = _CONNECTIONS
        settings.socket_options = _SOCKET_OPTIONS
        self._manager: urllib3.PoolManager = RESTClientObject(settings).pool_manager
        # A proxy that is not a tunnel must be told the whole URL.
        is_forwarded = isinstance(self._manager, urllib3.ProxyManager) and address.scheme == "http"
        self._prefix = self.server if is_forwarded else address.path or ""
        self.forget_connections()

    def urlopen(self, method: str, path: str, **options: Any) -> urllib3.BaseHTTPResponse:
        """Straight to the one pool, since the manager would take 0.1 ms to parse each URL."""
        return self._pool.urlopen(method, self._prefix + path, assert_same_host=False, **options)

    def forget_connections(self) -> None:
        """Later requests open new ones. Those in use are left to finish."""
        self._manager.clear()
        self._pool = self._manager.connection_from_url(self.server)

    def credentials(self) -> dict[str, str]:
        """Headers for one request. The library reads a rotated token, or runs an exec plugin again, when it is due."""
        return {it["key"]: it["value"].strip() for it in self._settings.auth_settings().values() if it["value"]}
