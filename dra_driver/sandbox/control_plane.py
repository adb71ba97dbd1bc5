"""etcd, the API server, the scheduler and the controller manager, as plain processes."""

import datetime
import ipaddress
import json
import secrets
import shlex
import socket
from collections.abc import Set
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dra_driver.kube.api import Api, ApiError
from dra_driver.model.cluster import OPTIONAL_GATES
from dra_driver.sandbox.paths import SandboxPaths
from dra_driver.sandbox.processes import Processes
from dra_driver.system.files import replace_file

PLUGIN_USER = "gpu-dra-driver"

_LOOPBACK = "127.0.0.1"
# A Unix socket in the working directory: on a port, etcd would be open to every user of the machine.
_ETCD = "unix://etcd-client:0"
_ETCD_PEER = "unix://etcd-peer:0"
# The last things that a starting API server makes: its own roles, and the default namespace.
_SET_UP_LAST = ("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/system:discovery", "/api/v1/namespaces/default")
# Node lifecycle is left out, since a stand-in kubelet sends no heartbeats.
_CONTROLLERS = (
    "resourceclaim-controller,deployment,replicaset,statefulset,daemonset,job,cronjob,"
    "namespace,serviceaccount,garbagecollector,podgc,resourcequota"
)


def start_control_plane(paths: SandboxPaths, processes: Processes, binaries: Path, gates: Set[str]) -> Api:
    """Returns once the API server is ready."""
    home = paths.control_plane
    home.mkdir(mode=0o700)
    with socket.create_server((_LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    _write_credentials(paths, f"https://{_LOOPBACK}:{port}")
    _write_kubectl(paths, binaries)

    def start(program: str, *arguments: str) -> None:
        processes.start(program, [binaries / program, *arguments], cwd=home)

    feature_gates = "--feature-gates=" + ",".join(f"{gate}={str(gate in gates).lower()}" for gate in OPTIONAL_GATES)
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
        f"--bind-address={_LOOPBACK}",
        f"--advertise-address={_LOOPBACK}",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--allow-privileged",
        feature_gates,
        *(["--runtime-config=resource.k8s.io/v1alpha3=true"] if "DRADeviceTaints" in gates else []),
    )
    api = Api(paths.kubeconfig)
    processes.wait_until(lambda: can_get(api, *_SET_UP_LAST), "the API server", log="kube-apiserver")
    client = (f"--kubeconfig={paths.kubeconfig}", "--kube-api-qps=500", "--kube-api-burst=1000")
    common = (*client, "--leader-elect=false", "--secure-port=0", feature_gates)
    start("kube-scheduler", *common)
    start("kube-controller-manager", *common, f"--controllers={_CONTROLLERS}")
    return api


def can_get(api: Api, *paths: str) -> bool:
    try:
        return all(api.get(path) for path in paths)
    except ApiError:
        return False


def _write_credentials(paths: SandboxPaths, server: str) -> None:
    home, key = paths.control_plane, _write_key(paths.control_plane / "server.key")
    _write_key(home / "accounts.key")
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "sandbox")])
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(hours=1))
        .not_valid_after(now + datetime.timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(_LOOPBACK))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    (home / "server.crt").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))

    admin, plugin = secrets.token_hex(), secrets.token_hex()
    (home / "tokens.csv").write_text(f"{admin},admin,admin,system:masters\n{plugin},{PLUGIN_USER},{PLUGIN_USER}\n")
    for path, token in ((paths.kubeconfig, admin), (paths.plugin_kubeconfig, plugin)):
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


def _write_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    form = serialization.PrivateFormat.TraditionalOpenSSL
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()))
    return key


def _write_kubectl(paths: SandboxPaths, binaries: Path) -> None:
    """A kubectl that reaches this sandbox, whatever the user's own kubeconfig says."""
    variables = {"KUBECONFIG": paths.kubeconfig, "KUBECACHEDIR": paths.control_plane / "kubectl-cache"}
    assignments = " ".join(f"{name}={shlex.quote(str(value))}" for name, value in variables.items())
    paths.kubectl.parent.mkdir()
    script = f'#!/bin/sh\n{assignments} exec {shlex.quote(str(binaries / "kubectl"))} "$@"\n'
    replace_file(paths.kubectl, script, mode=0o755)
