"""The client, against a real API server that throttles or fails over."""

import socket
import threading
import uuid

import psutil
import pytest

from dra_driver.kube import api as client
from dra_driver.kube import informer as informers
from dra_driver.kube.api import NAMESPACES, Api, ApiError, namespaced
from dra_driver.kube.informer import Informer
from dra_driver.kube.retries import MOST_RETRIES, pause_after
from dra_driver.sandbox.processes import Processes
from tests.support import eventually
from tests.support.clock import SkippingClock
from tests.support.gateway import Gateway
from tests.support.relay import Relay


@pytest.fixture
def namespace(control_plane):
    name = f"client-{uuid.uuid4().hex[:8]}"
    control_plane.api.request("POST", NAMESPACES, {"metadata": {"name": name}})
    yield name
    control_plane.api.request("DELETE", f"{NAMESPACES}/{name}")


@pytest.fixture
def secrets(namespace):
    return namespaced("/api/v1", namespace, "secrets")


@pytest.fixture
def relay(control_plane, tmp_path):
    with Relay(control_plane.paths.kubeconfig, tmp_path) as relay:
        yield relay


@pytest.fixture
def gateway(control_plane, tmp_path):
    with Gateway(control_plane.paths.kubeconfig, tmp_path) as gateway:
        yield gateway


@pytest.fixture
def clock():
    return SkippingClock()


def names(informer):
    return {each["metadata"]["name"] for each in informer.objects}


def open_idle_connections(api, path, count):
    version = api.get(path)["metadata"]["resourceVersion"]
    for events in [api.watch(path, {"resourceVersion": version}, 1, metadata_only=True) for _ in range(count)]:
        list(events)


def test_the_longest_silence_of_a_watch_is_under_a_minute():
    assert max(informers._WATCH_SECONDS) + client._WATCH_GRACE_SECONDS < 60


def test_a_watch_that_goes_silent_resumes_without_a_list(control_plane, relay, secrets, monkeypatch):
    monkeypatch.setattr(informers, "_WATCH_SECONDS", (1, 1))
    monkeypatch.setattr(client, "_WATCH_GRACE_SECONDS", 0.5)
    api, lists = Api(relay.kubeconfig), []
    pages = api.pages
    api.pages = lambda *given, **options: lists.append(given) or pages(*given, **options)
    informer = Informer(api, secrets, lambda: None)
    informer.start()
    informer.synced.wait()
    control_plane.api.request("POST", secrets, {"metadata": {"name": "before"}})
    eventually(lambda: names(informer) == {"before"})
    connections = informer.connections
    relay.fail_over()
    control_plane.api.request("DELETE", f"{secrets}/before")
    control_plane.api.request("POST", secrets, {"metadata": {"name": "after"}})
    eventually(lambda: names(informer) == {"after"})
    api.watch = lambda *_, **__: threading.Event().wait()  # an informer has no end
    assert len(lists) == 1
    assert informer.connections > connections


def test_dead_idle_connections_cost_one_timeout_in_all(relay, secrets, monkeypatch):
    api = Api(relay.kubeconfig)
    open_idle_connections(api, secrets, 4)
    assert len(relay.connections) == 4  # a watch that ends leaves its connection for the next
    relay.fail_over()
    assert api.read(secrets, {}, 2)
    assert api.request("POST", secrets, {"metadata": {"name": "a"}})
    relay.fail_over()
    # The server may have acted on it, so it is not sent again.
    with monkeypatch.context() as patch:
        patch.setattr(client, "_TIMEOUT_SECONDS", 0.2)
        with pytest.raises(ApiError, match="cannot reach"):
            api.request("POST", secrets, {"metadata": {"name": "b"}})
    assert api.request("POST", secrets, {"metadata": {"name": "b"}})


def test_the_kernel_probes_idle_connections(relay):
    response = Api(relay.kubeconfig)._access.urlopen("GET", "/version", preload_content=False)
    option = response.connection.sock.getsockopt
    idle, interval, count = (
        option(socket.IPPROTO_TCP, it) for it in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)
    )
    assert option(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert idle + interval * count == 45
    response.close()


def test_every_method_is_sent_again_after_the_pause_that_is_asked_for(gateway, secrets, clock):
    api, secret = Api(gateway.kubeconfig, clock=clock), {"metadata": {"name": "a"}}
    for method, body in (("POST", secret), ("GET", None), ("PATCH", {}), ("PUT", secret), ("DELETE", None)):
        gateway.throttle(MOST_RETRIES, retry_after=4)
        assert api.request(method, secrets if method == "POST" else f"{secrets}/a", body)
    assert len(clock.pauses) == 5 * MOST_RETRIES
    assert 4 <= min(clock.pauses) < max(clock.pauses) <= 5


def test_retries_end_with_the_tenth_or_the_callers_time(gateway, clock):
    api = Api(gateway.kubeconfig, clock=clock)
    gateway.throttle(MOST_RETRIES + 1, retry_after=1)
    with pytest.raises(ApiError, match="too many requests"):
        api.get("/version")
    gateway.throttle(2, retry_after=30)
    with api.time_limit(20), api.time_limit(100), pytest.raises(ApiError, match="too many requests"):
        api.get("/version")
    assert len(clock.pauses) == MOST_RETRIES
    assert api.get("/version")


@pytest.mark.parametrize("is_processed", [True, False])
def test_an_eviction_outlasts_throttling_and_stops_at_a_budget(control_plane, gateway, namespace, clock, is_processed):
    """The API server sends Retry-After for a budget whose status is behind its spec."""
    admin, pods = control_plane.api, namespaced("/api/v1", namespace, "pods")
    eventually(lambda: admin.get(namespaced("/api/v1", namespace, "serviceaccounts"))["items"])
    spec = {"schedulerName": "none", "containers": [{"name": "main", "image": "none"}]}
    admin.request("POST", pods, {"metadata": {"name": "a"}, "spec": spec})
    admin.request("PATCH", f"{pods}/a/status", {"status": {"phase": "Running"}})
    budgets = namespaced("/apis/policy/v1", namespace, "poddisruptionbudgets")
    admin.request("POST", budgets, {"metadata": {"name": "a"}, "spec": {"minAvailable": 1, "selector": {}}})
    eventually(lambda: admin.get(f"{budgets}/a")["status"].get("observedGeneration"))
    manager = psutil.Process(Processes(control_plane.paths).pid("kube-controller-manager"))
    manager.suspend()
    try:
        if not is_processed:
            admin.request("PATCH", f"{budgets}/a", {"spec": {"minAvailable": 2}})
        gateway.throttle(2, retry_after=1)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "a"}}
        with pytest.raises(ApiError, match="disruption budget"):
            Api(gateway.kubeconfig, clock=clock).request("POST", f"{pods}/a/eviction", eviction)
    finally:
        manager.resume()
    assert (len(clock.pauses), len(gateway.requests)) == (2, 1)


@pytest.mark.parametrize(
    ("path", "status", "retry_after", "pause"),
    [
        ("/pods", 429, "", 1),
        ("/pods", 429, "Wed, 21 Oct 2026 07:28:00 GMT", 1),
        ("/pods", 429, "-5", 1),
        ("/pods", 503, "1", 1),
        ("/pods", 500, "", None),
        ("/pods", 403, "1", None),
        ("/pods/a/eviction", 429, "", None),
        ("/pods/a/eviction", 429, "8", 8),
    ],
)
def test_which_answers_are_final(path, status, retry_after, pause):
    assert pause_after(path, status, retry_after, b"try again later") == pause
