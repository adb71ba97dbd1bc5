"""What the garbage collector logs while it cannot finish."""

from dataclasses import fields
from types import SimpleNamespace
from unittest.mock import MagicMock

from structlog.testing import capture_logs

from dra_driver.model.common.errors import DriverError
from dra_driver.node.monitor.garbage_collector import GarbageCollector
from tests.support.clock import SkippingClock


def test_a_lasting_failure_is_logged_once_though_another_claim_has_none(monkeypatch):
    def has_processes(uid, *_):
        if uid == "stuck":
            raise DriverError("the GPU does not answer")
        return True

    clock = SkippingClock()
    parts = {each.name: MagicMock() for each in fields(GarbageCollector)}
    collector = GarbageCollector(
        **parts | {"settings": SimpleNamespace(poll_seconds=10), "api": MagicMock(clock=clock)}
    )
    record = SimpleNamespace(claims={uid: MagicMock(released=False, is_provisional=False) for uid in ("stuck", "busy")})
    collector.gpus.known = [MagicMock()]
    collector.records.gpus_with.return_value = ["uuid"]
    collector.records.load.return_value = collector.rebuilder.rebuild.return_value = record
    monkeypatch.setattr(collector, "_has_processes", has_processes)
    for name in ("_kubelet_has", "_allocated", "_clear_leftovers"):
        monkeypatch.setattr(collector, name, lambda *_: None)
    with capture_logs() as logged:
        for _ in range(20):
            collector.collect()
            clock.sleep(10)
    assert [each["event"] for each in logged] == ["cannot release a vanished claim"]
