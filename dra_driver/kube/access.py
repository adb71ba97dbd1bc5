"""The way to the API server. The kubernetes package is slow to import, and large, so a plain token does without it."""

import json
import os
import socket
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import urllib3

from dra_driver.model.common.errors import DriverError

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_CONNECTIONS = 32
_TOKEN_SECONDS = 60
# The kernel closes an idle connection 45 seconds after its peer was last heard. Not every system has all of these.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *((socket.IPPROTO_TCP, getattr(socket, name), it) for name, it in _KEEPALIVE.items() if hasattr(socket, name)),
]


class Access(NamedTuple):
    server: str
    urlopen: Callable[..., Any]
    """urllib3's, but given a path."""
    credentials: Callable[[], dict[str, str]]
    """Headers. They are asked for each time, because a token rotates."""
    forget_connections: Callable[[], None]
    """Later requests open new ones. Those in use are left to finish."""


def is_on_loopback(server: str) -> bool:
    return urlsplit(server).hostname in ("127.0.0.1", "localhost", "::1")


def find_access(kubeconfig: Path | str | None, context: str | None) -> Access:
    """Raises DriverError."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        access = _of_plain_kubeconfig(Path(kubeconfig), context) if kubeconfig else _of_pod()
        if is_on_loopback(access.server) or not urllib.request.getproxies_environment().keys() & {
            "http",
            "https",
            "all",
        }:
            return access
    return _by_library(kubeconfig, context)


def _with_token(server: str, authority: Path, token: Callable[[], str]) -> Access:
    if urlsplit(server).path or not (authority.stat().st_size and token()):
        raise ValueError
    manager = urllib3.PoolManager(maxsize=_CONNECTIONS, ca_certs=str(authority), socket_options=_SOCKET_OPTIONS)

    # Straight to the one pool, since the manager parses each address anew.
    @cache
    def pool() -> urllib3.HTTPConnectionPool:
        return manager.connection_from_url(server)

    def forget_connections() -> None:
        manager.clear()
        pool.cache_clear()

    pool()  # raises if the address is no good
    return Access(
        server,
        lambda method, path, **options: pool().urlopen(method, path, assert_same_host=False, **options),
        lambda: {"authorization": f"Bearer {token()}"},
        forget_connections,
    )


def _of_pod() -> Access:
    @lru_cache(1)
    def token(_period: float) -> str:
        return (ACCOUNT / "token").read_text().strip()

    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = int(os.environ["KUBERNETES_SERVICE_PORT"])
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return _with_token(server, ACCOUNT / "ca.crt", lambda: token(time.monotonic() // _TOKEN_SECONDS))


def _of_plain_kubeconfig(path: Path, context: str | None) -> Access:
    """Such as a sandbox's: JSON, with a server, an authority's file and a token, and nothing else."""
    config = json.loads(path.read_bytes())

    def named(kind: str, name: str) -> dict[str, str]:
        return dict({each["name"]: each[kind] for each in config[f"{kind}s"]}[name])

    chosen = named("context", context or config["current-context"])
    cluster = named("cluster", chosen["cluster"])
    user = named("user", chosen["user"])
    if (set(cluster), set(user)) != ({"server", "certificate-authority"}, {"token"}):
        raise ValueError
    return _with_token(
        cluster["server"].rstrip("/"), path.parent / cluster["certificate-authority"], lambda: user["token"]
    )


def _by_library(kubeconfig: Path | str | None, context: str | None) -> Access:
    from kubernetes import config
    from kubernetes.client import Configuration
    from kubernetes.client.rest import RESTClientObject

    settings = Configuration()
    try:
        if kubeconfig:
            config.load_kube_config(str(kubeconfig), context, client_configuration=settings, persist_config=False)
        else:
            config.load_incluster_config(settings)
    except config.ConfigException as error:
        raise DriverError(f"cannot find the API server: {error} Outside a pod, give --kubeconfig.") from None
    if is_on_loopback(settings.host):
        settings.proxy = None
    settings.connection_pool_maxsize = _CONNECTIONS
    settings.socket_options = _SOCKET_OPTIONS
    http = RESTClientObject(settings).pool_manager
    return Access(
        settings.host,
        lambda method, path, **options: http.urlopen(method, settings.host + path, **options),
        lambda: {each["key"]: each["value"] for each in settings.auth_settings().values() if each["value"]},
        http.clear,
    )
