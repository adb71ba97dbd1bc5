"""etcd, the API server, the scheduler and the controller manager, as plain processes."""

import json
import secrets
import shlex
import socket
import sys
import sysconfig
from collections.abc import Sequence, Set
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from dra_driver.kube.api import Api, ApiError
from dra_driver.model.common.errors import DriverError
from dra_driver.sandbox.binaries import kubernetes_version
from dra_driver.sandbox.feature_gates import gate_flags
from dra_driver.sandbox.paths import SandboxPaths
from dra_driver.sandbox.processes import Processes
from dra_driver.system.files import replace_file
from dra_driver.system.serving.certificates import issue, new_key

PLUGIN_USER = "gpu-dra-driver"
_PORTS = range(20000, 30000)

LOOPBACK = "127.0.0.1"
# A Unix socket in the working directory: on a port, etcd would be open to every user of the machine.
_ETCD = "unix://etcd-client:0"
_ETCD_PEER = "unix://etcd-peer:0"
# The last things that a starting API server makes: its own roles, and the default namespace.
_SET_UP_LAST = ("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/system:discovery", "/api/v1/namespaces/default")
# Node lifecycle is left out, since a stand-in kubelet sends no heartbeats.
_CONTROLLERS = (
    "resourceclaim-controller,deployment,replicaset,statefulset,daemonset,job,cronjob,ttl-after-finished,"
    "namespace,serviceaccount,garbagecollector,podgc,resourcequota,disruption,root-ca-cert-publisher"
)


def start_control_plane(
    paths: SandboxPaths, processes: Processes, binaries: Path, gates: Set[str], *, aliases: Sequence[str] = ()
) -> Api:
    """Returns once the API server is ready. `aliases` are further addresses for its certificate."""
    home = paths.control_plane
    home.mkdir(mode=0o700)
    port = free_port()
    _write_credentials(paths, f"https://{LOOPBACK}:{port}", aliases)
    _write_kubectl(paths, binaries)

    def start(program: str, *arguments: str) -> None:
        processes.start(program, [binaries / program, *arguments], cwd=home)

    version = kubernetes_version(binaries)
    flags = gate_flags(version, gates)
    for gate in flags.locked_on:
        print(f"{gate} stays on: Kubernetes {version} cannot turn it off", file=sys.stderr)
    start(
        "etcd",
        "--data-dir=etcd",
        f"--listen-client-urls={_ETCD}",
        f"--advertise-client-urls={_ETCD}",
        f"--listen-peer-urls={_ETCD_PEER}",
        f"--initial-advertise-peer-urls={_ETCD_PEER}",
        f"--initial-cluster=default={_ETCD_PEER}",
        "--heartbeat-interval=20",
        "--election-timeout=100",
        "--unsafe-no-fsync",
    )
    processes.wait_until((home / _ETCD.removeprefix("unix://")).exists, "etcd", log="etcd")
    start(
        "kube-apiserver",
        f"--etcd-servers={_ETCD}",
        f"--bind-address={LOOPBACK}",
        f"--advertise-address={LOOPBACK}",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        # The API server dials a webhook's Service, and that must not leave the machine.
        "--service-cluster-ip-range=127.96.0.0/16",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--allow-privileged",
        *flags.common,
        *flags.api_server,
    )
    api = Api(paths.kubeconfig)
    processes.wait_until(lambda: can_get(api, *_SET_UP_LAST), "the API server", log="kube-apiserver")
    common = ("--kube-api-qps=500", "--kube-api-burst=1000", "--leader-elect=false", "--secure-port=0", *flags.common)

    def start_client(program: str, *arguments: str) -> None:
        start(program, f"--kubeconfig={home / program}.kubeconfig", *common, *arguments)

    # The scheduler can miss that a pod has come to fit. By default it looks again in five minutes; so, within 30 s.
    start_client("kube-scheduler", "--pod-max-in-unschedulable-pods-duration=1s")
    start_client("kube-controller-manager", f"--controllers={_CONTROLLERS}", "--root-ca-file=server.crt")
    return api


def free_port() -> int:
    """From below the ports that Linux gives to outgoing connections, one of which could take it before it is bound.

    It is left in TIME_WAIT. For a minute no other call of this function gets it, but a server with SO_REUSEADDR does.
    """
    for port in secrets.SystemRandom().sample(_PORTS, 100):
        with suppress(OSError), socket.socket() as server:
            server.bind((LOOPBACK, port))
            server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            server.listen()
            with socket.create_connection((LOOPBACK, port)):
                server.accept()[0].close()
            return port
    raise DriverError(f"cannot listen on any port of {LOOPBACK} from {_PORTS[0]} to {_PORTS[-1]}")


def can_get(api: Api, *paths: str) -> bool:
    try:
        return all(api.get(path) for path in paths)
    except ApiError:
        return False


def _write_credentials(paths: SandboxPaths, server: str, aliases: Sequence[str]) -> None:
    home = paths.control_plane
    credentials = issue([LOOPBACK, *aliases], datetime.now(UTC))
    (home / "server.crt").write_bytes(credentials.certificate)
    (home / "server.key").write_bytes(credentials.key)
    (home / "accounts.key").write_bytes(new_key()[1])

    # Each one's name, UID and group. The webhook knows Kubernetes' own components by the names that they usually have.
    users = {paths.kubeconfig: "admin,admin,system:masters", paths.plugin_kubeconfig: f"{PLUGIN_USER},{PLUGIN_USER}"}
    for program in ("kube-scheduler", "kube-controller-manager"):
        users[home / f"{program}.kubeconfig"] = f"system:{program},{program},system:masters"
    tokens = {path: secrets.token_hex() for path in users}
    (home / "tokens.csv").write_text("".join(f"{tokens[path]},{user}\n" for path, user in users.items()))
    for path, token in tokens.items():
        cluster = {"server": server, "certificate-authority": str(home / "server.crt")}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "current-context": "sandbox",
        }
        replace_file(path, json.dumps(kubeconfig, indent=2), mode=0o600)


def _write_kubectl(paths: SandboxPaths, binaries: Path) -> None:
    """A kubectl that reaches this sandbox, whatever the user's own kubeconfig says."""
    variables = {"KUBECONFIG": paths.kubeconfig, "KUBECACHEDIR": paths.control_plane / "kubectl-cache"}
    assignments = " ".join(f"{name}={shlex.quote(str(value))}" for name, value in variables.items())
    paths.kubectl.parent.mkdir()
    # So that `kubectl gpu` is found, whether or not the environment that has it is active.
    assignments += f' PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"'
    script = f'#!/bin/sh\n{assignments} exec {shlex.quote(str(binaries / "kubectl"))} "$@"\n'
    replace_file(paths.kubectl, script, mode=0o755)
