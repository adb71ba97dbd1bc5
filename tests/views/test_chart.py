"""The chart's alert rules, dashboard and way to live usage, by the real promtool and API server."""

import json
import select
import shutil
import socket
import socketserver
import threading
from pathlib import Path

import pytest
import yaml

from dra_driver.kube.api import DEVICES, NODES, namespaced
from dra_driver.kube.authorizer import DelegatingAuthorizer
from dra_driver.model.common.names import API_VERSION
from dra_driver.system.serving.pages import Page, Pages
from tests.support import eventually, helm
from tests.support.cluster import Sandbox
from tests.support.helm import NAME, NAMESPACE
from tests.support.manifests import DRIVER
from tests.support.views import gpu, gpu_json, members, promtool

OPERATOR = [f"--api-versions=monitoring.coreos.com/v1/{kind}" for kind in ("ServiceMonitor", "PrometheusRule")]
POD_IP = "192.0.2.1"


@pytest.fixture(scope="module")
def rendered():
    return helm.objects({"monitoring": {"serviceMonitor": {"labels": {"release": "prometheus"}}}}, *OPERATOR)


@pytest.mark.parametrize("cases", ["alerts.yaml", "budgets.yaml"])
def test_the_rules_fire_when_they_should(rendered, tmp_path, cases):
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rendered["PrometheusRule", "alerts"]["spec"]))
    promtool("check", "rules", tmp_path / "rules.yaml")
    promtool("test", "rules", shutil.copy(Path(__file__).with_name(cases), tmp_path))


def test_each_rule_has_a_case(rendered):
    cases = "".join(path.read_text() for path in Path(__file__).parent.glob("*.yaml"))
    groups = rendered["PrometheusRule", "alerts"]["spec"]["groups"]
    missing = [rule["alert"] for group in groups for rule in group["rules"] if rule["alert"] not in cases]
    assert missing == []


@pytest.mark.parametrize(("kind", "name"), [("DaemonSet", "plugin"), ("Deployment", "controller")])
def test_each_service_monitor_leads_to_the_port_that_serves(rendered, kind, name):
    monitor, service, pod = (
        rendered["ServiceMonitor", name],
        rendered["Service", name],
        rendered[kind, name]["spec"]["template"],
    )
    (endpoint,), (port,), (container,) = (
        monitor["spec"]["endpoints"],
        service["spec"]["ports"],
        pod["spec"]["containers"],
    )
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert (service["spec"]["selector"], endpoint["port"]) == (pod["metadata"]["labels"], port["name"])
    number = next(each["containerPort"] for each in container["ports"] if each["name"] == port["targetPort"])
    assert {f"--metrics-port={number}", f"--metrics-path={endpoint['path']}"} < set(container["args"])


@pytest.mark.parametrize("name", ["plugin", "controller"])
def test_each_service_monitor_has_a_token_that_may_get_its_path(rendered, name):
    (endpoint,) = rendered["ServiceMonitor", name]["spec"]["endpoints"]
    secret, binding = rendered["Secret", "metrics-reader"], rendered["ClusterRoleBinding", "metrics-reader"]
    account, role = rendered["ServiceAccount", "metrics-reader"], rendered["ClusterRole", "metrics-reader"]
    assert endpoint["scheme"] == "https"
    assert endpoint["authorization"]["credentials"] == {"name": secret["metadata"]["name"], "key": "token"}
    assert list(secret["metadata"]["annotations"].values()) == [account["metadata"]["name"]]
    assert [each["name"] for each in binding["subjects"]] == [account["metadata"]["name"]]
    assert binding["roleRef"]["name"] == role["metadata"]["name"]
    assert endpoint["path"] in [path for rule in role["rules"] for path in rule["nonResourceURLs"]]


def test_without_the_operator_its_kinds_are_left_out():
    assert not {"ServiceMonitor", "PrometheusRule"} & {kind for kind, _ in helm.objects()}


class Tunnel(socketserver.ThreadingUnixStreamServer):
    """Plays the pod network to the API server, as konnectivity does. All of it ends at one port on loopback."""

    daemon_threads = True

    def __init__(self, path, port):
        super().__init__(str(path), None)
        self._port, self.asked_for = port, set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, _):
        self.asked_for.add(client.recv(4096).split()[1].decode())
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(("127.0.0.1", self._port)) as pod:
            while data := (source := select.select([client, pod], [], [])[0][0]).recv(1 << 16):
                (pod if source is client else client).sendall(data)


