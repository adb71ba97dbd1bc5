"""What cannot be taken back is never decided by an informer that may have missed changes."""

import threading
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from dra_driver.kube.publisher import Publisher
from dra_driver.model.common.names import IN_USE_LABEL
from dra_driver.node.lifecycle.mode import Standby
from dra_driver.node.publish.reconciler import NodeReconciler
from dra_driver.planning.gpu.shutdown_request import ShutdownRequest
from tests.support.clock import FakeClock
from tests.support.manifests import DRIVER

SETTINGS = SimpleNamespace(node="node", driver=DRIVER, memory_quota=False, state_directory=Path("unused"))
RETIRE = ShutdownRequest("Retire", "the node is retired")


def reconciler_with(*, stale_node=False, stale_slices=False, request=None):
    publisher = Mock()
    publisher.informer.is_stale = stale_slices
    labels = {IN_USE_LABEL: "true"}
    node = {"metadata": {"labels": labels}}
    return NodeReconciler(
        settings=SETTINGS,
        api=Mock(clock=FakeClock()),
        cache=SimpleNamespace(synced=True, is_stale=stale_node, labels=lambda: labels, node=lambda: node),
        mode=SimpleNamespace(request=request, shutdown=SimpleNamespace(withdrawn_at=None)),
        builder=Mock(),
        publisher=publisher,
        events=Mock(),
        health=Mock(),
        due=threading.Event(),
        on_checked=Mock(),
    )


@pytest.mark.parametrize(("is_stale", "pool"), [(False, None), (True, f"node/{DRIVER}")])
def test_by_stale_labels_a_plugin_on_standby_deletes_only_its_own_slices(is_stale, pool):
    reconciler = reconciler_with(stale_node=is_stale)
    reconciler.withdraw(Standby(("NVML is missing",)))
    reconciler.publisher.withdraw.assert_called_once_with(pool)


@pytest.mark.parametrize("is_stale", [False, True])
def test_offers_count_as_withdrawn_only_by_current_slices(is_stale):
    reconciler = reconciler_with(stale_slices=is_stale, request=RETIRE)
    reconciler.withdraw(Standby(("another driver is there",), for_other_driver=True))
    assert (reconciler.mode.shutdown.withdrawn_at is None) == is_stale


@pytest.mark.parametrize("is_stale", [False, True])
def test_a_node_is_given_up_to_another_driver_only_by_current_labels(is_stale):
    reconciler = reconciler_with(stale_node=is_stale)
    reconciler.mark_node(is_ours=False)
    assert reconciler.api.request.called != is_stale


def test_offers_are_withdrawn_though_the_informer_has_not_seen_them_published(monkeypatch):
    stored = {}

    def write(_method, _path, body):
        stored["slice"] = body
        return body

    api = Mock(request=Mock(side_effect=write), get=lambda *_, **__: {"items": list(stored.values())})
    monkeypatch.setattr("dra_driver.kube.publisher.probe_features", Mock(return_value=Mock(gates=())))
    publisher = Publisher(api, Mock(), driver=DRIVER, node="node")

    def publish(*devices):
        spec = {"pool": {"name": "node", "generation": 1}, "devices": list(devices)}
        node = {"metadata": {"name": "node", "uid": "u"}}
        publisher.publish(lambda _: [{"metadata": {"name": "slice"}, "spec": spec}], node)
        return stored["slice"]["spec"]["devices"]

    publish()
    publisher.informer = SimpleNamespace(objects=[stored["slice"]], connections=0)
    assert publish("gpu-0") == ["gpu-0"]
    assert publish() == []
