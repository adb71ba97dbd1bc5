"""What an informer knows of its own staleness, against a real API server."""

import threading
import uuid

import pytest

from dra_driver.kube.api import Api, namespaced
from dra_driver.kube.informer import Informer
from dra_driver.system.concurrency.workers import Worker
from tests.support import eventually
from tests.support.clock import FakeClock
from tests.support.gateway import Gateway

MAPS = namespaced("/api/v1", "default", "configmaps")


@pytest.fixture
def gateway(control_plane, tmp_path):
    with Gateway(control_plane.paths.kubeconfig, tmp_path) as gateway:
        yield gateway


@pytest.fixture
def api(gateway):
    """After the test, its informers sleep on a clock that stands still."""
    return Api(gateway.kubeconfig, clock=FakeClock())


@pytest.fixture
def label(control_plane):
    yield (label := uuid.uuid4().hex)
    control_plane.api.request("DELETE", MAPS, query={"labelSelector": label})


def create(control_plane, label, **data):
    made = {"metadata": {"generateName": "informer-", "labels": {label: ""}}, "data": data}
    return control_plane.api.request("POST", MAPS, made)["metadata"]["name"]


def watching(gateway, informer):
    informer.start()
    eventually(lambda: any("watch=true" in line for line in gateway.requests))
    return informer


def test_an_outage_leaves_it_synced_and_stale_until_it_watches_again(control_plane, gateway, api, label):
    create(control_plane, label)
    informer = Informer(api, MAPS, labels=label)
    assert informer.is_stale
    assert not watching(gateway, informer).is_stale
    with gateway.weather("away"):
        eventually(lambda: informer.is_stale)
        create(control_plane, label)
        eventually(lambda: api.clock.advance(1) or len(gateway.turned_away) > 2)
        assert (informer.is_stale, informer.synced.is_set(), len(informer.objects)) == (True, True, 1)
    eventually(lambda: not informer.is_stale or api.clock.advance(1))
    eventually(lambda: len(informer.objects) == 2)


def test_a_watch_that_is_overdue_is_stale(control_plane, gateway, api, label):
    informer = watching(gateway, Informer(api, MAPS, labels=label))
    create(control_plane, label)
    eventually(lambda: informer.objects)
    api.clock.advance(59)
    assert not informer.is_stale
    api.clock.advance(2)
    assert informer.is_stale


def test_a_kind_that_is_not_installed_is_known_to_have_no_objects(api):
    informer = Informer(api, "/apis/example.com/v1/things")
    informer.start()
    informer.synced.wait()
    assert (informer.objects, informer.is_stale) == ([], False)


def test_an_object_that_is_unwanted_or_unreadable_is_left_out(control_plane, gateway, api, label):
    names = [create(control_plane, label, number=text) for text in ("1", "x", "0")]
    informer = watching(gateway, Informer(api, MAPS, labels=label, trim=lambda it: int(it["data"]["number"]) or None))
    assert informer.objects == [1]
    for name, text in zip(names, ("x", "0", "3"), strict=True):
        control_plane.api.request("PATCH", f"{MAPS}/{name}", {"data": {"number": text}})
    eventually(lambda: informer.objects == [3])


def test_it_starts_once_though_two_threads_start_it_together(api, monkeypatch):
    informer = Informer(api, MAPS)
    starts = []

    def start(worker):
        """Another thread comes before the worker has begun to run."""
        starts.append(worker)
        if len(starts) == 1:
            other = threading.Thread(target=informer.start)
            other.start()
            other.join()

    monkeypatch.setattr(Worker, "start", start)
    informer.start()
    assert len(starts) == 1