def install_behind_a_tunnel(cluster, directory, port):
    """With a Node that has one GPU."""
    tunnel = Tunnel(directory / "tunnel", port)
    way = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": tunnel.server_address}}}
    egress = {"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration"}
    (directory / "egress").write_text(
        json.dumps(egress | {"egressSelections": [{"name": "cluster", "connection": way}]})
    )
    cluster.restart_api_server_with(f"--egress-selector-config-file={directory / 'egress'}")
    helm.install(cluster, {"webhook": {"enabled": False}})
    addresses = [{"type": "InternalIP", "address": "127.0.0.1"}]
    kubelet = {"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}}
    cluster.api.request("POST", NODES, {"metadata": {"name": "node"}, "status": kubelet})
    status = {"nodeName": "node", "driver": DRIVER, "name": "gpu-0", "uuid": "GPU-1", "index": 0, "model": "L4"}
    status |= {"host": {"usageAddress": f"{POD_IP}:8080"}}
    found = {"apiVersion": API_VERSION, "kind": "GPUDevice", "metadata": {"name": "node-gpu-0"}, "status": status}
    eventually(lambda: cluster.apply(found, check=False).returncode == 0)
    return tunnel


def test_a_bundle_gets_logs_and_a_nodes_files_through_the_api_server(tmp_path, workspace):
    state = {"files": {"state/gpus/GPU-1.json": "{}", "../../up": "x"}, "missing": {"cdi/a.json": "I/O error"}}
    served = {
        "/state": lambda: Page(json.dumps(state).encode(), "application/json"),
        f"/containerLogs/{NAMESPACE}/plugin/plugin": lambda: Page(b"a line\n", "text/plain"),
    }

    def authorize(token, path):
        return DelegatingAuthorizer(cluster.api).refusal(token, path) if path == "/state" else None

    with Sandbox(tmp_path, []) as cluster, Pages(("127.0.0.1", 0), served, authorize=authorize) as pages:
        tunnel = install_behind_a_tunnel(cluster, workspace, pages.port)
        template = helm.objects()["DaemonSet", "plugin"]["spec"]["template"]
        pods = namespaced("/api/v1", NAMESPACE, "pods")
        metadata = template["metadata"] | {"name": "plugin"}
        # Or the DaemonSet would adopt the pod, and delete it from a node that it does not select.
        cluster.kubectl("delete", "daemonsets", "--all", "-n", NAMESPACE)
        cluster.api.request("POST", pods, {"metadata": metadata, "spec": template["spec"] | {"nodeName": "node"}})
        running = {"name": "plugin", "restartCount": 1, "state": {"running": {}}}
        cluster.api.request(
            "PATCH", f"{pods}/plugin/status", {"status": {"podIP": POD_IP, "containerStatuses": [running]}}
        )
        gpu(cluster, f"bundle {tmp_path / 'bundle'}")
        tunnel.shutdown()
    files = members(tmp_path / "bundle")
    assert {name: text for name, text in files.items() if name.startswith(("logs/", "nodes/"))} == {
        "logs/plugin/plugin.log": "a line\n",
        "logs/plugin/plugin.previous.log": "a line\n",
        "nodes/node/state/gpus/GPU-1.json": "{}",
        "nodes/node/up": "x",
    }, files["missing.txt"]
    assert "cdi/a.json of node: I/O error" in files["missing.txt"]


def test_a_viewer_gets_usage_through_the_api_servers_proxy(tmp_path, workspace):
    usage = Page(json.dumps({"gpus": {"GPU-1": {"memoryMiB": 512}}}).encode(), "application/json")
    with (
        Sandbox(tmp_path, []) as cluster,
        Pages(
            ("127.0.0.1", 0), {"/usage": lambda: usage}, authorize=DelegatingAuthorizer(cluster.api).refusal
        ) as pages,
    ):
        tunnel = install_behind_a_tunnel(cluster, workspace, pages.port)
        cluster.kubectl("create", "serviceaccount", "user")
        user = cluster.kubeconfig_for(cluster.kubectl("create", "token", "user").stdout)
        assert (
            "ClusterRole that ends in -viewer"
            in cluster.kubectl("gpu", "top", "node", f"--kubeconfig={user}", check=False).stderr
        )
        cluster.kubectl(
            "create", "clusterrolebinding", "user", f"--clusterrole={NAME}-viewer", "--serviceaccount=default:user"
        )
        eventually(lambda: cluster.kubectl("get", "gpudevices", f"--kubeconfig={user}", check=False).returncode == 0)
        assert cluster.kubectl("get", "devicetaintrules", f"--kubeconfig={user}").returncode == 0
        without = gpu(cluster, "top node", kubeconfig=user)
        assert ("live usage is unknown" in without.stderr, "unknown" in without.stdout) == (True, True)

        # What kubelet and the endpoints controller would do.
        pod = helm.bound_pod(cluster, "controller", "node")
        cluster.api.request(
            "PATCH", namespaced("/api/v1", NAMESPACE, "pods", pod) + "/status", {"status": {"podIP": POD_IP}}
        )
        address = {"ip": POD_IP, "targetRef": {"kind": "Pod", "namespace": NAMESPACE, "name": pod}}
        subsets = [{"addresses": [address], "ports": [{"name": "metrics", "port": 8080}]}]
        endpoints = {"metadata": {"name": f"{NAME}-controller"}, "subsets": subsets}
        cluster.api.request("POST", namespaced("/api/v1", NAMESPACE, "endpoints"), endpoints)
        assert gpu_json(cluster, "top node", kubeconfig=user)["totals"]["used"]["memoryMiB"] == 512
        assert tunnel.asked_for == {f"{POD_IP}:8080"}
        helm.helm("uninstall", NAME, "--no-hooks", cluster=cluster)
        eventually(lambda: cluster.kubectl("get", "--raw", DEVICES, check=False).returncode == 1)
        tunnel.shutdown()
