"""Tokens that rotate, exec plugins and proxies. Each request goes to a server that the test starts."""

import json
import subprocess
import sys
import threading
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from kubernetes.config import incluster_config

from dra_driver.kube.access import Access
from dra_driver.kube.api import Api, ApiError
from dra_driver.model.common.errors import DriverError

EXEC_PLUGIN = """
import json, pathlib, sys
status = json.loads(pathlib.Path(sys.argv[1]).read_text())
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""
AFTER_LEAN_IMPORTS = """
import sys
from dra_driver.system.imports import lean_imports
with lean_imports():
    import dra_driver.node.plugin
assert not {"requests", "websocket", "aiohttp", "pycparser"} & sys.modules.keys()
from kubernetes.config import kube_config
assert kube_config.OAuth2Session(client_id="a").client_id == "a"
assert kube_config.ApiClient().configuration
assert issubclass(kube_config.oauthlib.oauth2.rfc6749.errors.InvalidClientIdError, Exception)
"""


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        said = json.dumps({"path": self.path, "authorization": self.headers["Authorization"]})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"<html>" if self.path == "/page" else said.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def kubeconfig(directory, server, **user):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": server}}],
        "users": [{"name": "a", "user": user or {"token": "plain"}}],
    }
    (directory / "kubeconfig").write_text(json.dumps(config))
    return directory / "kubeconfig"


def test_a_pods_token_is_read_again_as_it_rotates(tmp_path, monkeypatch):
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", tmp_path / "token")
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", tmp_path / "ca.crt")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    (tmp_path / "ca.crt").write_text("an authority")
    (tmp_path / "token").write_text("first\n")
    access = Access(None, None)
    assert (access.server, access.credentials()) == ("https://[::1]:6443", {"authorization": "bearer first"})
    (tmp_path / "token").write_text("second")
    later = datetime.now() + timedelta(seconds=60)
    monkeypatch.setattr(incluster_config, "datetime", SimpleNamespace(datetime=SimpleNamespace(now=lambda: later)))
    assert access.credentials() == {"authorization": "bearer second"}


def test_an_exec_plugin_runs_again_once_its_token_has_expired(tmp_path, server):
    def issue(token, year):
        (tmp_path / "status").write_text(json.dumps({"token": token, "expirationTimestamp": f"{year}-01-01T00:00:00Z"}))

    issue("expired", 2000)
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable}
    api = Api(kubeconfig(tmp_path, server, exec=plugin | {"args": ["-c", EXEC_PLUGIN, str(tmp_path / "status")]}))
    for token in ("lasting", "not asked for"):
        issue(token, 3000)
        assert api.get("/version")["authorization"] == "Bearer lasting"


def test_a_proxy_is_used_but_not_for_loopback(tmp_path, server, monkeypatch):
    monkeypatch.setenv("http_proxy", server)
    alias = server.replace("127.0.0.1", "127.1")  # the same server, by a name that is not taken for loopback
    assert Api(kubeconfig(tmp_path, alias)).get("/version")["path"] == f"{alias}/version"
    assert Api(kubeconfig(tmp_path, server)).get("/version")["path"] == "/version"


@pytest.mark.parametrize("address", ["", "ftp://127.0.0.1", "https://127.0.0.1:99999"])
def test_an_address_that_is_no_url_is_named_as_the_cause(tmp_path, address):
    with pytest.raises(DriverError, match="its address is not a URL"):
        Api(kubeconfig(tmp_path, address))


def test_an_answer_that_is_not_json_counts_as_an_outage(tmp_path, server):
    with pytest.raises(ApiError, match="the answer is not JSON") as caught:
        Api(kubeconfig(tmp_path, server)).get("/page")
    assert caught.value.is_passing


def test_the_plugin_starts_without_the_oidc_libraries_and_can_still_use_them():
    subprocess.run([sys.executable, "-c", AFTER_LEAN_IMPORTS], check=True)
